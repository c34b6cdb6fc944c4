import pickle

import gymnasium
import pytest

from m3e_bench.suites import load_suite, train_generator
from m3e_env import InputError, simulate
from m3e_env.workloads import HELD_OUT_MODELS

FIRST = 2**32


@pytest.mark.parametrize("suite", ["quick", "paper", "hard"])
def test_a_seed_names_one_instance_that_fits_and_holds_no_held_out_model(suite):
    generator = train_generator(suite)
    copy = pickle.loads(pickle.dumps(generator))
    drawn = [generator(seed) for seed in [*range(FIRST, FIRST + 40), 2**63 - 1]]
    assert copy(FIRST + 7).fingerprint == drawn[7].fingerprint
    assert len({instance.fingerprint for instance in drawn}) == len(drawn)
    assert max(instance.num_jobs for instance in drawn) == generator.max_jobs
    assert max(instance.num_cores for instance in drawn) == generator.max_cores
    assert not {tenant for instance in drawn for tenant in instance.tenants} & set(HELD_OUT_MODELS)


@pytest.mark.parametrize("seed", [0, 3_200_000, FIRST - 1])
def test_evaluation_seeds_are_refused(seed):
    with pytest.raises(InputError, match="kept for evaluation"):
        train_generator("hard")(seed)


def test_group_sizes_replace_the_suites_own():
    generator = train_generator("hard", group_size=[1, 7, 50])
    assert generator.max_jobs == 50
    assert {generator(FIRST + draw).num_jobs for draw in range(40)} == {1, 7, 50}
    assert train_generator("paper", 12)(FIRST).num_jobs == 12


@pytest.mark.parametrize(("suite", "size"), [("hrd", None), ("hard", 0), ("hard", []), ("hard", "100")])
def test_bad_arguments_are_refused(suite, size):
    with pytest.raises(InputError):
        train_generator(suite, size)


def test_the_environment_trains_on_a_generator_and_plays_a_frozen_instance():
    env = gymnasium.make("m3e_env:M3E-v0", generator=train_generator("quick"))
    assert env.reset()[1]["instance_seed"] >= FIRST
    case = load_suite("quick", "validation").cases[-1]
    env.reset(options={"instance": case.instance})
    for job in range(case.instance.num_jobs):
        *_, terminated, _, info = env.step(job % case.instance.num_cores)
    assert terminated
    assert info["makespan"] == pytest.approx(simulate(case.instance, info["mapping"]).makespan)
