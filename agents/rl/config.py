"""A training run's whole configuration: tuned defaults, then a file, then flags."""

import contextlib
import dataclasses
import json
import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from agents.online.smooth_costs import PATIENCE
from agents.rl.environments import View, environment_named
from m3e_env import InputError
from m3e_env.base.checks import MAX_SEED, positive_number, true_or_false, whole_number
from m3e_env.base.errors import errors_at, unknown_name
from m3e_env.envs.batch import choices_of
from m3e_env.envs.online.episodes import LATEST_VERSION
from m3e_env.files.documents import Fields, Format, only_additions
from m3e_env.files.storage import PathLike
from m3e_env.files.text import read_text
from m3e_env.files.toml import MAX_TOML_BYTES, read_toml
from m3e_env.platform_file import resolve_platform
from m3e_env.problem.objectives import GROUP_OBJECTIVES, objective_named
from m3e_env.workloads.zoo.catalogue import TASKS

CONFIG = "config.json"
# Each of these names where the jobs come from.
_SOURCE_KEYS = ("workload", "workloads", "scenario", "scenarios", "suite", "costs")
SCENARIO_KEYS = ("duration", "sharing", "jobs", "split")
CONDITION_KEYS = (
    *_SOURCE_KEYS,
    "platform",
    "bandwidth",
    "cost_model",
    "group_size",
    *SCENARIO_KEYS,
    "allow_missing_costs",
)
CODE_KEYS = ("network", "reward", "generator")

# Each algorithm's tuned departures from the defaults of `TrainingConfig`, which are PPO's on groups.
_ON_GROUPS: dict[str, dict[str, Any]] = {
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
_ONLINE: dict[str, dict[str, Any]] = {
    "ppo": _PPO_ONLINE,
    "maskable-ppo": _PPO_ONLINE,
    "a2c": _CRITIC_ONLINE | {"rollout_steps": 16, "learning_rate": 5e-3, "entropy": 0.01},
    "group": {
        "observation": "extended",
        "window": 32,
        "width": 30,
        "envs": 64,
        "learning_rate": 0.01,
        "gamma": 0.93,
        "entropy": 0.01,
        "steps": 20_000_000,
        "evaluations": 10,
    },
    "es": {"width": 22, "envs": 64, "learning_rate": 0.04, "steps": 50_000_000},
}
_ALL_ONLINE = {"window": 8, "order": None, "objective": "misses", "env_version": LATEST_VERSION}


def _from_version_2(fields: Fields) -> Fields:
    conditions = _checked_conditions(fields.get("conditions", [{}]))
    return fields | {"env_version": 0, "conditions": [_earlier_defaults(each) | each for each in conditions]}


def _earlier_defaults(condition: Fields) -> Fields:
    """Up to version 2 a job was a layer, and groups had `maestro` on any preset and `traffic` elsewhere."""
    if condition.keys() & {"scenario", "scenarios"}:
        return {"jobs": "layers"}
    if condition.keys() & {"cost_model", "suite", "costs"}:
        return {}
    models = {}
    for platform in map(str, choices_of("platform", condition.get("platform", "S2"))):
        models[platform] = "traffic"
        with contextlib.suppress(InputError):  # the run must open where its chip's file is absent
            models[platform] = "maestro" if resolve_platform(platform).is_preset else "traffic"
    first, *others = set(models.values())
    choices = choices_of("workloads", condition.get("workloads", [condition.get("workload", "mix")]))
    tasks_only = all(str(name) in TASKS for choice in choices for name in choices_of("workload", choice))
    if first == "maestro" and tasks_only and not others:
        return {}  # it is still the default
    return {"cost_model": models if others else first}


# A run's config.json keeps what it trained on. A settings file, like flags, gets today's defaults.
_FORMAT = Format("m3e-training-config", (only_additions, _from_version_2))
_SETTINGS_FORMAT = Format("m3e-training-config", (only_additions,))


@dataclass(frozen=True)
class TrainingConfig:
    """docs/training.md describes each setting."""

    algo: str = "ppo"
    conditions: tuple[dict[str, Any], ...] = ({},)  # each with `CONDITION_KEYS` and a `weight`
    objective: str = "makespan"
    window: int | None = 1
    order: str | None = "longest"
    steps: int = 2_000_000
    seed: int = 0
    device: str = "cpu"
    threads: int = 1
    init_from: str | None = None
    from_scratch: bool = False
    width: int = 32
    learning_rate: float = 3e-3
    envs: int = 128
    rollout_steps: int = 100
    batch_size: int = 800
    epochs: int = 2
    clip: float = 0.2
    entropy: float = 0.0
    gae_lambda: float = 0.97
    group_rollouts: int = 8
    evaluations: int = 20
    eval_instances: int = 32
    environment: str = "groups"
    env_version: int = 0
    observation: str = "features"
    max_jobs: int | None = None
    gamma: float = 1.0
    shaping: float | None = None
    sigma: float = 0.05
    linear_only: bool = False
    patience: float = PATIENCE
    variation: float = 0.0
    # Only the names of the user's code, since reading a configuration runs none.
    network: str | None = None
    reward: str | None = None
    generator: str | None = None
    network_options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _defaults_for(self.view.environment, self.algo)
        objective_named(self.objective)
        if true_or_false("from_scratch", self.from_scratch) and self.init_from is not None:
            raise InputError("from_scratch and init_from both say which weights to start from; keep one")
        if true_or_false("linear_only", self.linear_only) and self.algo != "es":
            raise InputError(f"linear_only is for es, not {self.algo}; remove it")
        whole_number("steps", self.steps, 0)
        whole_number("seed", self.seed, 0, MAX_SEED)
        whole_number("width", self.width, high=1024)
        whole_number("threads", self.threads, high=1024)
        whole_number("batch_size", self.batch_size, 2)
        for name in ("envs", "rollout_steps", "epochs", "evaluations", "eval_instances"):
            whole_number(name, getattr(self, name), high=2**20)
        whole_number("group_rollouts", self.group_rollouts, 2, 2**20)
        if self.algo in ("group", "es") and self.envs < self.group_rollouts:
            raise InputError(f"envs must be at least group_rollouts ({self.group_rollouts}), not {self.envs}")
        if self.algo == "es" and self.group_rollouts % 2:
            raise InputError(f"es plays in pairs, so group_rollouts must be even, not {self.group_rollouts}")
        above_zero = ("learning_rate", "clip", "sigma")
        for name in (*above_zero, "entropy", "gae_lambda", "gamma", "patience", "variation"):
            if positive_number(name, getattr(self, name), or_zero=name not in above_zero) > 1:
                raise InputError(f"{name} must be at most 1, not {getattr(self, name)}")
        if self.shaping is not None:
            positive_number("shaping", self.shaping, or_zero=True)
            if self.environment == "groups":
                raise InputError("shaping is for scenarios; on groups, give a reward function instead")
            if self.algo in ("es", "group"):
                raise InputError(f"{self.algo} learns from whole episodes, so it takes no shaping; remove it")
        for name in ("device", "init_from", *CODE_KEYS):
            if not isinstance(getattr(self, name), str if name == "device" else str | None):
                raise InputError(f"{name} must be a string")
        if not isinstance(self.network_options, dict) or not _is_json(self.network_options):
            raise InputError("network_options must be a table of numbers, text, and lists of them")
        object.__setattr__(self, "conditions", _checked_conditions(self.conditions))

    @property
    def view(self) -> View:
        return View(
            self.environment,
            self.window,
            self.order,
            self.observation,
            self.max_jobs,
            version=self.env_version,
        )

    @property
    def start(self) -> str:
        """Where the first weights come from. Only the built-in online network has a prior."""
        has_prior = self.environment == "online" and self.network is None and not self.from_scratch
        return "fine-tuned" if self.init_from is not None else "prior" if has_prior else "random"

    def save(self, path: PathLike) -> None:
        _FORMAT.write(path, dataclasses.asdict(self), indent=2)


def make_config(path: PathLike | None = None, **overrides: Any) -> TrainingConfig:
    """The algorithm's defaults, under a TOML file or a run's config.json, under `overrides`."""
    settings = gather_settings(path, **overrides)
    environment = settings.setdefault("environment", _implied_environment(settings))
    defaults = _defaults_for(environment, settings.get("algo", "ppo"), settings.get("objective"))
    return TrainingConfig(**defaults | settings)


def gather_settings(path: PathLike | None = None, **overrides: Any) -> dict[str, Any]:
    """What the user asked for, with no defaults. A key such as `platform` applies to every condition."""
    names = [each.name for each in dataclasses.fields(TrainingConfig)]
    stored = {} if path is None else _read(path, names)
    if stored:
        with errors_at(path):
            make_config(**stored)
    overrides = {key: _as_python(value) for key, value in overrides.items()}
    if overrides.get("generator"):
        stored = {key: value for key, value in stored.items() if key not in (*CONDITION_KEYS, "conditions")}
    if overrides.keys() & _SOURCE_KEYS:
        conditions = stored.pop("conditions", ())
        if len(conditions) == 1 and "suite" not in overrides:  # the new jobs keep its platform and the rest
            stored = conditions[0] | stored
        replaced = [*_SOURCE_KEYS, "weight", "generator"]
        replaced += () if overrides.keys() & {"scenario", "scenarios"} else SCENARIO_KEYS
        stored = {key: value for key, value in stored.items() if key not in replaced}
    settings = stored | overrides
    for key in settings:
        if key not in (*names, *CONDITION_KEYS):
            raise unknown_name("setting", key, [*names, *CONDITION_KEYS])
    shared = {key: settings.pop(key) for key in CONDITION_KEYS if key in settings}
    settings["conditions"] = [each | shared for each in _checked_conditions(settings.get("conditions", [{}]))]
    if settings.get("window") == "all":
        settings["window"] = None
    return settings


def _implied_environment(settings: dict[str, Any]) -> str:
    """A guess from the settings alone. A run looks at its instances instead."""
    online = (
        any(key.startswith("scenario") for condition in settings["conditions"] for key in condition)
        or settings.get("objective", "makespan") not in GROUP_OBJECTIVES
        or settings.get("algo") == "es"
        or settings.get("shaping") is not None
    )
    return "online" if online else "groups"


def _as_python(value: Any) -> Any:
    """NumPy's numbers and arrays, paths and tuples, as config.json gives them back."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_as_python(item) for item in value]
    if isinstance(value, dict):
        return {key: _as_python(item) for key, item in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _is_json(value: Any) -> bool:
    try:
        return bool(json.loads(json.dumps(value, allow_nan=False)) == value)
    except (TypeError, ValueError):
        return False


def _checked_conditions(conditions: Any) -> tuple[dict[str, Any], ...]:
    if not (
        isinstance(conditions, list | tuple) and conditions and all(isinstance(c, dict) for c in conditions)
    ):
        raise InputError("conditions must be one or more tables, each under [[conditions]]")
    for condition in conditions:
        for key, value in condition.items():
            if key not in (*CONDITION_KEYS, "weight"):
                raise unknown_name("condition", key, [*CONDITION_KEYS, "weight"])
            by_platform = key == "cost_model" and isinstance(value, dict)
            if not _is_plain(list(value.values()) if by_platform else value, depth=2):
                raise InputError(f"{key} must be a name, a path, a finite number, or a list of them")
        positive_number("weight", condition.get("weight", 1))
    return tuple(conditions)


def _is_plain(value: Any, depth: int) -> bool:
    """Whether config.json can record it."""
    if isinstance(value, list | tuple):
        return depth > 0 and all(_is_plain(item, depth - 1) for item in value)
    return isinstance(value, str) or (isinstance(value, int | float) and abs(value) < float("inf"))


def _read(path: PathLike, names: list[str]) -> dict[str, Any]:
    text = read_text(path, MAX_TOML_BYTES)
    if text.lstrip().startswith("{"):
        return _FORMAT.parse(path, text, [], names)
    settings = read_toml(path, _SETTINGS_FORMAT, text).values
    if "path" in settings:
        raise InputError(f"{path}: unknown setting 'path'; remove it")
    return settings


def _defaults_for(environment: str, algo: object, objective: str | None = None) -> dict[str, Any]:
    online = environment_named(environment).name == "online"
    table = _ONLINE if online else _ON_GROUPS
    if not isinstance(algo, str) or algo not in _ON_GROUPS | _ONLINE:
        raise unknown_name("algorithm", algo, _ON_GROUPS | _ONLINE)
    if algo not in table:
        raise InputError(f"the algorithm {algo} does not train on groups; choose from {', '.join(table)}")
    if not online:
        return table[algo]
    # The makespan and the energy belong to the whole episode: a discount would reward putting them off.
    return _ALL_ONLINE | table[algo] | ({"gamma": 1.0} if objective in GROUP_OBJECTIVES else {})
