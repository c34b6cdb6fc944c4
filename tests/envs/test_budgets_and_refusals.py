import copy
import pickle
import tracemalloc

import numpy as np
import pytest

from m3e_env import (
    CountedEnv,
    InputError,
    Instance,
    M3EEnv,
    M3EVectorEnv,
    Mapping,
    SampleCounter,
    simulate,
    simulate_batch,
)
from m3e_env.search.counter import BudgetExhausted
from tests.reference import random_instance

INSTANCE = random_instance(0, jobs=2, cores=3)


def test_copies_of_a_counted_environment_spend_the_same_budget():
    counter = SampleCounter(INSTANCE, samples=10)
    env = CountedEnv(counter)
    env.reset()
    env.step(0)
    makespans = [copy.deepcopy(env).step(core)[4]["makespan"] for core in range(3)]
    assert counter.samples == 3
    assert counter.best_value == pytest.approx(min(makespans))
    with pytest.raises(InputError, match="cannot be pickled"):
        pickle.dumps(env)
    env.close()
    env.close()
    assert counter.samples == 4


def test_every_branch_from_a_snapshot_costs_a_sample():
    counter = SampleCounter(INSTANCE, samples=4)
    env = CountedEnv(counter, plain_info=True)
    env.reset()
    root = env.snapshot()
    env.restore(root)
    assert counter.samples == 0  # nothing was learned
    for branch in range(3):
        env.step(branch)  # a look one step ahead
        env.restore(root)
        assert counter.samples == branch + 1
    env.step(0)
    assert env.step(1)[4]["value"] == pytest.approx(counter.best_value)
    with pytest.raises(BudgetExhausted):
        env.restore(root)
    assert counter.samples == 4


def test_a_counted_environment_plays_no_other_instance():
    other = M3EEnv(instance=random_instance(1, jobs=2, cores=3))
    other.reset()
    env = CountedEnv(SampleCounter(INSTANCE))
    for start in (
        lambda: env.restore(other.snapshot()),
        lambda: env.reset(options={"instance": other.instance}),
    ):
        with pytest.raises(InputError, match="its counter's instance"):
            start()


def test_ever_larger_instances_do_not_pile_up_in_memory():
    env = M3EEnv(instance=INSTANCE)
    env.reset()
    tracemalloc.start()
    try:
        for jobs in range(1000, 1200):
            env.reset(options={"instance": Instance.from_tables(np.ones((jobs, 3)), np.ones((jobs, 3)), 1)})
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 2**22  # keeping every instance's rows would take 30 MB


def step_with(actions):
    envs = M3EVectorEnv(2, instance=INSTANCE)
    envs.reset()
    envs.step(actions)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SampleCounter(INSTANCE, samples=0), "samples must be"),
        (lambda: SampleCounter(INSTANCE, seconds=float("nan")), "seconds must be"),
        (lambda: simulate("mix", Mapping([[0]])), "expected an Instance"),
        (lambda: simulate_batch("mix", [[0]], [[0]]), "expected an Instance"),
        (lambda: Instance.from_tables([[1]], [[1]], 1, tennants=["a"]), "Did you mean 'tenants'"),
        (lambda: Mapping.from_genome([0, 0], [np.nan, 1], 1), "finite"),
        (lambda: Mapping.from_genome([0, 0], [None, 1], 1), "finite"),
        (lambda: Mapping.from_genome([[0], 0], [0, 1], 1), "flat"),
        (lambda: M3EEnv(count=4), "unknown argument 'count'"),
        (lambda: M3EEnv().reset(options=INSTANCE), "options is a dict"),
        (lambda: M3EVectorEnv(2).reset(options=INSTANCE), "options is a dict"),
        (lambda: M3EVectorEnv(2).reset(seed=np.array(3)), "seed must be"),
        (lambda: step_with([[1], 2]), "flat list of 2"),
    ],
)
def test_a_mistaken_call_names_its_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_an_array_with_no_axis_is_one_choice():
    env = M3EEnv(workload="mix", group_size=4, bandwidth=np.array(64.0))
    env.reset(seed=0)
    assert env.instance.bandwidth == 64
