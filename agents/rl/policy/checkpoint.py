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

from agents.rl.environments import PADDINGS, View, environment_named
from agents.rl.policy.inference import Weights, weight_shapes
from m3e_env import InputError
from m3e_env.base.checks import positive_number, whole_number
from m3e_env.base.errors import errors_at
from m3e_env.envs.online.extended import EXTENDED_WIDTH
from m3e_env.files.documents import Fields, Format
from m3e_env.files.storage import PathLike, read_bytes, write_atomic
from m3e_env.problem.objectives import objective_named

BEST, LATEST = "best.safetensors", "latest.safetensors"
PRETRAINED = Path(__file__).parents[1] / "pretrained" / "policy.safetensors"
_STATE_PREFIX = "state/"


def _from_version_1(header: Fields) -> Fields:
    return {"environment": "groups", "network": None, "trained_on": None, "checksum": None} | header


def _from_version_2(header: Fields) -> Fields:
    return {"env_version": 0} | header


_FORMAT = Format("m3e-policy", (_from_version_1, _from_version_2))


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
    start: str | None = None  # the first weights: "random", "prior" or "fine-tuned"; None if not recorded

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if name not in ("algo", "start"):
                positive_number(name, value, or_zero=True)

    def in_all(self) -> dict[str, Any]:
        return {
            "algo": str(self.algo),
            "steps": self.steps + self.earlier_steps,
            "episodes": self.episodes + self.earlier_episodes,
            "seconds": self.seconds + self.earlier_seconds,
        } | ({} if self.start is None else {"start": str(self.start)})


@dataclass(frozen=True)
class NetworkRecord:
    """How a user's network was made. `name` is only shown: the user gives the class again to load it."""

    name: str
    options: dict[str, Any]
    observation: str
    max_jobs: int
    max_cores: int
    max_edges: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not isinstance(self.options, dict):
            raise InputError("its network must have a name and a table of options; the file was edited")


@dataclass(frozen=True, eq=False)
class Checkpoint:
    weights: Weights
    window: int | None
    order: str | None  # None online
    objective: str
    training: TrainingCost
    best_score: float | None = None  # the run's best on its held-out instances so far
    trainer_state: Weights = field(default_factory=dict)  # only where the run can resume from it
    environment: str = "groups"
    network: NetworkRecord | None = None  # None for the environment's built-in scorer
    trained_on: str | None = None  # a hash of the instances' sources, which resuming compares
    env_version: int = 0  # as in the environment's id, whose observations and waits it keeps

    @property
    def width(self) -> int:
        return len(self.weights["embed.weight"])

    @property
    def view(self) -> View:
        view, own = View(self.environment, self.window, self.order, version=self.env_version), self.network
        if own is None:
            is_extended = np.shape(self.weights.get("direct.weight", ())) == (1, EXTENDED_WIDTH)
            return dataclasses.replace(view, observation="extended") if is_extended else view
        return dataclasses.replace(view, **{name: vars(own)[name] for name in ("observation", *PADDINGS)})

    @property
    def fingerprint(self) -> str:
        """A hash of all that decides the policy's actions, but for the code of a user's network."""
        settings = (self.window, self.order, self.objective, *([self.network] if self.network else []))
        digest = hashlib.sha256(repr(settings + (self.env_version,) * (self.env_version > 0)).encode())
        for name in sorted(self.weights):
            digest.update(self.weights[name].tobytes())
        return digest.hexdigest()[:32]

    def save(self, path: PathLike) -> None:
        header = {name: getattr(self, name) for name in _SETTINGS} | {
            "observation_version": environment_named(self.environment).observation_version,
            "training": dataclasses.asdict(self.training),
            "network": self.network and dataclasses.asdict(self.network),
        }
        tensors = self.weights | {_STATE_PREFIX + name: array for name, array in self.trainer_state.items()}
        tensors = {name: np.asarray(array, order="C") for name, array in tensors.items()}
        header["checksum"] = _checksum(header, tensors)
        text = json.dumps(_FORMAT.header | header)
        write_atomic(path, safetensors.numpy.save(tensors, {"m3e": text}))


_SETTINGS = [each.name for each in dataclasses.fields(Checkpoint) if each.type is not Weights]


def load_checkpoint(source: PathLike | Checkpoint) -> Checkpoint:
    """From a file, or the best one of a training run's folder."""
    if isinstance(source, Checkpoint):
        return source
    if not isinstance(source, str | os.PathLike) or source == "":
        raise InputError(f"a policy is a run's folder or a .safetensors file, not {source!r:.80}")
    path = Path(source)
    if path.is_dir():
        path /= BEST
        if not path.exists():
            raise InputError(f"{source}: holds no {BEST}; give the --out folder of `m3e train`")
    content = read_bytes(path, limit=2**30)
    try:
        tensors = safetensors.numpy.load(content)
        header_size = int.from_bytes(content[:8], "little")
        text = json.loads(content[8 : 8 + header_size])["__metadata__"]["m3e"]
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: not a whole M3E policy; give a .safetensors file from `m3e train`"
        ) from error
    header = _FORMAT.parse(path, text, [*_SETTINGS, "observation_version", "checksum"])
    with errors_at(path):
        if header.pop("checksum") not in (None, _checksum(header, tensors)):
            raise InputError("its checksum does not match, so the file is damaged; restore it from a copy")
        return _checked(header, tensors)


def _checksum(header: Fields, tensors: Weights) -> str:
    header = {key: value for key, value in header.items() if (key, value) != ("env_version", 0)}  # migrated
    names = sorted(tensors)
    layout = [(name, tensors[name].dtype.str, tensors[name].shape) for name in names]
    digest = hashlib.sha256(json.dumps([header, layout], sort_keys=True).encode())
    for name in names:
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()


def _checked(header: Fields, tensors: Weights) -> Checkpoint:
    ours = environment_named(header["environment"]).observation_version
    if (found := header.pop("observation_version")) != ours:
        raise InputError(
            f"trained on observation version {found!r}, but this release has version {ours}; "
            "use the release that trained it, or train it again"
        )
    objective_named(header["objective"])
    if header["best_score"] is not None:
        positive_number("best_score", header["best_score"], or_zero=True)
    try:
        header["training"] = TrainingCost(**header["training"])
        header["network"] = None if header["network"] is None else NetworkRecord(**header["network"])
    except TypeError as error:
        raise InputError("its record of training has unknown or missing fields; upgrade M3E") from error
    state = {name: tensors.pop(name) for name in list(tensors) if name.startswith(_STATE_PREFIX)}
    trainer_state = {name.removeprefix(_STATE_PREFIX): array for name, array in state.items()}
    checkpoint = Checkpoint(tensors, trainer_state=trainer_state, **header)
    view = checkpoint.view
    if checkpoint.network is None:
        _check_scorer(tensors, view)
    return checkpoint


def _check_scorer(weights: Weights, view: View) -> None:
    width = whole_number("the network's width", np.size(weights.get("score.weight", ())))
    if {name: array.shape for name, array in weights.items()} != weight_shapes(
        width, view.environment, view.features
    ):
        raise InputError("its weights are not those of M3E's pair scorer")
    if not all(array.dtype == np.float32 and np.isfinite(array).all() for array in weights.values()):
        raise InputError("its weights must be finite float32 numbers; train it again")
