"""The stages of `magma-plus` on requests."""

import numpy as np

from m3e_env import SampleCounter
from m3e_env.base.random_stream import new_stream
from m3e_env.bound.graphs import path_bound
from m3e_env.bound.rounding import proof_threshold
from m3e_env.problem.objectives import objective_named
from m3e_env.search.heft import heft_mapping
from magma.pacing import has_time
from magma.plus.local_search import edit_queues
from magma.plus.state import SearchState
from magma.plus.tuning import fit_rule, mutate_genes

_FITTING_END = 0.3  # a share of the budget, like the next
_MUTATION_END, _MUTATION_END_ON_PLATEAUS = 0.65, 0.85  # one edit of the queues seldom saves a request
_MUTATION_BESIDE_FITTING = 0.5  # for the makespan and energy, where queue edits make more of a long budget


def search_requests(counter: SampleCounter, rng: np.random.Generator) -> None:
    instance, goal = counter.instance, objective_named(counter.objective)
    counter.score(heft_mapping(instance))
    bound = path_bound(instance) if goal.name == "makespan" else goal.least
    target = proof_threshold(instance, goal.name, bound)
    if counter.best_rank > target and has_time(counter, counter.seconds):
        _improve(counter, rng, target)
    counter.proven_optimal = counter.best_value <= target


def _improve(counter: SampleCounter, rng: np.random.Generator, target: float) -> None:
    state, stream = SearchState(counter, target), new_stream(int(rng.integers(2**63)))
    goal, began = objective_named(counter.objective), counter.fraction_spent
    rule = fit_rule(state, rng, began + (1.0 - began) * _FITTING_END)
    if goal.of_requests:
        share = _MUTATION_END_ON_PLATEAUS if goal.name == "misses" else _MUTATION_END
        until = began + (1.0 - began) * share
    else:
        until = min((1.0 + _MUTATION_BESIDE_FITTING) * counter.fraction_spent, 1.0)
    if state.has_time():
        mutate_genes(state, rule, stream, until)
    if state.has_time():
        edit_queues(state, stream)
