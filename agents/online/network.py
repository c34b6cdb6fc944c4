"""The online network, compiled: one hidden layer scores each legal pair, and the wait scores 0."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from agents.online.scheduler import WAIT
from m3e_env.base.compiled import inlined, inner, kernel
from m3e_env.base.random_stream import Stream, new_stream, uniform
from m3e_env.base.records import Int32, Record
from m3e_env.base.simd import instruction
from m3e_env.envs.online.dynamics import act
from m3e_env.envs.online.episodes import OnlineEpisodes
from m3e_env.envs.online.extended import EXTENDED_WIDTH, Estimates, extend_pairs, new_estimates
from m3e_env.envs.online.features import WIDTH, describe_pairs, has_idle_twin, survey
from m3e_env.envs.online.state import EpisodeView, State, Tables, view_of

Floats32 = NDArray[np.float32]
# The linear rule that training starts from, by feature: about `edf` with hopeless requests last.
PRIOR = {"valid": 2.0, "finish_regret": -4.0, "time_regret": -0.25, "deadline_lag": -0.25, "hopeless": -1.0}
_BLOCK, _GROUP = 32, 8  # the units that are computed at once, and those whose scores are added in one chain
# The bonus draws the chance of a start towards this, however low it is. One needless wait costs too little to
# tell from noise, but a greedy pass would repeat it.
_KEEN = 0.95
_NEGLIGIBLE = 0.02  # a pair whose slopes are smaller teaches nothing


def packed(weights: dict[str, Floats32]) -> Floats32:
    """The weights as blocks of units, each (features + 1) × units with the units' scores in its last row.

    The direct weights d are two more units, since d·x = relu(d·x) − relu(−d·x).
    """
    direct = weights["direct.weight"]
    embed = np.concatenate([weights["embed.weight"], direct, -direct])
    units = np.zeros((-(-len(embed) // _BLOCK) * _BLOCK, embed.shape[1] + 1), np.float32)
    units[: len(embed), :-1], units[: len(embed), -1] = embed, [*weights["score.weight"][0], 1, -1]
    return np.ascontiguousarray(units.reshape(-1, _BLOCK, units.shape[1]).transpose(0, 2, 1))


class Choice(Record):
    """One legal action."""

    slot: Int32
    core: Int32
    score: float
    chance: float


class Lesson(Record):
    """One pair of a drawn decision. Its features are kept beside it."""

    time: float
    surprise: float  # the slope, in its score, of the log probability of what was drawn
    spread: float  # and that of the bonus for exploring


class Lessons(NamedTuple):
    """What a policy gradient needs of drawn decisions. Those that do not fit are left out."""

    records: np.ndarray
    features: Floats32
    filled: np.ndarray  # one number


def new_lessons(room: int, width: int) -> Lessons:
    return Lessons(np.empty(room, Lesson.dtype), np.empty((room, width), np.float32), np.zeros(1, np.int64))


class Scoring(NamedTuple):
    """A network, and the working memory for its decisions."""

    blocks: Floats32
    features: Floats32
    choices: np.ndarray
    estimates: Estimates


def new_scoring(blocks: Floats32, slots: int, cores: int) -> Scoring:
    features, choices = np.empty(slots * cores * EXTENDED_WIDTH, np.float32), slots * cores + 1
    return Scoring(blocks, features, np.empty(choices, Choice.dtype), new_estimates(cores))


_NO_LESSONS = new_lessons(0, 0)


def play(
    blocks: Floats32,
    episodes: OnlineEpisodes,
    limit: int,
    temperature: float = 0.0,
    stream: Stream | None = None,
    lessons: Lessons = _NO_LESSONS,
) -> int:
    """Take up to `limit` decisions in the first episode, and return how many. At 0 they are greedy."""
    scoring = new_scoring(blocks, episodes.slots, episodes.max_cores)
    stream = new_stream(0) if stream is None else stream
    return _play(episodes.state, episodes.tables, scoring, limit, float(temperature), stream, lessons)


@kernel
def _play(
    state: State,
    tables: Tables,
    scoring: Scoring,
    limit: int,
    temperature: float,
    stream: Stream,
    lessons: Lessons,
) -> int:
    view, decisions = view_of(state, tables, 0), 0
    while decisions < limit and view.episode.done < view.episode.jobs:
        choices = scoring.choices[: score_choices(view, scoring)]
        if temperature > 0.0 and len(choices) > 1:
            chosen = _draw(view, scoring, choices, temperature, stream, lessons)
        else:
            chosen = best_of(choices)
        act(view, choices[chosen].slot, choices[chosen].core)
        decisions += 1
    return decisions


@kernel
def score_choices(view: EpisodeView, scoring: Scoring) -> int:
    """List the legal actions, the wait first, and return how many there are."""
    episode, scene, count = view.episode, survey(view), 0
    describe_pairs(view, scene, scoring.features, EXTENDED_WIDTH)
    if scoring.blocks.shape[1] > WIDTH + 1:
        extend_pairs(view, scene, scoring.estimates, scoring.features)
    if episode.idle < episode.cores or view.setup.may_idle:
        wait: Choice = scoring.choices[0]
        (wait.slot, wait.core), wait.score, count = WAIT, 0.0, 1
    for slot in range(episode.offered):
        for core in view.idle[: episode.idle]:
            if view.pairs[view.offer[slot], core].time < np.inf and not has_idle_twin(view, core):
                pair, score = _row(view, scoring, slot, core), np.float32(0.0)
                for block in range(len(scoring.blocks)):
                    score = _add_block(scoring.blocks[block], pair, score)
                choice: Choice = scoring.choices[count]
                choice.slot, choice.core, choice.score, count = slot, core, float(score), count + 1
    return count


@inlined
def _row(view: EpisodeView, scoring: Scoring, slot: int, core: int) -> Floats32:
    return scoring.features[(slot * len(view.idle) + core) * EXTENDED_WIDTH :]


@inner
def best_of(choices: np.ndarray) -> int:
    """The first of those with the highest score."""
    best = 0
    for place in range(1, len(choices)):
        best = place if choices[place].score > choices[best].score else best
    return best


@inner
def _draw(
    view: EpisodeView,
    scoring: Scoring,
    choices: np.ndarray,
    temperature: float,
    stream: Stream,
    lessons: Lessons,
) -> int:
    """Whether to start, by the best pair's score alone, and then which pair, by the softmax of them all.

    In one softmax many poor pairs would outweigh the wait, which a greedy pass then takes all the same.
    """
    may_wait = np.int64(choices[0].slot < 0)
    pairs = choices[may_wait:]
    best, total, mean_score = best_of(pairs), 0.0, 0.0
    top = pairs[best].score / temperature
    start_chance = 1.0 / (1.0 + np.exp(-top)) if may_wait else 1.0
    starts = uniform(stream) < start_chance
    for pair in pairs if starts else pairs[:0]:
        pair.chance = np.exp(pair.score / temperature - top)
        total, mean_score = total + pair.chance, mean_score + pair.chance * pair.score
    left, chosen = uniform(stream) * total, 0
    for place in range(len(pairs) if starts else 0):
        chosen, left = place if left >= 0.0 else chosen, left - pairs[place].chance
    for place in range(len(pairs) if lessons.filled[0] + len(pairs) <= len(lessons.records) else 0):
        pair, surprise, spread = pairs[place], 0.0, 0.0
        if starts:
            surprise = (place == chosen) - pair.chance / total
            spread = pair.chance / total * (mean_score / total - pair.score)
        if place == best:
            surprise += starts - start_chance
            spread += may_wait * (_KEEN - start_chance)
        if abs(surprise) + abs(spread) > _NEGLIGIBLE:
            _note(lessons, view.episode.now, surprise, spread, _row(view, scoring, pair.slot, pair.core))
    return int(may_wait) + chosen if starts else 0


@inner
def _note(lessons: Lessons, time: float, surprise: float, spread: float, features: Floats32) -> None:
    lesson: Lesson = lessons.records[lessons.filled[0]]
    lesson.time, lesson.surprise, lesson.spread = time, surprise, spread
    kept = lessons.features[lessons.filled[0]]
    for place in range(len(kept)):
        kept[place] = features[place]
    lessons.filled[0] += 1


@instruction
def _add_block(typing_context: Any, block: Any, pair: Any, score: Any) -> Any:
    """`score + block[-1] @ relu(pair @ block[:-1])` in vector instructions, with the same bits everywhere.

    numba vectorises such short sums only if it may reorder them, and is several times slower otherwise.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        weights, inputs = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:2], arguments, strict=False)
        )
        vector, index, whole = ir.VectorType(ir.FloatType(), _BLOCK), ir.IntType(32), ir.IntType(64)
        rows, zeros = builder.bitcast(weights.data, vector.as_pointer()), vector([0.0] * _BLOCK)
        features = builder.sub(builder.extract_value(weights.shape, 0), whole(1))
        sums = [cgutils.alloca_once_value(builder, zeros) for _ in range(2)]  # chains that the CPU overlaps
        with cgutils.for_range_slice(builder, whole(0), features, whole(2)) as (even, _):
            for offset, chain in enumerate(sums):
                feature = builder.add(even, whole(offset))
                value = builder.insert_element(
                    zeros, builder.load(builder.gep(inputs.data, [feature])), index(0)
                )
                spread = builder.shuffle_vector(value, value, ir.VectorType(index, _BLOCK)([0] * _BLOCK))
                product = builder.fmul(spread, builder.load(builder.gep(rows, [feature]), align=4))
                builder.store(builder.fadd(builder.load(chain), product), chain)
        hidden = builder.fadd(*map(builder.load, sums))
        hidden = builder.select(builder.fcmp_ordered(">", hidden, zeros), hidden, zeros)
        terms = builder.fmul(hidden, builder.load(builder.gep(rows, [features]), align=4))
        total = arguments[2]
        for first in range(0, _BLOCK, _GROUP):
            group = builder.extract_element(terms, index(first))
            for position in range(first + 1, first + _GROUP):
                group = builder.fadd(group, builder.extract_element(terms, index(position)))
            total = builder.fadd(total, group)
        return total

    return types.float32(block, pair, types.float32), generate
