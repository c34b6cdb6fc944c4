"""Which environment and first weights a run has, and several seeds as one command."""

import json

import gymnasium
import numpy as np
import pytest

from agents import make_solver
from agents.online.network import PRIOR
from agents.rl.policy.checkpoint import load_checkpoint
from agents.rl.training import train
from m3e_bench.cli import main
from m3e_env import InputError, M3EOnlineEnv, simulate

SHORT = {"scenario": "rush", "duration": 0.004, "envs": 8, "evaluations": 1, "eval_instances": 2}
VALID = M3EOnlineEnv.feature_names.index("valid")


@pytest.mark.parametrize("algo", ["ppo", "es"])
@pytest.mark.parametrize(("from_scratch", "start"), [(False, "prior"), (True, "random")])
def test_a_run_says_which_weights_it_started_from(algo, from_scratch, start, tmp_path):
    summary = train(tmp_path, algo=algo, from_scratch=from_scratch, steps=0, **SHORT)
    direct = load_checkpoint(tmp_path).weights["direct.weight"][0]
    assert (direct[VALID] == PRIOR["valid"]) == (np.count_nonzero(direct) == len(PRIOR)) == (start == "prior")
    assert summary["training"]["start"] == make_solver(tmp_path).training["start"] == start


def test_a_run_has_one_start(tmp_path):
    with pytest.raises(InputError, match="keep one"):
        train(tmp_path, from_scratch=True, init_from="online-policy", **SHORT)


@pytest.mark.parametrize(("settings", "version"), [({}, 1), ({"env_version": 0}, 0)])
def test_a_policy_keeps_the_waits_of_its_environment(settings, version, tmp_path):
    train(tmp_path / "run", steps=0, **SHORT, **settings)
    checkpoint = load_checkpoint(tmp_path / "run")
    checkpoint.weights["direct.weight"][0, VALID] = -100  # it always waits
    checkpoint.save(tmp_path / "waits.safetensors")
    env = gymnasium.make("m3e_env:M3EOnline-v1", duration=0.004).unwrapped
    env.reset(seed=0)
    holds = make_solver(tmp_path / "waits.safetensors").solve(env.instance).mapping
    first_start = simulate(env.instance, holds).start.min()
    assert (first_start == env.instance.graph.arrival.min()) == (version == 1)


def test_seeds_train_on_the_runner_and_end_with_intervals(tmp_path, capsys):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in SHORT.items()]

    def run(*more):
        with pytest.raises(SystemExit) as stopped:
            main(["train", *flags, "--steps=256", "--from-scratch", f"--out={tmp_path}", *more])
        return stopped.value.code

    assert [run("--seeds=1"), run("--seeds=1,1"), run("--seeds=0,1", "--seed=2"), run("--workers=2")] == [
        2
    ] * 4
    train(tmp_path / "seed-3", seed=3, steps=256, from_scratch=True, **SHORT | {"duration": "0.004"})
    before = load_checkpoint(tmp_path / "seed-3")
    assert run("--seeds=3,4", "--workers=1") == 0
    assert load_checkpoint(tmp_path / "seed-3").training == before.training  # it did not train again
    assert "first weights: random" in capsys.readouterr().out
    together = json.loads((tmp_path / "seeds.json").read_text())
    own = [json.loads((tmp_path / f"seed-{seed}/summary.json").read_text()) for seed in (3, 4)]
    one, other = (each["held_out"]["policy"]["misses"] for each in own)
    policy = together["held_out"]["policy"]
    assert one != other and policy["value"] == pytest.approx((one + other) / 2)
    assert policy["high"] - policy["value"] == pytest.approx(12.706 * abs(one - other) / 2, rel=1e-4)
    assert [point["steps"] for point in together["curve"]] == [0, 256]
    assert (tmp_path / "curves.png").stat().st_size
