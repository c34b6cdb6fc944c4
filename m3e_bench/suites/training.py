"""Each suite's training distribution: its settings, with seeds that no split uses."""

from collections.abc import Sequence
from dataclasses import dataclass

from m3e_bench.suites.broad import BroadRecipe
from m3e_bench.suites.recipes import DEFINITIONS, GroupRecipe, Recipe
from m3e_env.base.checks import FIRST_TRAINING_SEED, MAX_SEED, whole_number
from m3e_env.base.errors import InputError, unknown_name
from m3e_env.base.random_stream import below, new_stream
from m3e_env.generation.groups import InstanceGenerator
from m3e_env.problem.instance import Instance

_MAX_GROUP = 100_000
_BROAD = {f"broad-{kind}": BroadRecipe(kind) for kind in ("streams", "dropping", "batches")}


@dataclass(frozen=True)
class _TrainGenerator:
    settings: Sequence[Recipe | BroadRecipe]
    sizes: Sequence[int]  # in place of the settings' own, if there are any

    @property
    def max_jobs(self) -> int:
        return max(self.sizes or [setting.max_size[0] for setting in self.settings])

    @property
    def max_cores(self) -> int:
        return max(setting.max_size[1] for setting in self.settings)

    def __call__(self, seed: int) -> Instance:
        seed = whole_number("seed", seed, 0, MAX_SEED)
        if seed < FIRST_TRAINING_SEED:
            raise InputError(
                f"seed {seed} is kept for evaluation; a train generator takes seeds from 2**32 up, "
                f"such as 2**32 + {seed}"
            )
        stream = new_stream(MAX_SEED + 1 + seed)  # not the stream that draws the jobs
        setting = self.settings[below(stream, len(self.settings))]
        if self.sizes and isinstance(setting, GroupRecipe):
            setting = setting._replace(jobs=self.sizes[below(stream, len(self.sizes))])
        return setting._replace(seed=seed).build()


def train_generator(suite: str, group_size: int | Sequence[int] | None = None) -> InstanceGenerator:
    """Endless instances like those of a built-in `suite`, for an environment's `generator=`.

    Each seed, from 2**32 up, draws one of the suite's settings and then its jobs. `group_size` is a
    number of jobs, or several to draw from, in place of the suite's own. `broad-streams`, `broad-dropping`
    and `broad-batches` are for training alone, and range far more widely than any suite.
    """
    if not isinstance(suite, str) or suite not in DEFINITIONS | _BROAD:
        raise unknown_name("built-in suite", suite, DEFINITIONS | _BROAD)
    if group_size is not None and (suite in _BROAD or DEFINITIONS[suite].recipe_class is not GroupRecipe):
        raise InputError(f"{suite} holds requests, not groups; leave group_size out")
    if suite in _BROAD:
        return _TrainGenerator([_BROAD[suite]], [])
    given = group_size if isinstance(group_size, list | tuple | range) else [group_size]
    sizes = [] if group_size is None else [whole_number("group_size", n, high=_MAX_GROUP) for n in given]
    if group_size is not None and not sizes:
        raise InputError("group_size is an empty list; give at least one number of jobs")
    definition = DEFINITIONS[suite]
    return _TrainGenerator(
        [each._replace(seed=0) for each in definition.splits[definition.trains_like]], sizes
    )
