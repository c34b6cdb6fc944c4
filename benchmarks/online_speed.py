"""M3EOnline-v0 on one core, as ratios within one run: python benchmarks/online_speed.py"""

import copy
import itertools
import os
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.speed import microseconds, single_steps
from m3e_env import Scenario, Tenant

ONLINE = "m3e_env:M3EOnline-v0"
CHIP = {"platform": "S2", "bandwidth": 16}
TURNS, SINGLE_TURN, BATCHED_TURN = 40, 5000, 250  # the last two in calls of `step`


def one_by_one(env, episodes):
    """Plays these episodes' actions again and again, with their resets, and yields after each turn."""
    steps = 0
    for seed, actions in itertools.cycle(enumerate(episodes)):
        env.reset(seed=seed)
        for first in range(0, len(actions), SINGLE_TURN):
            for action in (turn := actions[first : first + SINGLE_TURN]):
                env.step(action)
            steps += len(turn)
            if steps >= SINGLE_TURN:
                yield steps
                steps = 0


def episode(env, legal, seed=0):
    """Uniformly random actions: `legal` pairs, or any."""
    rng, actions = np.random.default_rng(seed), []
    env.reset(seed=seed)
    while True:
        choices = np.flatnonzero(env.unwrapped.action_masks()[:-1]) if legal else env.action_space.n
        actions.append(int(rng.choice(choices)))
        if any(env.step(actions[-1])[2:4]):
            return actions


def single(env, legal, episodes=5):
    return one_by_one(env, [episode(env, legal, seed) for seed in range(episodes)])


def batched(scenario, legal, num_envs=256):
    """A reset of all, and then several episodes' steps with the resets that they lead to.

    Most actions are masked and wait, so without the mask the slots fill up and the cores stay idle. That
    is the most pairs to describe.
    """
    envs = gymnasium.make_vec(ONLINE, num_envs, autoreset_mode="SameStep", scenario=scenario, **CHIP)
    rng, recorded = np.random.default_rng(0), []
    envs.reset(seed=0)
    for _ in range(TURNS * BATCHED_TURN):
        masks = envs.action_masks()
        masks[:, -1] = 0
        recorded.append(np.argmax(rng.random(masks.shape) * (masks if legal else 1), axis=1))
        envs.step(recorded[-1])

    def play():
        envs.reset(seed=0)
        for first in range(0, len(recorded), BATCHED_TURN):
            for actions in recorded[first : first + BATCHED_TURN]:
                envs.step(actions)
            yield BATCHED_TURN * num_envs

    return play()


def compare(players):
    """The players take turns with CartPole, so that a machine whose speed drifts slows them all alike."""
    players = {"CartPole": single(gymnasium.make("CartPole-v1"), legal=False, episodes=1000), **players}
    seconds, steps = dict.fromkeys(players, 0.0), dict.fromkeys(players, 0)
    for _, (name, player) in itertools.product(range(TURNS), players.items()):
        started = time.perf_counter()
        steps[name] += next(player)
        seconds[name] += time.perf_counter() - started
    cart_pole, *others = (1e6 * seconds[name] / steps[name] for name in players)
    for name, taken in zip(list(players)[1:], others, strict=True):
        print(f"{name:<46}{taken:>10.3f} µs{cart_pole / taken:>9.2f}× of {cart_pole:.1f} µs", flush=True)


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


def lengths():
    """Episodes of two lengths at the same load, and one that is overloaded."""
    players, raw = {}, {"observation": "raw", "max_jobs": 128}
    for jobs, rate, arguments in (
        *((jobs, 800, arguments) for arguments in ({}, raw) for jobs in (1000, 100_000)),
        (20_000, 20_000, {}),
    ):
        instance = stream(jobs, rate)
        env = gymnasium.make(ONLINE, instance=instance, **arguments)
        actions = episode(env, legal=True)
        kind, live = "raw" if arguments else "single", backlog(instance, actions)
        players[f"{kind}, {jobs:,} jobs, {live:.1f} live requests"] = one_by_one(env, [actions])
    return players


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
    for scenario, legal in itertools.product(("glasses", "serving"), (True, False)):
        env, actions = (
            gymnasium.make(ONLINE, scenario=scenario, **CHIP),
            "legal pairs" if legal else "any actions",
        )
        compare({f"{scenario}, single, {actions}": single(env, legal)})
        compare({f"{scenario}, 256 batched, {actions}": batched(scenario, legal)})
    compare(lengths())
    snapshots("m3e_env:M3E-v0")
    snapshots(ONLINE, **CHIP)


if __name__ == "__main__":
    main()
