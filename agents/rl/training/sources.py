"""From a configuration's conditions to the generator that training draws from."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from m3e_env import InputError, Instance
from m3e_env.costs.measured import read_costs
from m3e_env.envs.groups.conditions import Conditions
from m3e_env.generation.groups import InstanceGenerator

SuiteLookup = Callable[..., InstanceGenerator]  # (suite's name, group_size=...) -> its train generator


class _Mixture:
    def __init__(self, generators: Sequence[InstanceGenerator], weights: Sequence[float]) -> None:
        self._generators, self._shares = generators, np.array(weights) / sum(weights)
        self.max_jobs = max(generator.max_jobs for generator in generators)
        self.max_cores = max(generator.max_cores for generator in generators)

    def __call__(self, seed: int) -> Instance:
        # Salted, so that the choice is unrelated to what a generator draws from the same seed.
        choice = np.random.default_rng([seed, 0x4D4958]).choice(len(self._shares), p=self._shares)
        return self._generators[choice](seed)


class _Fixed:
    def __init__(self, instance: Instance) -> None:
        self._instance, self.max_jobs, self.max_cores = instance, instance.num_jobs, instance.num_cores

    def __call__(self, seed: int) -> Instance:
        return self._instance


def make_generator(conditions: Sequence[dict[str, Any]], suites: SuiteLookup | None) -> InstanceGenerator:
    generators = [_generator_of(dict(condition), suites) for condition in conditions]
    if len(generators) == 1:
        return generators[0]
    return _Mixture(generators, [condition.get("weight", 1) for condition in conditions])


def _generator_of(condition: dict[str, Any], suites: SuiteLookup | None) -> InstanceGenerator:
    condition.pop("weight", None)
    if "suite" in condition:
        _only(condition, "suite", "group_size")
        if suites is None:
            raise InputError("to train on a suite from Python, pass suites=m3e_bench.suites.train_generator")
        return suites(condition.pop("suite"), **condition)
    platform = condition.pop("platform", "S2")
    if "costs" in condition:
        _only(condition, "costs", "bandwidth")
        return _Fixed(read_costs(str(condition.pop("costs")), platform, **condition))
    if "workloads" in condition and "workload" in condition:
        raise InputError("give workload (models that run together) or workloads (choices), not both")
    workloads = condition.pop("workloads") if "workloads" in condition else [condition.pop("workload", "mix")]
    return Conditions(workloads, platform, **condition)


def _only(condition: dict[str, Any], source: str, *allowed: str) -> None:
    if extra := sorted(condition.keys() - {source, *allowed}):
        raise InputError(f"{extra[0]} has no effect beside {source}; remove one of them")
