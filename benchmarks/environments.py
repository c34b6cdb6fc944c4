"""Both environments' steps, as ratios within one run: python benchmarks/environments.py"""

import copy
import itertools
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.speed import SETTING, microseconds, on_one_core
from m3e_env import Scenario, Tenant
from m3e_env.base.checks import usable_cpus

GROUPS, ONLINE = "m3e_env:M3E-v0", "m3e_env:M3EOnline-v0"
LATEST = "m3e_env:M3EOnline-v1"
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


def batched(name, legal, num_envs=256, turn=BATCHED_TURN, **arguments):
    """A reset of all, and then several episodes' steps with the resets that they lead to.

    Online, most actions are masked and wait, so without the mask the slots fill up and the cores stay idle.
    That is the most pairs to describe.
    """
    envs = gymnasium.make_vec(name, num_envs, autoreset_mode="SameStep", **arguments)
    rng, recorded = np.random.default_rng(0), []
    envs.reset(seed=0)
    for _ in range(TURNS * turn):
        masks = envs.action_masks()
        chances = rng.random(masks.shape)
        recorded.append(np.argmax((chances * masks)[:, :-1] if legal else chances, axis=1))
        envs.step(recorded[-1])

    def play():
        envs.reset(seed=0)
        for first in range(0, len(recorded), turn):
            for actions in recorded[first : first + turn]:
                envs.step(actions)
            yield turn * num_envs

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
    return Scenario([tenant], duration=jobs / 26 / rate).instance(**CHIP, jobs="layers")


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
    player = single(env, legal=False)
    started = time.perf_counter()
    steps = next(player)
    step = 1e6 * (time.perf_counter() - started) / steps
    env.reset(seed=0)
    saved, label = env.snapshot(), f"{name[8:]}, {env.instance.num_jobs:,} jobs"
    for call, work in (
        ("snapshot", env.snapshot),
        ("restore", lambda: env.restore(saved)),
        ("deepcopy", lambda: copy.deepcopy(env)),
    ):
        taken = microseconds(lambda work=work: [work() for _ in range(20)], 20)
        print(f"{f'{label}: {call}':<46}{taken:>10.3f} µs{taken / step:>9.1f} steps", flush=True)


def groups(window, turn, num_envs=256, threads=1):
    return batched(GROUPS, False, num_envs, turn, window=window, threads=threads, **SETTING)


def main():
    with on_one_core():
        for window, turn in ((1, 200), (8, 50), (None, 10)):
            env = gymnasium.make(GROUPS, window=window, **SETTING)
            compare({f"groups, single, window={window}": single(env, legal=False, episodes=100)})
            compare({f"groups, 256 batched, window={window}": groups(window, turn)})
        for scenario, legal in itertools.product(("glasses", "serving"), (True, False)):
            setting, actions = {"scenario": scenario, **CHIP}, "legal pairs" if legal else "any actions"
            compare({f"{scenario}, single, {actions}": single(gymnasium.make(ONLINE, **setting), legal)})
            compare({f"{scenario}, 256 batched, {actions}": batched(ONLINE, legal, **setting)})
        for legal, actions in ((True, "legal pairs"), (False, "any actions")):
            compare({f"v1, single, {actions}": single(gymnasium.make(LATEST), legal)})
            compare({f"v1, 256 batched, {actions}": batched(LATEST, legal)})
        extended = gymnasium.make(LATEST, observation="extended")
        compare({"v1, single, any actions, extended": single(extended, legal=False)})
        compare(lengths())
        snapshots(GROUPS)
        snapshots(ONLINE, **CHIP)
    for num_envs, window in ((256, 1), (4096, 1), (256, 8)):
        label = f"groups, {num_envs} batched, window={window}"
        compare({f"{label}, threads={n}": groups(window, 25, num_envs, n) for n in (1, usable_cpus())})


if __name__ == "__main__":
    main()
