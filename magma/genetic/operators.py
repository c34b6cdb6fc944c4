"""MAGMA's four genetic operators. A child starts as its father's copy, and each changes it in place."""

import math
from typing import NamedTuple

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.compiled import kernel
from m3e_env.base.random_stream import Stream, below, uniform
from magma.genomes import CoreChoices, Genomes, draw_core


class Rates(NamedTuple):
    """The chance of each crossover for a child, and of mutation for a gene."""

    crossover_gen: float = 0.9
    crossover_rg: float = 0.05
    crossover_accel: float = 0.05
    mutation: float = 0.05


@kernel
def breed(
    choices: CoreChoices,
    rates: Rates,
    stream: Stream,
    elders: Genomes,
    parents: Ints,
    children: Genomes,
    count: int,
) -> None:
    """Fill the first `count` rows of `children`, each from two different `parents` (rows of `elders`)."""
    for child in range(count):
        father, mother = draw_couple(parents, stream)
        cores, priorities = children.cores[child], children.priorities[child]
        her_cores, her_priorities = elders.cores[mother], elders.priorities[mother]
        _take_range(cores, priorities, elders.cores[father], elders.priorities[father], 0, len(cores))
        if uniform(stream) < rates.crossover_gen:
            crossover_gen(cores, priorities, her_cores, her_priorities, stream)
        if uniform(stream) < rates.crossover_rg:
            crossover_rg(cores, priorities, her_cores, her_priorities, stream)
        if uniform(stream) < rates.crossover_accel:
            crossover_accel(cores, priorities, her_cores, her_priorities, choices, stream)
        mutate(cores, priorities, choices, rates.mutation, stream)


@kernel
def draw_couple(parents: Ints, stream: Stream) -> tuple[int, int]:
    first, second = below(stream, len(parents)), below(stream, len(parents) - 1)
    return parents[first], parents[second + (second >= first)]


@kernel
def crossover_gen(
    cores: Ints, priorities: Floats, her_cores: Ints, her_priorities: Floats, stream: Stream
) -> None:
    """One cut in either kind of gene: those on one side of it come from the mother."""
    cut = 1 + below(stream, len(cores) - 1)
    start, stop = (0, cut) if uniform(stream) < 0.5 else (cut, len(cores))
    if uniform(stream) < 0.5:
        for job in range(start, stop):
            cores[job] = her_cores[job]
    else:
        for job in range(start, stop):
            priorities[job] = her_priorities[job]


@kernel
def crossover_rg(
    cores: Ints, priorities: Floats, her_cores: Ints, her_priorities: Floats, stream: Stream
) -> None:
    """One range of jobs takes both kinds of gene from the mother."""
    one, other = below(stream, len(cores)), below(stream, len(cores))
    _take_range(cores, priorities, her_cores, her_priorities, min(one, other), max(one, other) + 1)


@kernel
def crossover_accel(
    cores: Ints,
    priorities: Floats,
    her_cores: Ints,
    her_priorities: Floats,
    choices: CoreChoices,
    stream: Stream,
) -> None:
    """One core takes the mother's jobs and their order. The jobs that it had go to random cores."""
    core = below(stream, choices.listed.shape[1])
    for job in range(len(cores)):
        if her_cores[job] == core:
            cores[job], priorities[job] = core, her_priorities[job]
        elif cores[job] == core:
            cores[job] = draw_core(choices, job, stream)


@kernel
def mutate(cores: Ints, priorities: Floats, choices: CoreChoices, rate: float, stream: Stream) -> None:
    """Redraw each gene with chance `rate`. The gaps between them are geometric, so only those are drawn."""
    if rate == 0.0:
        return
    jobs = len(cores)
    per_log = 1.0 / math.log1p(-rate)
    gene = 0
    while True:
        gap = math.log(1.0 - uniform(stream)) * per_log
        if not gap < 2 * jobs - gene:
            return
        gene += int(gap)
        if gene < jobs:
            cores[gene] = draw_core(choices, gene, stream)
        else:
            priorities[gene - jobs] = uniform(stream)
        gene += 1


@kernel
def _take_range(
    cores: Ints, priorities: Floats, from_cores: Ints, from_priorities: Floats, start: int, stop: int
) -> None:
    for job in range(max(start, 0), stop):  # an index known not to be negative lets the copy use vectors
        cores[job] = from_cores[job]
        priorities[job] = from_priorities[job]
