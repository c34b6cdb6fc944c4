"""What stays in a core's buffer within a job: the plan that moves the fewest bytes, by dynamic programming.

A job's operators are cut into cascades. A cascade works in passes: in each, every operator in turn makes its
next `step` rows, so a tensor within it needs only a rolling stripe. Its weights either stay in the buffer, or
are read again in each pass. Between cascades a tensor is kept whole, or goes through memory. An operator
alone, with nothing kept, has the whole buffer and its cost model's tiling.

Which plans there are, and the room that each needs, does not depend on the buffer. So a larger buffer never
moves more.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from m3e_env.base.arrays import Floats, Ints
from m3e_env.base.checks import check_memory
from m3e_env.base.compiled import inner, kernel
from m3e_env.base.records import Record
from m3e_env.jobs.operator_table import first_row, stop_row

_LONGEST_CASCADE = 24
# The search's state is which of the live tensors are kept. Each has a slot; a crowd shares the last one.
_SLOTS = 4
_STATES = 1 << _SLOTS
STREAMED, RESIDENT = range(2)  # a cascade's weights


class FusionTask(Record):
    """One job's part of an operator, on one type of core. Sizes are in bytes."""

    run_first: int
    begin: int  # the rows that it makes
    end: int
    height: int  # of the whole operator
    is_recurrent: bool  # each row waits for the last, and so takes a pass over the weights
    least_step: int  # the rows that fill the array
    weights: float
    fetched: float  # the weights that come from memory
    tiled: float  # the bytes that it moves with the buffer to itself
    deep_tile: float  # the room to work in: filters with all their input channels,
    flat_tile: float  # or filters with a few,
    sums_a_row: float  # and then the partial sums of each row of a step
    first_read: int
    stop_read: int


class Held(Record):
    """A tensor as one job sees it. Tensor `i` is what task `i` writes; the others come from memory."""

    size: float
    row: float
    leaves: float  # the bytes that other jobs or the model's user need
    first: int  # the tasks that first and last touch it
    last: int


class Decision(Record):
    """What a plan says of one task."""

    cascade: int  # its first task
    step: int  # or 0 for the cost model's tiling
    lead: int  # after pass `p`, the rows before `p·step + lead` are made
    resident: bool
    moved: float
    room: float  # the bytes of the buffer that are taken meanwhile


class BufferPlan(NamedTuple):
    decisions: NDArray  # of Decision
    kept: NDArray[np.bool_]  # for each tensor, whether it stays whole from its first touch to its last


class _TensorUse(Record):
    """What the cascade in hand does with one tensor."""

    stamp: int
    step: int
    top: int  # the rows that its readers need after pass 0 end here,
    bottom: int  # and begin here
    rolled: float  # bytes read as a stripe
    whole: float  # bytes needed whole
    operand: float  # bytes taken as weights are
    operand_passes: float  # and those, times their passes


class _BestWay(Record):
    """The best way to a place between tasks, and a state."""

    moved: float
    first: int
    state: int
    step: int
    resident: bool


class _Jobs(NamedTuple):
    tasks: NDArray
    reads: NDArray
    tensors: NDArray
    slot: Ints  # of each tensor, or -1
    group: Ints  # places × slots: what holds it, or -1. A group is kept or not as one
    group_size: Floats  # and the bytes of that which are live there


class _Cascade(NamedTuple):
    """Scratch for the cascade in hand."""

    uses: NDArray
    touched: Ints
    counts: Ints  # the stamp, and the number of touched tensors
    decisions: NDArray
    # STREAMED or RESIDENT × flags. A flag for each slot before the cascade and for each after it tells what
    # keeping that adds; the last column has the totals with nothing kept.
    room: Floats
    moved: Floats


def unfused(tasks: NDArray, reads: NDArray, tensors: NDArray, buffer: float) -> BufferPlan:
    """The plan in which every operator reads and writes memory."""
    decisions = np.zeros(len(tasks), Decision.dtype)
    decisions["cascade"], decisions["moved"], decisions["room"] = (
        np.arange(len(tasks)),
        tasks["tiled"],
        buffer,
    )
    return BufferPlan(decisions, np.zeros(len(tensors), bool))


def fused(tasks: NDArray, reads: NDArray, tensors: NDArray, buffer: float) -> BufferPlan:
    """The best plan for a buffer of that many bytes. `reads` name `tensors`, and have a part's sizes."""
    places = len(tasks) + 1
    check_memory(
        "the plan", places * _STATES * _BestWay.dtype.itemsize, 'use jobs="layers" for so large a model'
    )
    jobs = _Jobs(
        tasks,
        reads,
        tensors,
        np.full(len(tensors), -1),
        np.full((places, _SLOTS), -1),
        np.zeros((places, _SLOTS)),
    )
    _give_slots(
        jobs, np.argsort(tensors["last"] - tensors["first"], kind="stable"), np.argsort(tensors["first"])
    )
    plan, flags = unfused(tasks, reads, tensors, buffer), np.zeros((2, 2, 2 * _SLOTS + 1))
    cascade = _Cascade(
        np.zeros(len(tensors), _TensorUse.dtype),
        np.zeros(len(tensors), np.int64),
        np.zeros(2, np.int64),
        plan.decisions,
        *flags,
    )
    choices = np.zeros((places, _STATES), _BestWay.dtype)
    choices["moved"] = np.inf
    choices["moved"][0, 0] = 0.0
    states = np.zeros(places, np.int64)
    _search(jobs, cascade, buffer, choices, states, plan.kept)
    return plan


@kernel
def _give_slots(jobs: _Jobs, shortest_first: Ints, earliest_first: Ints) -> None:
    """A tensor is live at the places after its first touch, up to its last."""
    crowd, taken = _SLOTS - 1, jobs.group_size[:, 0]
    for index in shortest_first:
        tensor = jobs.tensors[index]
        if tensor.first < tensor.last:
            jobs.slot[index] = 0
            for place in range(tensor.first + 1, tensor.last + 1):
                if taken[place] == crowd:
                    jobs.slot[index] = crowd
            for place in range(tensor.first + 1, tensor.last + 1):
                taken[place] += jobs.slot[index] == 0
    for place in range(len(taken)):
        taken[place] = 0.0
    for index in earliest_first:
        tensor, slot, group = jobs.tensors[index], jobs.slot[index], index
        if slot < 0:
            continue
        while slot < crowd and jobs.group[tensor.first + 1, slot] >= 0:
            slot += 1
        if slot == crowd and jobs.group[tensor.first + 1, slot] >= 0:
            group = jobs.group[tensor.first + 1, slot]
        jobs.slot[index] = slot
        for place in range(tensor.first + 1, tensor.last + 1):
            jobs.group[place, slot] = group
            jobs.group_size[place, slot] += tensor.size


@kernel
def _search(
    jobs: _Jobs, cascade: _Cascade, buffer: float, choices: NDArray, states: Ints, kept: NDArray[np.bool_]
) -> None:
    for stop in range(1, len(jobs.tasks) + 1):
        last = jobs.tasks[stop - 1]
        alone: _BestWay = choices[stop, 0]
        alone.moved, alone.first = choices[stop - 1, 0].moved + last.tiled, stop - 1
        step = last.least_step
        while step < 2 * (last.end - last.begin) or step == last.least_step:
            _clear(cascade)
            for first in range(stop - 1, max(stop - _LONGEST_CASCADE, last.run_first) - 1, -1):
                if (
                    not _prepend(jobs, cascade, first, stop, step)
                    or _weigh(jobs, cascade, first, stop) > buffer
                ):
                    break
                _try_states(jobs, cascade, first, stop, step, buffer, choices)
            step *= 2
    stop = len(jobs.tasks)
    while stop:
        choice = choices[stop, states[stop]]
        states[choice.first] = choice.state
        _decide(jobs, cascade, choice, stop, states[stop], kept)
        stop = choice.first


@inner
def _clear(cascade: _Cascade) -> None:
    cascade.counts[0] += 1
    cascade.counts[1] = 0


@inner
def _use_of(cascade: _Cascade, tensor: int) -> _TensorUse:
    use: _TensorUse = cascade.uses[tensor]
    if use.stamp != cascade.counts[0]:
        use.stamp, use.step, use.rolled, use.whole, use.operand, use.operand_passes = (
            cascade.counts[0],
            0,
            0.0,
            0.0,
            0.0,
            0.0,
        )
        cascade.touched[cascade.counts[1]] = tensor
        cascade.counts[1] += 1
    return use


@inner
def _prepend(jobs: _Jobs, cascade: _Cascade, index: int, stop: int, last_step: int) -> bool:
    """Add a task at the cascade's front, at the pace of its readers. False if it can't keep in step."""
    task, made, decision = jobs.tasks[index], _use_of(cascade, index), cascade.decisions[index]
    if made.whole or made.operand or (made.step and jobs.tensors[index].row == 0):
        return False
    decision.step, decision.lead = made.step, made.top
    if not made.step:
        ratio = task.height / jobs.tasks[stop - 1].height
        decision.step = last_step * round(ratio) if ratio >= 1 else last_step // round(1 / ratio)
        decision.lead = task.begin
    if decision.step < min(task.least_step, task.end - task.begin):
        return False
    for read in jobs.reads[task.first_read : task.stop_read]:
        use = _use_of(cascade, read.tensor)
        if read.is_operand:
            use.operand += read.size
            use.operand_passes += read.size * _passes(task, decision)
        elif not read.rolls:
            use.whole += read.size
        else:
            step = decision.step * read.stride // read.up
            top, bottom = stop_row(read, decision.lead), first_row(read, decision.lead - decision.step)
            if step * read.up != decision.step * read.stride or (use.step != 0 and use.step != step):
                return False
            use.top, use.bottom = (max(use.top, top), min(use.bottom, bottom)) if use.step else (top, bottom)
            use.step, use.rolled = step, use.rolled + read.size
    return True


@inner
def _passes(task: FusionTask, decision: Decision) -> int:
    """In how many passes it makes a row."""
    return -((decision.lead - task.end) // decision.step) - (task.begin - decision.lead) // decision.step


@inner
def _weight_passes(task: FusionTask, decision: Decision) -> int:
    return task.end - task.begin if task.is_recurrent else _passes(task, decision)


@inner
def _not_kept(
    jobs: _Jobs, cascade: _Cascade, index: int, first: int, stop: int, resident: int
) -> tuple[float, float]:
    """The room and the traffic of a tensor that is not kept whole."""
    tensor, use = jobs.tensors[index], cascade.uses[index]
    stripe = min(max(use.top - use.bottom, use.step) * tensor.row, tensor.size) if use.step else 0.0
    if first <= index < stop:
        return stripe, tensor.size if tensor.last >= stop else tensor.leaves
    held = min(use.whole + use.operand * resident, tensor.size)
    return stripe + held, min(use.rolled, tensor.size) + held + use.operand_passes * (1 - resident)


@inner
def _kept_traffic(jobs: _Jobs, index: int, first: int) -> float:
    """What a tensor that is kept whole moves in a cascade that touches it."""
    tensor = jobs.tensors[index]
    if tensor.first < first:
        return 0.0
    return tensor.leaves if index < len(jobs.tasks) else tensor.size


@inner
def _flag(jobs: _Jobs, index: int, first: int, stop: int) -> int:
    """The flag that says whether a tensor is kept, or -1 if it begins and ends within the cascade."""
    tensor, slot = jobs.tensors[index], jobs.slot[index]
    if tensor.first < first:
        return slot
    if tensor.last < stop:
        return -1
    return slot if jobs.group[first, slot] == jobs.group[stop, slot] else _SLOTS + slot


@inner
def _weigh(jobs: _Jobs, cascade: _Cascade, first: int, stop: int) -> float:
    """Fill the cascade's `room` and `moved`. The result is room that it and every longer one need."""
    room, moved, tile, least = cascade.room, cascade.moved, 0.0, 0.0
    for resident in range(2):
        for flag in range(2 * _SLOTS + 1):
            room[resident, flag] = jobs.group_size[first, flag] if flag < _SLOTS else 0.0
            moved[resident, flag] = 0.0
    for index in range(first, stop):
        task, decision = jobs.tasks[index], cascade.decisions[index]
        rows = min(decision.step, task.end - task.begin)
        tile = max(tile, min(task.deep_tile, task.flat_tile + task.sums_a_row * rows))
        room[RESIDENT, -1] += task.weights
        moved[RESIDENT, -1] += task.fetched
        moved[STREAMED, -1] += task.fetched * _weight_passes(task, decision)
    for resident in range(2):
        room[resident, -1] += tile
        for index in cascade.touched[: cascade.counts[1]]:
            held, traffic = _not_kept(jobs, cascade, index, first, stop, resident)
            room[resident, -1] += held
            moved[resident, -1] += traffic
            least += held * (resident == STREAMED and first <= index < stop)
            flag = _flag(jobs, index, first, stop)
            if flag >= 0:
                room[resident, flag] += jobs.tensors[index].size * (jobs.tensors[index].first >= first) - held
                moved[resident, flag] += _kept_traffic(jobs, index, first) - traffic
    return least + tile


@inner
def _flags_of(jobs: _Jobs, first: int, stop: int) -> tuple[int, int]:
    """The slots whose groups outlast the cascade, and those whose groups begin in it."""
    lasting = new = 0
    for slot in range(_SLOTS):
        if jobs.group[stop, slot] >= 0:
            if jobs.group[stop, slot] == jobs.group[first, slot]:
                lasting |= 1 << slot
            else:
                new |= 1 << slot
    return lasting, new


@inner
def _total(amounts: Floats, flags: int) -> float:
    total = amounts[-1]
    for flag in range(2 * _SLOTS):
        if flags >> flag & 1:
            total += amounts[flag]
    return total


@inner
def _try_states(
    jobs: _Jobs, cascade: _Cascade, first: int, stop: int, step: int, buffer: float, choices: NDArray
) -> None:
    lasting, new = _flags_of(jobs, first, stop)
    for state in range(_STATES):
        before, added = choices[first, state].moved, new
        while before < np.inf:
            flags, choice = state | added << _SLOTS, choices[stop, state & lasting | added]
            for resident in range(2 if flags or stop - first > 1 else 0):
                moved = before + _total(cascade.moved[resident], flags)
                if moved < choice.moved and _total(cascade.room[resident], flags) <= buffer:
                    choice.moved, choice.first, choice.state = moved, first, state
                    choice.step, choice.resident = step, resident == RESIDENT
            if not added:
                break
            added = (added - 1) & new


@inner
def _decide(
    jobs: _Jobs, cascade: _Cascade, choice: _BestWay, stop: int, state: int, kept: NDArray[np.bool_]
) -> None:
    """Write a chosen cascade's decisions. A tensor's traffic goes to the first task that touches it."""
    first, resident = choice.first, int(choice.resident)
    if not choice.step:
        alone: Decision = cascade.decisions[first]
        alone.step = alone.lead = 0
        return
    _clear(cascade)
    for index in range(stop - 1, first - 1, -1):
        _prepend(jobs, cascade, index, stop, choice.step)
    _weigh(jobs, cascade, first, stop)
    flags = choice.state | (state & _flags_of(jobs, first, stop)[1]) << _SLOTS
    for index in range(first, stop):
        task, decision = jobs.tasks[index], cascade.decisions[index]
        decision.cascade, decision.resident = first, choice.resident
        decision.room = _total(cascade.room[resident], flags)
        decision.moved = task.fetched * (1 if resident else _weight_passes(task, decision))
        for at in range(task.first_read - 1, task.stop_read):
            tensor = index if at < task.first_read else jobs.reads[at].tensor
            if cascade.uses[tensor].stamp:
                cascade.uses[tensor].stamp = 0
                flag = _flag(jobs, tensor, first, stop)
                kept[tensor] = flag >= 0 and flags >> flag & 1 == 1
                traffic = _not_kept(jobs, cascade, tensor, first, stop, resident)[1]
                decision.moved += _kept_traffic(jobs, tensor, first) if kept[tensor] else traffic
