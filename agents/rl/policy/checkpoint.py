"""A policy on disk: one safetensors file, whose header holds JSON. Nothing in it is code."""

import dataclasses
import hashlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from agents.rl.policy.inference import Weights, weight_shapes
from m3e_env import InputError
from m3e_env.base.checks import positive_number, whole_number
from m3e_env.base.errors import errors_at
from m3e_env.envs.groups.features import OBSERVATION_VERSION
from m3e_env.envs.groups.layout import Layout
from m3e_env.files.documents import Format
from m3e_env.files.storage import PathLike, read_bytes, write_atomic
from m3e_env.problem.objectives import objective_named

BEST, LATEST = "best.safetensors", "latest.safetensors"
PRETRAINED = Path(__file__).parents[1] / "pretrained" / "policy.safetensors"
_FORMAT = Format("m3e-policy")
_HEADER_FIELDS = ("observation_version", "window", "order", "objective", "training", "best_score")
_STATE_PREFIX = "state/"


@dataclass(frozen=True)
class TrainingCost:
    """What a policy cost. The `earlier_` fields are those of the policy that it was fine-tuned from."""

    algo: str
    steps: int = 0
    episodes: int = 0
    seconds: float = 0.0
    earlier_steps: int = 0
    earlier_episodes: int = 0
    earlier_seconds: float = 0.0

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if name != "algo":
                positive_number(name, value, or_zero=True)

    def in_all(self) -> dict[str, Any]:
        return {
            "algo": str(self.algo),
            "steps": self.steps + self.earlier_steps,
            "episodes": self.episodes + self.earlier_episodes,
            "seconds": self.seconds + self.earlier_seconds,
        }


@dataclass(frozen=True, eq=False)
class Checkpoint:
    weights: Weights
    window: int | None
    order: str
    objective: str
    training: TrainingCost
    best_score: float | None = None  # the run's best on its held-out instances so far
    trainer_state: Weights = field(default_factory=dict)  # only where the run can resume from it

    @property
    def width(self) -> int:
        return len(self.weights["embed.weight"])

    @property
    def fingerprint(self) -> str:
        """A hash of all that decides the policy's actions."""
        digest = hashlib.sha256(repr((self.window, self.order, self.objective)).encode())
        for name in sorted(self.weights):
            digest.update(self.weights[name].tobytes())
        return digest.hexdigest()[:32]

    def save(self, path: PathLike) -> None:
        values = (
            OBSERVATION_VERSION,
            self.window,
            self.order,
            self.objective,
            dataclasses.asdict(self.training),
            self.best_score,
        )
        header = {
            "format": _FORMAT.kind,
            "version": _FORMAT.version,
            **dict(zip(_HEADER_FIELDS, values, strict=True)),
        }
        tensors = self.weights | {_STATE_PREFIX + name: array for name, array in self.trainer_state.items()}
        write_atomic(path, safetensors.numpy.save(tensors, {"m3e": json.dumps(header)}))


def load_checkpoint(source: PathLike) -> Checkpoint:
    """From a file, or the best one of a training run's folder."""
    if not isinstance(source, str | os.PathLike) or source == "":
        raise InputError(f"a policy is a run's folder or a .safetensors file, not {source!r:.80}")
    path = Path(source)
    if path.is_dir():
        path /= BEST
        if not path.exists():
            raise InputError(f"{source}: holds no {BEST}; give the --out folder of `m3e train`")
    content = read_bytes(path, limit=2**28)
    try:
        tensors = safetensors.numpy.load(content)
        header_size = int.from_bytes(content[:8], "little")
        text = json.loads(content[8 : 8 + header_size])["__metadata__"]["m3e"]
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: not a whole M3E policy; give a .safetensors file from `m3e train`"
        ) from error
    header = _FORMAT.parse(path, text, _HEADER_FIELDS)
    with errors_at(path):
        return _checked(header, tensors)


def _checked(header: dict[str, Any], tensors: Weights) -> Checkpoint:
    if (found := header.pop("observation_version")) != OBSERVATION_VERSION:
        raise InputError(
            f"trained on observation version {found!r}, but this release has version {OBSERVATION_VERSION}; "
            "use the release that trained it, or train it again"
        )
    Layout(header["window"], header["order"], 1, 1)
    objective_named(header["objective"])
    if header["best_score"] is not None:
        positive_number("best_score", header["best_score"], or_zero=True)
    try:
        header["training"] = TrainingCost(**header["training"])
    except TypeError as error:
        raise InputError("its record of training has unknown or missing fields; upgrade M3E") from error
    state = {name: tensors.pop(name) for name in list(tensors) if name.startswith(_STATE_PREFIX)}
    width = whole_number("the network's width", np.size(tensors.get("all.bias", ())))
    if {name: array.shape for name, array in tensors.items()} != weight_shapes(width):
        raise InputError("its weights are not those of M3E's pair scorer")
    if not all(array.dtype == np.float32 and np.isfinite(array).all() for array in tensors.values()):
        raise InputError("its weights must be finite float32 numbers; train it again")
    trainer_state = {name.removeprefix(_STATE_PREFIX): array for name, array in state.items()}
    return Checkpoint(tensors, trainer_state=trainer_state, **header)
