"""The optimum of a small instance.

A group is solved by branch and bound, which builds schedules in time order: the open core that is free first
takes a job, or closes. Any other instance has every set of queues scored once.
"""

import functools
from typing import NamedTuple

import numpy as np

from m3e_env import InputError, Instance, SampleCounter, lower_bound
from m3e_env.base.arrays import Flags, Floats, Ints
from m3e_env.base.compiled import kernel
from m3e_env.bound.graphs import bandwidth_can_bind
from m3e_env.bound.groups import Program, merged_program
from m3e_env.bound.rounding import proof_threshold
from m3e_env.problem.graph import may_lose_jobs
from m3e_env.problem.objectives import MAKESPAN, objective_named, objective_value
from m3e_env.problem.sharing import stall_rate
from m3e_env.search.list_scheduling import heuristic_genomes
from m3e_env.search.solver import GeneralSolver
from m3e_env.simulation.closed_form import GroupProblem, Scratch, score
from m3e_env.simulation.dispatch import EventProblem, EventScratch, run_queues, value_and_rank
from m3e_env.simulation.mapping import mapping_in_order
from m3e_env.simulation.scorers import ClosedFormScorer, EventScorer, Scorer

_MAX_GROUP_JOBS = 12
_BRANCHES_A_CHUNK = 5_000
_TIE = 1.0 - 1e-12  # a branch that can only equal the best, up to rounding, is cut

_MAX_OTHER_JOBS = 8
_QUEUES_A_CHUNK = 20_000


class Exact(GeneralSolver):
    """The best queues for a group of up to 12 jobs, or for up to 8 jobs of any other instance.

    Out of budget, it gives its best with `proven_optimal` False. A whole mapping is one sample, and so are
    as many partial mappings as there are jobs.
    """

    name = "exact"
    default_samples = 10_000_000

    def warm_up(self) -> None:
        _search_one_job("proportional")

    def _warm_up_for(self, scorer: Scorer) -> None:
        _search_one_job("fair") if isinstance(scorer, EventScorer) else self.warm_up()

    def search(self, instance: Instance, counter: SampleCounter, rng: np.random.Generator) -> None:
        scorer = counter.scorer
        most = _MAX_GROUP_JOBS if isinstance(scorer, ClosedFormScorer) else _MAX_OTHER_JOBS
        if instance.num_jobs > most:
            raise InputError(
                f"exact takes at most {most} jobs of this kind, and this instance has {instance.num_jobs:,}; "
                "use magma-plus, whose gap to the lower bound says how good its result is"
            )
        if isinstance(scorer, EventScorer):
            _search_requests(counter, scorer)
        elif isinstance(scorer, ClosedFormScorer):
            _search_group(counter, scorer)


@functools.cache
def _search_one_job(sharing: str) -> None:
    tiny = Instance.from_tables([[1.0]], [[1.0]], 1.0, sharing=sharing)
    Exact().search(tiny, SampleCounter(tiny), np.random.default_rng(0))
    if sharing == "fair":
        lower_bound(tiny)  # a search on requests may end by asking for it, which imports SciPy


class SearchTree(NamedTuple):
    """The path to the current branch, so that the search can pause. `choice` `jobs` closes a core."""

    ranked: Ints  # the jobs in the order in which they are tried; a choice is a place in it
    job_twin: Ints  # the equal job before each, or −1
    core_twin: Ints
    depth: Ints  # one number, like the next two, so that a kernel can change it; −1 once the tree has ended
    placed: Ints  # how many jobs
    bounded: Ints  # how many partial mappings so far
    choice: Ints  # one a depth, like the next four
    core_at: Ints
    free_before: Floats
    load_before: Floats
    unused: Floats  # cycles' worth of bandwidth left unused before this depth's moment
    order: Ints  # the placed jobs
    cores: Ints  # −1 for a job that is not placed
    free_at: Floats  # one a core; infinite once it is closed
    load: Floats  # of the core's last job, as demand / bandwidth


def _search_group(counter: SampleCounter, scorer: ClosedFormScorer) -> None:
    instance = counter.instance
    counter.score_genomes(*heuristic_genomes(instance)[1:])
    program = merged_program(instance, by_energy=objective_named(counter.objective).needs_energy)
    assert program is not None
    problem, scratch, tree = scorer.problem, scorer.scratch, _new_tree(program)
    while tree.depth[0] >= 0 and (allowed := min(counter.remaining, _BRANCHES_A_CHUNK)):
        samples, improved = _branch(problem, tree, allowed, counter.best_value, scratch)
        counter.charge(samples, (tree.cores, tree.order.argsort().astype(float)) if improved else None)
    counter.proven_optimal = bool(tree.depth[0] < 0)


def _new_tree(program: Program) -> SearchTree:
    jobs, cores = len(program.job_kind), len(program.core_kind)
    depths = jobs + cores + 1
    length = program.alone.min(axis=1)[program.job_kind]
    return SearchTree(
        ranked=np.lexsort((program.job_kind, -length)),
        job_twin=_twins(program.job_kind),
        core_twin=_twins(program.core_kind),
        depth=np.zeros(1, np.int64),
        placed=np.zeros(1, np.int64),
        bounded=np.zeros(1, np.int64),
        choice=np.full(depths, -1),
        core_at=np.zeros(depths, np.int64),
        free_before=np.zeros(depths),
        load_before=np.zeros(depths),
        unused=np.zeros(depths),
        order=np.zeros(jobs, np.int64),
        cores=np.full(jobs, -1),
        free_at=np.zeros(cores),
        load=np.zeros(cores),
    )


def _twins(kinds: Ints) -> Ints:
    return np.array(
        [np.flatnonzero(kinds[:index] == kind).max(initial=-1) for index, kind in enumerate(kinds)]
    )


@kernel
def _branch(
    problem: GroupProblem, tree: SearchTree, allowed: int, best: float, scratch: Scratch
) -> tuple[int, bool]:
    """Go on until the samples are spent, the tree ends, or `tree` holds a mapping better than `best`."""
    ranked, job_twin, core_twin = tree.ranked, tree.job_twin, tree.core_twin
    choice, core_at, unused = tree.choice, tree.core_at, tree.unused
    free_before, load_before = tree.free_before, tree.load_before
    order, cores, free_at, load = tree.order, tree.cores, tree.free_at, tree.load
    jobs, num_cores = problem.latency.shape
    samples = 0
    while tree.depth[0] >= 0 and samples < allowed:
        depth = tree.depth[0]
        core, tried = core_at[depth], choice[depth]
        if tried >= 0:
            free_at[core], load[core] = free_before[depth], load_before[depth]
            if tried < jobs:
                cores[ranked[tried]] = -1
                tree.placed[0] -= 1
        tried += 1
        # Core c starts at depth c. Equal cores start with jobs in rank order, and so do equal jobs.
        if depth < num_cores and core_twin[core] >= 0:
            tried = max(tried, choice[core_twin[core]])
        while tried < jobs:
            twin = job_twin[ranked[tried]]
            if cores[ranked[tried]] < 0 and (twin < 0 or cores[twin] >= 0):
                break
            tried += 1
        if tried > jobs:
            tree.depth[0] -= 1
            continue

        now = free_at[core]
        choice[depth], free_before[depth], load_before[depth] = tried, now, load[core]
        free_at[core], load[core] = np.inf, 0.0
        if tried < jobs:
            job = order[tree.placed[0]] = ranked[tried]
            cores[job] = core
            tree.placed[0] += 1
            free_at[core] = now + problem.latency[job, core]
            load[core] = problem.demand[job, core] / problem.bandwidth
        if tree.placed[0] == jobs:
            samples += 1
            if score(problem, cores, order, scratch) < best * _TIE:
                return samples, True
            continue

        next_core, total_load = 0, 0.0
        for other in range(num_cores):
            total_load += load[other]
            if free_at[other] < free_at[next_core]:
                next_core = other
        if free_at[next_core] < np.inf:
            unused[depth + 1] = unused[depth] + (free_at[next_core] - now) * max(1.0 - total_load, 0.0)
            tree.bounded[0] += 1
            samples += tree.bounded[0] % jobs == 0
            if _least_value(problem, tree, unused[depth + 1], scratch) < best * _TIE:
                tree.depth[0] += 1
                choice[depth + 1], core_at[depth + 1] = -1, next_core
    return samples, False


@kernel
def _least_value(problem: GroupProblem, tree: SearchTree, unused: float, scratch: Scratch) -> float:
    """A bound on every mapping that starts with the placed jobs."""
    latency, demand, energies, bandwidth, static_power, cycle_seconds, objective = problem
    for_makespan = GroupProblem(latency, demand, energies, bandwidth, static_power, cycle_seconds, MAKESPAN)
    makespan = score(for_makespan, tree.cores, tree.order[: tree.placed[0]], scratch)
    finish = open_cores = work = 0.0
    for core, free_at in enumerate(tree.free_at):
        finish = max(finish, scratch.core_time[core])
        if free_at < np.inf:
            open_cores += 1.0
            work += free_at
    stall = makespan - finish
    shared, transfer, energy = work / open_cores + stall, unused, 0.0
    for job, its_core in enumerate(tree.cores):
        if its_core >= 0:
            transfer += latency[job, its_core] * demand[job, its_core] / bandwidth
            energy += energies[job, its_core]
            continue
        least_end = least_share = least_traffic = least_energy = np.inf
        for core, free_at in enumerate(tree.free_at):
            if free_at < np.inf:
                length, load = latency[job, core], demand[job, core] / bandwidth
                own_stall = length * stall_rate(load)
                least_end = min(least_end, max(free_at + length, finish) + own_stall)
                least_share = min(least_share, length / open_cores + own_stall)
                least_traffic = min(least_traffic, length * load)
                least_energy = min(least_energy, energies[job, core])
        makespan = max(makespan, least_end + stall)
        shared += least_share
        transfer += least_traffic
        energy += least_energy
    return objective_value(objective, max(makespan, shared, transfer), energy, static_power, cycle_seconds)


class JobSequence(NamedTuple):
    """The jobs placed so far, so that the search can pause."""

    length: Ints  # one number; −1 once every sequence was tried
    choice: Ints  # at each place, job × cores + core, or −1
    order: Ints  # at each place, the job
    cores: Ints  # one a job; −1 while it is not placed
    follows: Flags  # jobs × jobs: whether an edge leads to the first from the second


def _search_requests(counter: SampleCounter, scorer: EventScorer) -> None:
    instance, jobs = counter.instance, counter.instance.num_jobs
    follows = np.zeros((jobs, jobs), bool)
    follows[instance.edges[:, 1], instance.edges[:, 0]] = True
    sequence = JobSequence(
        np.zeros(1, np.int64), np.full(jobs, -1), np.full(jobs, -1), np.full(jobs, -1), follows
    )
    release = instance.graph.release.copy()
    while sequence.length[0] >= 0 and (allowed := min(counter.remaining, _QUEUES_A_CHUNK)):
        samples, improved = _enumerate(
            scorer.problem, sequence, release, allowed, counter.best_rank, scorer.scratch
        )
        best = mapping_in_order(sequence.cores, sequence.order, instance.num_cores) if improved else None
        counter.charge(samples, best_mapping=best)
    counter.details["tried_all_queues"] = tried_all = bool(sequence.length[0] < 0)
    counter.proven_optimal = tried_all and not _holds_may_pay(instance, counter.objective)
    if tried_all and not counter.proven_optimal and objective_named(counter.objective).bounded:
        bound = lower_bound(instance, counter.objective)
        counter.proven_optimal = counter.best_value <= proof_threshold(instance, counter.objective, bound)


def _holds_may_pay(instance: Instance, objective: str) -> bool:
    """Whether holding a job back may beat every set of queues that holds none.

    It may where jobs can slow each other, and where a very late request costs more than losing its leader.
    """
    graph = instance.graph
    exposed = may_lose_jobs(graph) & ~graph.droppable & (graph.deadline < np.inf)
    return bandwidth_can_bind(instance) or (objective == "tardiness" and bool(exposed.any()))


@kernel
def _enumerate(
    problem: EventProblem,
    sequence: JobSequence,
    release: Floats,
    allowed: int,
    best: float,
    scratch: EventScratch,
) -> tuple[int, bool]:
    """Go on until the samples are spent, all is tried, or `sequence` holds a mapping ranked before `best`."""
    length, choice, order, cores, _ = sequence
    jobs, num_cores = problem.latency.shape
    samples = 0
    while length[0] >= 0 and samples < allowed:
        place = length[0]
        if choice[place] >= 0:
            cores[order[place]] = -1
        tried = choice[place] + 1
        while tried < jobs * num_cores and not _may_come_next(problem, sequence, *divmod(tried, num_cores)):
            tried += 1
        if tried == jobs * num_cores:
            choice[place] = -1
            length[0] -= 1
            continue
        choice[place], order[place] = tried, tried // num_cores
        cores[order[place]] = tried % num_cores
        if place + 1 < jobs:
            length[0] += 1
            continue
        samples += 1
        makespan = run_queues(problem, cores, order, release, scratch)
        if value_and_rank(problem, cores, makespan, scratch)[1] < best:
            return samples, True
    return samples, False


@kernel
def _may_come_next(problem: EventProblem, sequence: JobSequence, job: int, core: int) -> bool:
    """Of the sequences that give the same queues, only the first in dictionary order is let through."""
    if sequence.cores[job] >= 0 or not problem.allowed[job, core]:
        return False
    for other in range(len(sequence.cores)):
        if sequence.follows[job, other] and sequence.cores[other] < 0:
            return False
    for place in range(sequence.length[0] - 1, -1, -1):
        other = sequence.order[place]
        if sequence.cores[other] == core or sequence.follows[job, other]:
            break
        if other > job:
            return False
    return True
