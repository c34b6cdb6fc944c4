"""Speed on one core, as ratios within one run: python benchmarks/speed.py"""

import os
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from agents import make_solver
from m3e_env import Instance, Mapping, simulate_batch
from m3e_env.base.checks import usable_cpus
from tests.reference import event_loop

# At 1 GB/s most mappings stall, so the scoring rule does all of its work.
SETTING = {"workload": "mix", "platform": "S2", "bandwidth": 1}
REPEATS = 7


def microseconds(work, units, repeats=REPEATS):
    """The median time of `work` for each of its `units`, after one untimed call."""
    work()
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return 1e6 * float(np.median(times)) / units


def single_steps(env, steps=20_000):
    actions = np.random.default_rng(0).integers(env.action_space.n, size=steps).tolist()

    def work():
        env.reset(seed=0)
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return microseconds(work, steps)


def batched_steps(num_envs, steps, **arguments):
    envs = gymnasium.make_vec("m3e_env:M3E-v0", num_envs, autoreset_mode="SameStep", **SETTING, **arguments)
    actions = np.random.default_rng(0).integers(envs.single_action_space.n, size=(steps, num_envs))
    envs.reset(seed=0)

    def work():
        for row in actions:
            envs.step(row)

    return microseconds(work, actions.size)


def show(name, time_taken, baseline):
    print(f"{name:<46}{time_taken:>10.3f} µs{baseline / time_taken:>9.2f}×", flush=True)


def scoring(instance, cores, priorities):
    tables = instance.latency.tolist(), instance.demand.tolist(), instance.bytes_per_cycle
    queues = [Mapping.from_genome(cores[row], priorities[row], 4).queues for row in range(300)]
    loop = microseconds(lambda: [event_loop(*tables, one) for one in queues], len(queues))
    batch = microseconds(lambda: simulate_batch(instance, cores, priorities), len(cores))
    magma, policy = make_solver("magma"), make_solver("policy")
    search = microseconds(lambda: magma.solve(instance, samples=10_000), 1)
    show("event loop on Python lists, a mapping", loop, loop)
    show("simulate_batch, a mapping", batch, loop)
    show("MAGMA, a sample", search / 10_000, loop)
    show("MAGMA, a search of 10,000 samples", search, search)
    show("policy, a greedy pass", microseconds(lambda: policy.solve(instance, samples=1), 1), search)


def stepping():
    cart_pole = single_steps(gymnasium.make("CartPole-v1"))
    show("CartPole-v1, a step", cart_pole, cart_pole)
    for window, steps in ((1, 1000), (8, 300), (None, 100)):
        env = gymnasium.make("m3e_env:M3E-v0", window=window, **SETTING)
        show(f"single, window={window}", single_steps(env, 20 * steps), cart_pole)
        show(f"256 batched, window={window}", batched_steps(256, steps, window=window), cart_pole)


def threads(instance, cores, priorities, count):
    one = microseconds(lambda: simulate_batch(instance, cores, priorities, threads=1), len(cores))
    many = microseconds(lambda: simulate_batch(instance, cores, priorities, threads=count), len(cores))
    show(f"simulate_batch, {count} threads against 1", many, one)
    for num_envs, window in ((256, 1), (4096, 1), (256, 8)):
        one, many = (batched_steps(num_envs, 200, window=window, threads=n) for n in (1, count))
        show(f"{num_envs} batched, window={window}, {count} threads against 1", many, one)


def main():
    instance = Instance.build(**SETTING)
    rng = np.random.default_rng(0)
    genomes = rng.integers(4, size=(50_000, 100)), rng.random((50_000, 100))
    can_pin = hasattr(os, "sched_setaffinity")
    cpus = os.sched_getaffinity(0) if can_pin else set()
    if can_pin:
        os.sched_setaffinity(0, {min(cpus)})
    scoring(instance, *genomes)
    stepping()
    if can_pin:
        os.sched_setaffinity(0, cpus)
    threads(instance, *genomes, usable_cpus())


if __name__ == "__main__":
    main()
