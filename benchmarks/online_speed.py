"""M3EOnline-v0 on one core, as ratios within one run: python benchmarks/online_speed.py"""

import copy
import os
import sys
from pathlib import Path

import gymnasium
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.speed import microseconds, show, single_steps
from m3e_env import Scenario, Tenant

ONLINE = "m3e_env:M3EOnline-v0"
CHIP = {"platform": "S2", "bandwidth": 16}


def legal_actions(env, seed=0):
    """One episode's uniformly random legal pairs."""
    rng, actions = np.random.default_rng(0), []
    env.reset(seed=seed)
    while True:
        actions.append(int(rng.choice(np.flatnonzero(env.unwrapped.action_masks()[:-1]))))
        if env.step(actions[-1])[2]:
            return actions


def single_episodes(env, episodes):
    """Whole episodes of legal pairs, with the resets that draw them."""
    recorded = [legal_actions(env, seed) for seed in range(episodes)]

    def work():
        for seed, actions in enumerate(recorded):
            env.reset(seed=seed)
            for action in actions:
                env.step(action)

    return microseconds(work, sum(map(len, recorded)))


def batched_steps(scenario, legal, steps=2500, num_envs=256):
    """A reset of all, and then about an episode's steps: random `legal` pairs, or any actions.

    Most actions are masked and wait, so without the mask the slots fill up and the cores stay idle. That
    is the most pairs to describe.
    """
    envs = gymnasium.make_vec(ONLINE, num_envs, autoreset_mode="SameStep", scenario=scenario, **CHIP)
    rng, recorded = np.random.default_rng(0), []
    envs.reset(seed=0)
    for _ in range(steps):
        masks = envs.action_masks()
        masks[:, -1] = 0
        recorded.append(np.argmax(rng.random(masks.shape) * (masks if legal else 1), axis=1))
        envs.step(recorded[-1])

    def work():
        envs.reset(seed=0)
        for actions in recorded:
            envs.step(actions)

    return microseconds(work, steps * num_envs, repeats=3)


def stream(jobs, rate):
    """About that many jobs of SqueezeNet, in Poisson requests at `rate` hertz."""
    tenant = Tenant("camera", "squeezenet", rate=rate, arrivals="poisson", deadline="3x")
    return Scenario([tenant], duration=jobs / 26 / rate).instance(**CHIP)


def backlog(instance, actions):
    """The mean number of requests that are seen and unfinished, over those steps."""
    env = gymnasium.make(ONLINE, instance=instance).unwrapped
    env.reset()
    live = []
    for action in actions:
        env.step(action)
        live.append(env._episodes.state.episodes["live"][0])
    return np.mean(live)


def lengths(cart_pole):
    for name, jobs, rate in (("1,000", 1000, 800), ("100,000", 100_000, 800), ("20,000", 20_000, 20_000)):
        instance = stream(jobs, rate)
        env = gymnasium.make(ONLINE, instance=instance)
        waiting = backlog(instance, legal_actions(env))
        show(f"single, {name} jobs, {waiting:.1f} live requests", single_episodes(env, 1), cart_pole)


def snapshots(name, **arguments):
    env = gymnasium.make(name, window=8, **arguments).unwrapped
    step = single_steps(env, 2000)
    env.reset(seed=0)
    saved, label = env.snapshot(), f"{name[8:]}, {env.instance.num_jobs:,} jobs"
    for call, work in (
        ("snapshot", env.snapshot),
        ("restore", lambda: env.restore(saved)),
        ("deepcopy", lambda: copy.deepcopy(env)),
    ):
        taken = microseconds(lambda work=work: [work() for _ in range(20)], 20)
        print(f"{f'{label}: {call}':<46}{taken:>10.3f} µs{taken / step:>9.1f} steps", flush=True)


def main():
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    cart_pole = single_steps(gymnasium.make("CartPole-v1"))
    show("CartPole-v1, a step", cart_pole, cart_pole)
    for scenario in ("glasses", "serving"):
        env = gymnasium.make(ONLINE, scenario=scenario, **CHIP)
        show(f"{scenario}, single, legal pairs", single_episodes(env, 5), cart_pole)
        show(f"{scenario}, single, any actions", single_steps(env), cart_pole)
        show(f"{scenario}, 256 batched, legal pairs", batched_steps(scenario, True), cart_pole)
        show(f"{scenario}, 256 batched, any actions", batched_steps(scenario, False), cart_pole)
    raw = gymnasium.make(ONLINE, observation="raw", max_jobs=512, **CHIP)
    show("glasses, single, raw with 512 rows", single_episodes(raw, 1), cart_pole)
    lengths(cart_pole)
    snapshots("m3e_env:M3E-v0")
    snapshots(ONLINE, **CHIP)


if __name__ == "__main__":
    main()
