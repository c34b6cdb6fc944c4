"""The parents that a search ended with, and the costs of the jobs that they were bred for."""

from dataclasses import dataclass

from m3e_env import InputError, Instance
from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.checks import whole_number
from m3e_env.base.errors import errors_at
from m3e_env.files.documents import Format
from m3e_env.files.storage import PathLike
from m3e_env.simulation.genomes import as_genomes

_FORMAT = Format("m3e-population")
_MAX_SAVED_NUMBERS = 2_500_000  # so that the file is small enough to be read again


@dataclass(frozen=True, eq=False)
class Population:
    """The genomes that a search ended with, the best first. `Magma(warm_start=...)` starts from them.

    Attributes:
        instance: What they were found for.
        cores: Each job's core, as a (genomes, jobs) array.
        priorities: Each job's priority from 0 to 1, likewise. Lower ones run first.
    """

    instance: Instance
    cores: Ints
    priorities: Floats

    def __post_init__(self) -> None:
        cores, priorities = as_genomes(self.cores, self.priorities, self.instance.num_jobs)
        if not len(cores):
            raise InputError("a population needs at least one genome")
        if not 0 <= cores.min() <= cores.max() < self.instance.num_cores:
            raise InputError(f"a population's cores must be from 0 to {self.instance.num_cores - 1}")
        if not 0 <= priorities.min() <= priorities.max() <= 1:
            raise InputError("a population's priorities must be from 0 to 1")
        for name, genes in (("cores", cores.copy()), ("priorities", priorities.copy())):
            genes.flags.writeable = False
            object.__setattr__(self, name, genes)

    def save(self, path: PathLike) -> None:
        """Write the genomes and their instance's costs to the JSON file `path`."""
        numbers = 2 * (self.instance.latency.size + self.cores.size)
        whole_number("the costs and genes of a saved population", numbers, high=_MAX_SAVED_NUMBERS)
        fields = {
            "latency": self.instance.latency.tolist(),
            "demand": self.instance.demand.tolist(),
            "bytes_per_cycle": self.instance.bytes_per_cycle,
            "cores": self.cores.tolist(),
            "priorities": self.priorities.tolist(),
        }
        _FORMAT.write(path, fields)

    @classmethod
    def load(cls, path: PathLike) -> "Population":
        """The population that `save` wrote to `path`."""
        names = ["latency", "demand", "bytes_per_cycle", "cores", "priorities"]
        fields = _FORMAT.read(path, names)
        with errors_at(path):
            instance = Instance.from_tables(fields["latency"], fields["demand"], fields["bytes_per_cycle"])
            return cls(instance, fields["cores"], fields["priorities"])
