"""Training on a GPU. These skip where torch finds none."""

import numpy as np
import pytest
import torch

from agents import make_solver
from agents.rl.policy.checkpoint import LATEST, load_checkpoint
from agents.rl.training import train
from m3e_env import Instance, read_scenario, simulate
from tests.rl.own_code import Flat

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device"),
    pytest.mark.usefixtures("no_pictures"),
]
SCENARIO = "ncf:rate=10kHz:arrivals=poisson:deadline=2x,dlrm:rate=4kHz:arrivals=poisson:deadline=3x"
SOURCES = {"groups": {"group_size": 10}, "online": {"scenario": SCENARIO, "duration": "1 ms"}}
RUNS = [
    *((source, algo) for source in SOURCES for algo in ("ppo", "a2c", "maskable-ppo")),
    ("groups", "group"),
    ("online", "es"),
]
SMALL = {
    "envs": 16,
    "rollout_steps": 16,
    "batch_size": 64,
    "steps": 4000,
    "evaluations": 2,
    "eval_instances": 2,
}


def instance_of(source):
    if source == "groups":
        return Instance.build("mix", "S2", group_size=10)
    return read_scenario(SCENARIO, duration="1 ms").instance("S2")


@pytest.mark.parametrize("own", [{}, {"network": Flat}], ids=["built-in", "own"])
@pytest.mark.parametrize(("source", "algo"), RUNS)
def test_a_run_repeats_resumes_and_moves_between_devices(source, algo, own, tmp_path):
    settings = SOURCES[source] | SMALL | own | {"algo": algo}
    train(tmp_path / "whole", device="cuda", **settings)
    for name, first, second in (("parts", "cuda", "cuda"), ("down", "cuda", "cpu"), ("up", "cpu", "cuda")):
        train(tmp_path / name, device=first, callback=lambda now: now.steps > 0, **settings)
        halfway = load_checkpoint(tmp_path / name / LATEST)
        train(tmp_path / name, device=second, resume=True, **own)
        finished = load_checkpoint(tmp_path / name / LATEST)
        assert finished.fingerprint != halfway.fingerprint
        assert all(np.isfinite(weights).all() for weights in finished.weights.values())
    whole, parts = (load_checkpoint(tmp_path / name / LATEST) for name in ("whole", "parts"))
    assert whole.fingerprint == parts.fingerprint

    instance = instance_of(source)
    result = make_solver(tmp_path / "whole", **own).solve(instance, samples=1)
    assert simulate(instance, result.mapping).makespan == result.makespan
