"""A training run's whole configuration: tuned defaults, then a file, then flags."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from m3e_env import InputError
from m3e_env.base.checks import MAX_SEED, positive_number, whole_number
from m3e_env.base.errors import errors_at, unknown_name
from m3e_env.envs.groups.layout import Layout
from m3e_env.files.documents import Format
from m3e_env.files.storage import PathLike
from m3e_env.files.text import read_text
from m3e_env.files.toml import MAX_TOML_BYTES, read_toml
from m3e_env.problem.objectives import objective_named

_FORMAT = Format("m3e-training-config")
CONDITION_KEYS = (
    "workload",
    "workloads",
    "platform",
    "bandwidth",
    "cost_model",
    "group_size",
    "suite",
    "costs",
)
_SOURCE_KEYS = ("workload", "workloads", "suite", "costs")  # each names where the jobs come from

# Each algorithm's departures from the defaults of `TrainingConfig`, which are PPO's.
ALGORITHMS: dict[str, dict[str, Any]] = {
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


@dataclass(frozen=True)
class TrainingConfig:
    """docs/training.md describes each setting."""

    algo: str = "ppo"
    conditions: tuple[dict[str, Any], ...] = ({},)  # each with `CONDITION_KEYS` and a `weight`
    objective: str = "makespan"
    window: int | None = 1
    order: str = "longest"
    steps: int = 2_000_000
    seed: int = 0
    device: str = "cpu"
    threads: int = 1
    init_from: str | None = None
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

    def __post_init__(self) -> None:
        _check_algorithm(self.algo)
        objective_named(self.objective)
        Layout(self.window, self.order, 1, 1)
        whole_number("steps", self.steps, 0)
        whole_number("seed", self.seed, 0, MAX_SEED)
        whole_number("width", self.width, high=1024)
        whole_number("threads", self.threads, high=1024)
        whole_number("batch_size", self.batch_size, 2)
        for name in ("envs", "rollout_steps", "epochs", "evaluations", "eval_instances"):
            whole_number(name, getattr(self, name), high=2**20)
        whole_number("group_rollouts", self.group_rollouts, 2, 2**20)
        if self.algo == "group" and self.envs < self.group_rollouts:
            raise InputError(f"envs must be at least group_rollouts ({self.group_rollouts}), not {self.envs}")
        for name in ("learning_rate", "clip", "entropy", "gae_lambda"):
            if positive_number(name, getattr(self, name), or_zero=name in ("entropy", "gae_lambda")) > 1:
                raise InputError(f"{name} must be at most 1, not {getattr(self, name)}")
        if not isinstance(self.device, str) or not isinstance(self.init_from, str | None):
            raise InputError("device and init_from must be strings")
        object.__setattr__(self, "conditions", _checked_conditions(self.conditions))

    def save(self, path: PathLike) -> None:
        _FORMAT.write(path, dataclasses.asdict(self), indent=2)


def make_config(path: PathLike | None = None, **overrides: Any) -> TrainingConfig:
    """The algorithm's defaults, under a TOML file or a run's config.json, under `overrides`.

    A key such as `platform` applies to every one of the conditions.
    """
    names = [field.name for field in dataclasses.fields(TrainingConfig)]
    stored = {} if path is None else _read(path, names)
    if stored:
        with errors_at(path):
            make_config(**stored)
    if overrides.keys() & _SOURCE_KEYS:
        conditions = stored.pop("conditions", ())
        if len(conditions) == 1 and "suite" not in overrides:  # the new jobs keep its platform and the rest
            stored = conditions[0] | stored
        stored = {key: value for key, value in stored.items() if key not in (*_SOURCE_KEYS, "weight")}
    settings = stored | overrides
    for key in settings:
        if key not in (*names, *CONDITION_KEYS):
            raise unknown_name("setting", key, [*names, *CONDITION_KEYS])
    shared = {key: settings.pop(key) for key in CONDITION_KEYS if key in settings}
    settings["conditions"] = [each | shared for each in _checked_conditions(settings.get("conditions", [{}]))]
    if settings.get("window") == "all":
        settings["window"] = None
    return TrainingConfig(**ALGORITHMS[_check_algorithm(settings.get("algo", "ppo"))] | settings)


def _check_algorithm(name: object) -> str:
    if not isinstance(name, str) or name not in ALGORITHMS:
        raise unknown_name("algorithm", name, ALGORITHMS)
    return name


def _checked_conditions(conditions: Any) -> tuple[dict[str, Any], ...]:
    if not (
        isinstance(conditions, list | tuple) and conditions and all(isinstance(c, dict) for c in conditions)
    ):
        raise InputError("conditions must be one or more tables, each under [[conditions]]")
    for condition in conditions:
        for key, value in condition.items():
            if key not in (*CONDITION_KEYS, "weight"):
                raise unknown_name("condition", key, [*CONDITION_KEYS, "weight"])
            if not _is_plain(value, depth=2):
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
    settings = read_toml(path, _FORMAT, text).values
    if "path" in settings:
        raise InputError(f"{path}: unknown setting 'path'; remove it")
    return settings
