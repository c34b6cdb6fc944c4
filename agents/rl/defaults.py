"""Each algorithm's tuned departures from the defaults of `TrainingConfig`, which are PPO's on groups."""

from typing import Any

from agents.rl.environments import environment_named
from m3e_env import InputError
from m3e_env.base.errors import unknown_name
from m3e_env.problem.objectives import GROUP_OBJECTIVES

GROUPS: dict[str, dict[str, Any]] = {
    "ppo": {},
    "maskable-ppo": {},
    "a2c": {"envs": 64, "rollout_steps": 25, "learning_rate": 5e-3, "entropy": 0.01, "gae_lambda": 1.0},
    "group": {
        "learning_rate": 4e-3,
        "entropy": 0.003,
        "batch_size": 640,
        "window": 8,
        "order": "ends",
        "envs": 256,
        "rollout_steps": 40,
        "epochs": 1,
        "steps": 10_000_000,
    },
}

_CRITIC_ONLINE = {
    "steps": 1_000_000,
    "window": 4,  # an observation of 8 takes twice as long to store and to read
    "learning_rate": 0.015,
    "gamma": 0.99,
    "gae_lambda": 0.95,
    "shaping": 1.0,
    "evaluations": 10,
}
_PPO_ONLINE = _CRITIC_ONLINE | {"rollout_steps": 32, "batch_size": 1024, "epochs": 1}
ONLINE: dict[str, dict[str, Any]] = {
    "ppo": _PPO_ONLINE,
    "maskable-ppo": _PPO_ONLINE,
    "a2c": _CRITIC_ONLINE | {"rollout_steps": 16, "learning_rate": 5e-3, "entropy": 0.01},
    "es": {"width": 22, "envs": 64, "learning_rate": 0.04, "steps": 50_000_000},
}
_ALL_ONLINE = {"window": 8, "order": None, "objective": "misses"}


def defaults_for(environment: str, algo: object, objective: str | None = None) -> dict[str, Any]:
    online = environment_named(environment).name == "online"
    table = ONLINE if online else GROUPS
    if not isinstance(algo, str) or algo not in GROUPS | ONLINE:
        raise unknown_name("algorithm", algo, GROUPS | ONLINE)
    if algo not in table:
        problem = "scenarios" if online else "groups"
        raise InputError(f"the algorithm {algo} does not train on {problem}; choose from {', '.join(table)}")
    if not online:
        return table[algo]
    # The makespan and the energy belong to the whole episode: a discount would reward putting them off.
    return _ALL_ONLINE | table[algo] | ({"gamma": 1.0} if objective in GROUP_OBJECTIVES else {})
