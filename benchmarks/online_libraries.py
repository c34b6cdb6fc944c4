"""Stable-Baselines3's own MLPs on M3EOnline-v1, from random weights.

python benchmarks/online_libraries.py                                    # on the default scenario
python benchmarks/online_libraries.py --algos ppo --suite realtime-v2    # on its generator, and its splits
"""

import argparse
import time

import gymnasium
import numpy as np
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_util import make_vec_env

from agents import make_solver
from m3e_bench.suites import load_suite, train_generator
from m3e_env import simulate
from m3e_env.analysis import answers

ID, FIRST_UNSEEN, STREAMS = "m3e_env:M3EOnline-v1", 10_000, 200  # training resets with seeds below 100
SHARED = {"learning_rate": 1e-3, "gamma": 0.97, "device": "cpu"}
OF_PPO = {"n_steps": 128, "batch_size": 512, "n_epochs": 4}
ALGORITHMS = {
    "ppo": (PPO, OF_PPO),
    "maskable-ppo": (MaskablePPO, OF_PPO),
    "a2c": (A2C, {}),
    "dqn": (DQN, {"batch_size": 512, "buffer_size": 100_000}),
}


def report(name, values):
    print(f"{name:<34}{np.mean(values):7.1%} ± {1.96 * np.std(values) / len(values) ** 0.5:.1%}", flush=True)


def misses(choose):
    """Of each unseen stream, under `choose(observations, masks)`."""
    envs, values = gymnasium.make_vec(ID, STREAMS), np.full(STREAMS, np.nan)
    observations, _ = envs.reset(seed=FIRST_UNSEEN)
    while np.isnan(values).any():
        observations, _, ended, _, info = envs.step(choose(observations, envs.action_masks()))
        values = np.where(ended & np.isnan(values), info.get("value", 0.0), values)
    return values


def baselines():
    envs, rng = gymnasium.make_vec(ID, STREAMS), np.random.default_rng(0)
    envs.reset(seed=FIRST_UNSEEN)
    report("any action", misses(lambda _, masks: rng.random(masks.shape).argmax(1)))
    report("any legal action", misses(lambda _, masks: (rng.random(masks.shape) * masks).argmax(1)))
    report("the first legal action", misses(lambda _, masks: masks.argmax(1)))
    for name in ("edf", "tuned-rule", "online-policy"):
        report(name, [make_solver(name).solve(instance).value for instance in envs.instances])


class TrainingStreams:
    """A suite's train generator, for a library whose first seeds are small."""

    def __init__(self, suite):
        self._generator = train_generator(suite)
        self.max_jobs, self.max_cores = self._generator.max_jobs, self._generator.max_cores

    def __call__(self, seed):
        return self._generator(2**32 + seed)


def on_split(choose, suite, split):
    """The means of the share missed, the tardiness, the tail and the milliseconds."""
    env, found = gymnasium.make(ID, generator=TrainingStreams(suite)).unwrapped, []
    for case in load_suite(suite, split).cases:
        began = time.perf_counter()
        (observation, info), ended = env.reset(options={"instance": case.instance}), False
        while not ended:
            observation, _, ended, _, info = env.step(int(choose(observation, env.action_masks())))
        seconds, its = time.perf_counter() - began, answers(simulate(case.instance, info["mapping"]))
        found.append((its.misses, its.tardiness, its.p99_slowdown, 1e3 * seconds))
    return "{:.2%} missed, tardiness {:.3f}, tail {:.1f}, {:.0f} ms a stream".format(*np.mean(found, axis=0))


def trained(name, seed, steps, suite):
    (algorithm, settings), began = ALGORITHMS[name], time.process_time()
    envs = make_vec_env(ID, 64, env_kwargs={"generator": TrainingStreams(suite)} if suite else None)
    model = algorithm("MlpPolicy", envs, seed=seed, **SHARED, **settings).learn(steps)

    def choose(observations, masks):
        extra = {"action_masks": masks} if algorithm is MaskablePPO else {}
        return model.predict(observations, deterministic=True, **extra)[0]

    label = f"{name}, seed {seed}, {time.process_time() - began:.0f} s of CPU"
    for split in ("test", "held-out") if suite else ():
        print(f"{label}, {split}: {on_split(choose, suite, split)}", flush=True)
    if not suite:
        report(label, misses(choose))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--algos", default=",".join(ALGORITHMS))
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--suite", help="in place of the default scenario")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if not arguments.suite:
        baselines()
    for name in arguments.algos.split(","):
        for seed in arguments.seeds.split(","):
            trained(name, int(seed), arguments.steps, arguments.suite)


if __name__ == "__main__":
    main()
