"""The types of an online episode: the `Tables` that it only reads, and the `State` that its steps change.

Times are in cycles. All but the true latencies and the objective's accounts follow from the forecast.
"""

from typing import NamedTuple

import numpy as np

from m3e_env.base.compiled import inlined, inner
from m3e_env.base.records import INDEX, Index, Int8, Int32, Record
from m3e_env.base.simd import VECTOR_LENGTH
from m3e_env.simulation.events import RUNNING
from m3e_env.simulation.ready_sets import Words, words_for

BLOCKED, READY, RUNS, DONE = range(4)  # a job's status
OFFERED_RIVALS = 8  # the first slots, whose requests every job is compared with, as with those that run


class Pair(Record):
    """One job on one core."""

    latency: float  # the truth, which no scheduler may read
    forecast: float
    time: float  # the forecast with the memory to itself; infinite where the core is not allowed
    demand: float  # bytes a cycle
    energy: float  # joules; zero where unknown


class JobRow(Record):
    """One job."""

    best: float  # its least time
    tail: float  # the longest path of best times from its start, within its request
    latest_start: float  # for its request to be on time; infinite with no deadline
    least_transfer: float  # its least bytes, over the bandwidth
    least_energy: float
    request: Index
    place: Index  # in the order of the offer
    blockers: Int32  # its predecessors, and its request's arrival if none of them is in that request
    next_entry: Int32  # the request's next job that waits for the arrival, or NONE
    turn: Index  # in an order that keeps the edges
    first_edge: Index  # its successors are successors[first_edge:stop_edge]
    stop_edge: Index


class RequestTerms(Record):
    """One request."""

    arrival: float
    deadline: float  # infinite where there is none
    due: float  # the latest end that is on time
    allowance: float  # what its tardiness divides by
    weight: float
    length: float  # its longest path
    alone: float  # the least turnaround that is charged
    work: float  # its jobs' best times
    transfer: float  # their least transfers
    miss_cost: float  # what missing its deadline adds to the objective
    turnaround_cost: float  # what each cycle from its arrival to its end adds
    lateness_cost: float  # what each cycle from its deadline to its end adds, unless it is droppable
    overrun_cost: float  # the same for a droppable one, which is charged when it ends
    drop_cost: float  # what being dropped adds in place of those, and the most that an overrun does
    jobs: Int32
    first_job: Int32
    first_entry: Int32
    by_arrival: Index  # the request that has this record's index in the order of arrivals
    by_deadline: Index
    is_token: bool  # a conversation's, after its prompt. Until it is seen, nothing may tell of it
    by_drop: Index  # in the order of the droppable ones' deadlines
    droppable: bool


class Setup(Record):
    """The instance as a whole."""

    bandwidth: float  # bytes a cycle
    static_power: float  # watts
    cycle_seconds: float
    scale: float  # what rewards are divided by
    weights: float  # what the costs' sum is divided by at the end; 1 where each cost is a share already
    jobs: int
    cores: int
    requests: int
    objective: int
    sharing: int
    first_leaf: int  # of its sets of ready jobs
    words: int  # their length
    twins: int  # bit c says that core c has the costs of core c − 1, for every job
    droppable: int  # requests
    restricted: bool  # some job is not allowed on some core
    may_idle: bool  # a wait is a wait even while no job runs
    hides_end: bool  # it always seems that a request is still to come


class Tables(NamedTuple):
    """The first axis of each is the table. Several episodes can play one."""

    setups: np.ndarray
    pairs: np.ndarray  # tables × jobs × cores
    rows: np.ndarray
    terms: np.ndarray
    successors: np.ndarray
    by_place: np.ndarray  # the job that has each place
    next_job: np.ndarray  # for each job, the next of its request by index, or NONE


class Room(NamedTuple):
    """The most that a table, or an episode, can hold."""

    jobs: int
    requests: int
    edges: int


Shapes = list[tuple[tuple[int, ...], np.dtype]]


def table_shapes(room: Room, cores: int) -> Shapes:
    """Of one table's part of each array of `Tables`."""
    jobs, requests, edges = room
    return [
        ((), Setup.dtype),
        ((jobs, cores), Pair.dtype),
        ((jobs,), JobRow.dtype),
        ((requests,), RequestTerms.dtype),
        ((edges,), INDEX),
        ((jobs,), INDEX),
        ((jobs,), np.dtype(np.int32)),
    ]


class Episode(Record):
    """An episode's totals."""

    table: Index  # which of `Tables` it plays; the only field that points there
    jobs: int  # 0 until it is started
    cores: int
    requests: int
    scale: float  # what rewards are divided by
    now: float
    value: float  # the part of the objective that rewards have charged
    started: int  # jobs
    done: int  # ended or dropped
    idle: int  # cores
    ready: int  # jobs
    offered: int  # filled slots
    rivals: int
    last_job: int  # what the last step started, and where; NONE after a wait
    last_core: int
    last_ready: int  # the last job that became ready, or NONE
    # What a scheduler knows of the requests that it has seen.
    seen: int
    to_come: int  # requests not seen yet; it may know only `more_to_come`
    tokens_to_come: int  # those of them that go on with a conversation
    live: int  # seen and unfinished
    oldest: int  # the first and the last of those to be seen, or NONE
    newest: int
    on_time: int  # the live ones with a deadline that are not hopeless
    first_seen: float  # when the first was
    last_seen: float
    seen_weight: float  # sums over them all
    seen_length: float
    seen_work: float
    seen_jobs: int
    seen_haste: float  # of 1 / the time from being seen to the deadline
    ready_work: float  # the best times of all jobs that have been ready
    # The objectives' accounts, which depend on the future.
    arrived: Index  # requests
    due: Index  # requests whose deadlines have passed
    expired: Index  # the droppable ones of those
    next_drop: float  # the deadline of the next
    energy: float  # joules of the started jobs
    missed: float  # the costs of the misses, drops and overruns so far
    doomed: float  # the same, with the requests that are hopeless
    strain: float  # for shaping: over the rivals that are on time, their costs of a miss × urgency²
    accrued: float  # the costs of turnaround and lateness so far
    accrual: float  # their growth a cycle
    settled: float  # those of the finished requests
    unfinished: int  # requests that have arrived


@inner
def more_to_come(episode: Episode) -> bool:
    """Whether any request is still unseen, whatever the lengths of the conversations' answers."""
    return episode.to_come > episode.tokens_to_come


class CoreStatus(Record):
    """What a scheduler knows of one core."""

    job: int  # or IDLE
    left: float  # the job's forecast no-stall cycles left
    pace: float  # cycles for each no-stall cycle, up to the last event
    since: float  # when it took that pace
    left_since: float  # what was left then
    free_since: float  # when its last job ended
    worth: float  # `ready_work`, with each job weighted by its best time over its time here
    free_in: float  # working memory: cycles until it is expected to be free
    urgency: float  # working memory: that of its job's request
    wanted: float  # working memory: the most that a rival wants it, which rival, and the most of the others
    wanted_by: int
    wanted_else: float


class JobState(Record):
    """A dropped job is `DONE` on no core, and starts and ends at that moment."""

    start: float
    end: float
    ready_at: float
    blockers: Int32  # what it still waits for
    # Among the ready jobs: its row's place, plus the number of jobs if it is hopeless. While jobs are being
    # dropped, it links those whose successors are still to go.
    place: Int32
    core: Int32  # NONE until it starts
    step: Int32  # how many jobs had started when it started, or was dropped
    ready_before: Int32  # the job that became ready just before it, or NONE
    status: Int8
    held: bool  # it could have started sooner on its core


class RequestState(Record):
    """One request."""

    end: float  # infinite until then, and for ever if it is dropped
    work: float  # the best times of its jobs that have not started
    transfer: float  # their least transfers
    seen_at: float
    by_seen: Index  # the request that has this record's index in the order of being seen
    known: Int32  # 0 while unseen, then its number in the order of being seen, from 1
    older: Int32  # while it is live, the live requests seen just before and after it, or NONE
    newer: Int32
    jobs_left: Int32
    active: Int32  # its jobs that are ready or run
    rival: Index  # its index in `rivals`, if it is there
    hopeless: bool  # a ready job of it passed its latest start
    missed: bool  # its deadline has passed without its end, or it is dropped
    dropped: bool  # it has lost a job


class Rival(Record):
    """Working memory: a request that runs or is among the first on offer."""

    request: Index
    job: Index  # the one of those with the longest path
    path: float  # from now to its earliest end
    due_in: float  # cycles to its deadline; infinite if it has none or cannot meet it


class TrialShare(Record):
    """Working memory: how the bandwidth would be shared if some job started on some core."""

    level: float
    slowdown: float


class State(NamedTuple):
    """The first axis of each is the episode."""

    episodes: np.ndarray
    running: np.ndarray  # the event kernel's, which holds the truth
    cores: np.ndarray
    idle: np.ndarray  # the idle cores, in order
    jobs: np.ndarray
    requests: np.ndarray
    ready: Words  # sets of places: all ready jobs, and then those that each core allows
    offer: np.ndarray  # each slot's job
    rivals: np.ndarray
    trials: np.ndarray


def state_shapes(room: Room, cores: int, slots: int) -> Shapes:
    """Of one episode's part of each array of `State`."""
    jobs, requests = room.jobs, room.requests
    return [
        ((), Episode.dtype),
        ((cores,), RUNNING),
        ((cores,), CoreStatus.dtype),
        ((cores,), INDEX),
        ((jobs,), JobState.dtype),
        ((requests,), RequestState.dtype),
        ((1 + cores, words_for(2 * jobs)), np.dtype(np.uint64)),
        ((slots,), INDEX),
        ((cores + OFFERED_RIVALS,), Rival.dtype),
        ((VECTOR_LENGTH,), TrialShare.dtype),
    ]


def allocated(count: int, room: Room, cores: int, slots: int) -> tuple[State, Tables]:
    """For `count` episodes, with a table each."""
    shapes = state_shapes(room, cores, slots), table_shapes(room, cores)
    state, tables = ([np.zeros((count, *shape), dtype) for shape, dtype in each] for each in shapes)
    return State(*state), Tables(*tables)


class EpisodeView(NamedTuple):
    """One episode's part of `State` and `Tables`."""

    episode: Episode
    setup: Setup
    running: np.ndarray
    cores: np.ndarray
    idle: np.ndarray
    jobs: np.ndarray
    requests: np.ndarray
    ready: Words
    offer: np.ndarray
    rivals: np.ndarray
    trials: np.ndarray
    pairs: np.ndarray
    rows: np.ndarray
    terms: np.ndarray
    successors: np.ndarray
    by_place: np.ndarray
    next_job: np.ndarray


@inlined
def view_of(state: State, tables: Tables, index: int) -> EpisodeView:
    """For kernels alone, since none can hand an array to Python."""
    table = state.episodes[index].table
    setup = tables.setups[table]
    return EpisodeView(
        state.episodes[index],
        setup,
        state.running[index][: setup.cores],
        state.cores[index][: setup.cores],
        state.idle[index],
        state.jobs[index],
        state.requests[index],
        state.ready[index],
        state.offer[index],
        state.rivals[index],
        state.trials[index],
        tables.pairs[table],
        tables.rows[table],
        tables.terms[table],
        tables.successors[table],
        tables.by_place[table],
        tables.next_job[table],
    )
