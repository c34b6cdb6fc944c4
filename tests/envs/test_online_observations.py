"""The online agent sees the past and the forecast, and nothing else."""

import dataclasses

import numpy as np
import pytest

from m3e_env import Instance, M3EOnlineEnv, Request, simulate
from tests.envs.playing import assert_same, legal_action
from tests.reference import random_requests

SPACES = {"window": 3, "max_jobs": 24, "max_edges": 60}
kinds = pytest.mark.parametrize(
    "settings",
    [SPACES, SPACES | {"observation": "raw"}, SPACES | {"observation": "raw", "max_jobs": 7, "max_edges": 3}],
    ids=["features", "raw", "cramped"],
)


def recorded(env, instance, seed):
    """An episode's schedule, and the time, observation and mask before each action."""
    observation, _ = env.reset(options={"instance": instance})
    rng, moments, actions = np.random.default_rng(seed), [], []
    while env.mapping is None:
        moments.append((env._episodes.state.episodes["now"][0], observation, env.action_masks()))
        actions.append(legal_action(env, rng))
        observation = env.step(actions[-1])[0]
    return simulate(instance, env.mapping), moments, actions


def compare_before(time, env, changed, moments, actions):
    """Assert that nothing differs before `time`. Gives how many moments were alike, and if one differed."""
    observation, _ = env.reset(options={"instance": changed})
    for count, ((now, expected, mask), action) in enumerate(zip(moments, actions, strict=True)):
        try:
            assert_same([observation, env.action_masks()], [expected, mask])
        except AssertionError:
            if now < time:
                raise
            return count, True
        observation, _, ended, _, _ = env.step(action)
        if ended:
            break
    return count, False


def ready_times(instance, ends):
    ready = instance.graph.release.copy()
    np.maximum.at(ready, instance.edges[:, 1], ends[instance.edges[:, 0]])
    return ready


def with_another_request(instance, index):
    """The request comes later, with other costs, deadline and weight, and a new job that renumbers all."""
    jobs = list(instance.requests[index].jobs)
    factor = np.where(instance.graph.request == index, 1.7, 1.0)[:, None]
    tables = {name: getattr(instance, name) * factor for name in ("latency", "forecast", "demand", "energy")}
    tables = {name: np.vstack([table[jobs[0]], table]) for name, table in tables.items()}
    requests = [dataclasses.replace(each, jobs=[job + 1 for job in each.jobs]) for each in instance.requests]
    old = requests[index]
    requests[index] = Request([0, *old.jobs], old.arrival + 3, old.arrival + 40, old.weight + 1)
    allowed = None if instance.allowed is None else np.vstack([instance.allowed[0], instance.allowed])
    edges = np.vstack([instance.edges + 1, [jobs[0] + 1, 0]])
    labels = {"job_names": (), "tenants": (), "macs": None}
    return dataclasses.replace(instance, **tables, **labels, requests=requests, allowed=allowed, edges=edges)


@kinds
def test_no_observation_changes_before_a_changed_request_could_be_seen(settings):
    outcomes = []
    for seed in range(12):
        instance = random_requests(seed, 20, 3, whole_numbers=seed % 2)
        env = M3EOnlineEnv(instance=instance, **settings)
        schedule, moments, actions = recorded(env, instance, seed)
        ready = ready_times(instance, schedule.end)
        for index, request in enumerate(instance.requests):
            seen = ready[list(request.jobs)].min()
            outcomes.append(
                compare_before(seen, env, with_another_request(instance, index), moments, actions)
            )
    compared, noticed = np.sum(outcomes, axis=0)
    assert compared > 300
    assert noticed > 0.9 * len(outcomes)


@kinds
def test_no_observation_changes_before_a_job_with_another_true_latency_ends(settings):
    outcomes = []
    for seed in range(4):
        instance = random_requests(seed, 20, 3)
        env = M3EOnlineEnv(instance=instance, **settings)
        schedule, moments, actions = recorded(env, instance, seed)
        for job, end in enumerate(schedule.end):
            latency = instance.latency * np.where(np.arange(20) == job, 2.5, 1.0)[:, None]
            changed = dataclasses.replace(instance, latency=latency)
            outcomes.append(compare_before(end, env, changed, moments, actions))
    compared, noticed = np.sum(outcomes, axis=0)
    assert compared > 500
    assert noticed > 0.7 * len(outcomes)


def expected_rows(instance, schedule, now, started):
    """Each job's row of the raw observation, worked out from the finished schedule."""
    graph, ready = instance.graph, ready_times(instance, schedule.end)
    allowed = np.isfinite(instance.times_alone())
    for job in range(instance.num_jobs):
        request, done = graph.request[job], job in started and schedule.end[job] <= now
        due = np.isfinite(graph.deadline[request])
        yield {
            "latency": instance.forecast[job] * allowed[job],
            "demand": instance.demand[job] * allowed[job],
            "energy": instance.energy[job] * allowed[job],
            "allowed": allowed[job].astype(int),
            "job_status": 1 + (ready[job] <= now) + (job in started) + done,
            "job_core": schedule.core[job] if job in started else -1,
            "job_start": (schedule.start[job] - now) * (job in started),
            "job_end": (schedule.end[job] - now) * done,
            "arrival": graph.arrival[request] - now,
            "deadline": graph.deadline[request] - now if due else 0,
            "has_deadline": int(due),
            "weight": graph.weight[request],
        }


@pytest.mark.parametrize("seed", range(5))
def test_the_raw_observation_is_the_live_requests_and_the_cores(seed):
    instance = random_requests(seed, 14, 3)
    env = M3EOnlineEnv(instance=instance, observation="raw", **SPACES)
    schedule, moments, actions = recorded(env, instance, seed)
    graph, ready = instance.graph, ready_times(instance, schedule.end)
    seen = np.array([ready[list(request.jobs)].min() for request in instance.requests])
    best = (instance.forecast * np.isfinite(instance.times_alone())).max(axis=1).astype(np.float32)
    env.reset()
    started = set()
    for (now, raw, _), action in zip(moments, actions, strict=True):
        live = (seen <= now) & (schedule.request_end > now)
        count = live[graph.request].sum()
        jobs = [int(np.flatnonzero(best == row.max())[0]) for row in raw["latency"][:count]]
        assert sorted(jobs) == np.flatnonzero(live[graph.request]).tolist()
        assert (np.diff(seen[graph.request[jobs]]) >= 0).all()
        rows = list(expected_rows(instance, schedule, now, started))
        for key in rows[0]:
            assert raw[key][:count] == pytest.approx(np.array([rows[job][key] for job in jobs]), rel=1e-6), (
                key
            )
            assert (raw[key][count:] == -(key == "job_core")).all()
        numbers = list(dict.fromkeys(graph.request[jobs]))
        assert raw["job_request"][:count].tolist() == [numbers.index(each) for each in graph.request[jobs]]
        job_of = np.array([*jobs, -1])
        edges = job_of[raw["edges"][raw["edges"][:, 0] >= 0]]
        assert sorted(edges.tolist()) == [edge for edge in instance.edges.tolist() if set(edge) <= set(jobs)]
        assert job_of[raw["slot_jobs"]].tolist() == env.slot_jobs.tolist()
        running = {schedule.core[job]: job for job in started if schedule.end[job] > now}
        assert job_of[raw["core_job"]].tolist() == [running.get(core, -1) for core in range(3)]
        assert [raw[key].item() for key in ("now", "to_come", "bandwidth", "fair")] == pytest.approx(
            [now, int((seen > now).any()), instance.bytes_per_cycle, 1]
        )
        assert not raw["left_out"].any()
        env.step(action)
        started = set(np.flatnonzero(env._episodes.state.jobs["core"][0] >= 0).tolist())


def test_the_time_left_on_a_core_follows_the_forecast_and_the_stall():
    requests = [Request([0]), Request([1], arrival=8), Request([2], arrival=30)]
    instance = Instance.from_tables(
        [[20, 20]] * 3, [[2, 2]] * 3, 1, requests=requests, forecast=[[10, 10]] * 3, sharing="fair"
    )
    env = M3EOnlineEnv(instance=instance, observation="raw")
    env.reset()
    assert env.step(0)[0]["core_left"].tolist() == [10 - 8 / 2, 0]
    assert env.step(16)[0]["core_left"].tolist() == [10 / 20, 0]


def test_a_cramped_raw_observation_keeps_the_requests_on_offer_and_counts_the_rest():
    requests = [Request([2 * each, 2 * each + 1], deadline=100 - each) for each in range(4)]
    edges, latency = [(job, job + 1) for job in range(0, 8, 2)], np.arange(1, 9)[:, None] * 0.01
    instance = Instance.from_tables(latency, latency, 1, requests=requests, edges=edges)
    raw, _ = M3EOnlineEnv(instance=instance, observation="raw", window=1, max_jobs=5, max_edges=1).reset()
    assert raw["latency"][:, 0] == pytest.approx([0.01, 0.02, 0.07, 0.08, 0])
    assert (raw["slot_jobs"].tolist(), raw["left_out"].tolist()) == ([2], [4, 1])


def test_a_dense_graph_gets_room_for_all_its_edges():
    edges = [(earlier, later) for later in range(9) for earlier in range(later)]
    instance = Instance.from_tables(np.ones((9, 1)), np.ones((9, 1)), 1, edges=edges)
    raw, _ = M3EOnlineEnv(instance=instance, observation="raw").reset()
    assert raw["edges"].tolist() == instance.edges.tolist()
