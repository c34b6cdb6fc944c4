"""The solver protocol: one call from an instance to a result."""

import abc
import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from m3e_env.checks import MAX_SEED, whole_number
from m3e_env.counter import BudgetExhausted, Improvement, SampleCounter
from m3e_env.errors import InputError
from m3e_env.instance import Instance, checked_instance
from m3e_env.mapping import Mapping
from m3e_env.progress import search_progress
from m3e_env.scoring import OBJECTIVES, objective_code
from m3e_env.simulator import simulate_batch

DEFAULT_SAMPLES = 10_000


@dataclass(frozen=True, kw_only=True)
class Result:
    """The best mapping of one search, and what finding it cost."""

    solver: str
    instance: Instance
    mapping: Mapping
    makespan: float  # cycles
    objective: str
    value: float  # of the objective
    samples: int
    seconds: float
    seed: int
    history: list[Improvement] = field(repr=False)
    reads_tables: bool
    proven_optimal: bool
    interrupted: bool
    details: dict[str, str | int | float | bool]

    @property
    def cost_model(self) -> str:
        return self.instance.cost_model

    @property
    def gap(self) -> float | None:
        """How far the makespan can be above the optimum, as a share; None for other objectives.

        The bound is computed on first use, once for an instance, and outside `seconds`.
        """
        from m3e_env.bound import lower_bound  # SciPy loads only for those who ask

        if self.objective != "makespan":
            return None
        return 0.0 if self.proven_optimal else max(0.0, self.makespan / lower_bound(self.instance) - 1.0)


class Solver(abc.ABC):
    """Write `search`, and `solve` adds the budget, the seed, progress and a clean stop."""

    name = ""
    objectives: tuple[str, ...] = OBJECTIVES
    reads_tables = True  # False promises a black-box search, which learns from scores alone
    default_samples = DEFAULT_SAMPLES

    @abc.abstractmethod
    def search(self, instance: Instance, counter: SampleCounter, rng: np.random.Generator) -> None:
        """Score mappings through `counter`, which keeps the best. Return when done or it is exhausted."""

    def warm_up(self) -> None:  # noqa: B027 (most solvers have nothing to load)
        """Import and compile what `search` needs. It runs before the clock starts, for every search."""

    def solve(
        self,
        instance: Instance,
        samples: int | None = None,
        seed: int = 0,
        *,
        seconds: float | None = None,
        objective: str = "makespan",
        progress: bool | Callable[[SampleCounter], None] = True,
    ) -> Result:
        """Search until `samples` or `seconds` are spent, or Ctrl-C or SIGTERM arrives.

        With neither, the budget is `default_samples`. A long search shows a bar on a terminal, unless
        `progress` is False or a function to call with the counter instead.
        """
        name = self.name or type(self).__name__
        checked_instance(instance)
        objective_code(objective)
        if objective not in self.objectives:
            raise InputError(f"{name} supports the objective {' or '.join(self.objectives)}, not {objective}")
        if samples is None and seconds is None:
            samples = self.default_samples
        seed = whole_number("seed", seed, 0, MAX_SEED)
        rng = np.random.default_rng(seed)

        no_genomes = np.empty((0, instance.num_jobs), np.int64)
        simulate_batch(instance, no_genomes, no_genomes, objective=objective)  # loads the scoring kernel
        self.warm_up()
        with search_progress(name, progress) as on_progress:
            counter = SampleCounter(
                instance, samples=samples, seconds=seconds, objective=objective, on_progress=on_progress
            )
            with _stop_on_signal(counter), contextlib.suppress(BudgetExhausted):
                self.search(instance, counter, rng)
            elapsed = counter.seconds

        mapping = counter.best_mapping
        if mapping is None:
            raise InputError(f"{name} scored no mapping; its search must call counter.score at least once")
        cores, priorities = mapping.to_genome()
        return Result(
            solver=name,
            instance=instance,
            mapping=mapping,
            makespan=float(simulate_batch(instance, cores[None], priorities[None])[0]),
            objective=objective,
            value=counter.best_value,
            samples=counter.samples,
            seconds=elapsed,
            seed=seed,
            history=counter.history,
            reads_tables=self.reads_tables,
            proven_optimal=counter.proven_optimal,
            interrupted=counter.stopped,
            details=counter.details,
        )


@contextlib.contextmanager
def _stop_on_signal(counter: SampleCounter) -> Iterator[None]:
    """The first signal ends the budget. A second one interrupts a search that does not stop."""

    def stop(signal_number: int, frame: object) -> None:
        if counter.stopped:
            raise KeyboardInterrupt
        counter.stopped = True

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    # A signal that the process ignores, or handles outside Python, is left as it is.
    previous = {
        n: signal.signal(n, stop) for n in numbers if signal.getsignal(n) not in (None, signal.SIG_IGN)
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
