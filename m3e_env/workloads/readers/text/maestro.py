"""MAESTRO's model and mapping files, and XRBench's. Layers are read; dataflows belong to our platforms."""

import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from m3e_env.base.checks import MAX_JOBS, whole_number
from m3e_env.base.errors import InputError, unknown_name
from m3e_env.files.storage import PathLike
from m3e_env.files.text import read_text, shown
from m3e_env.workloads.layer import Layer
from m3e_env.workloads.readers.text.maestro_layers import DIMENSIONS, TYPES, maestro_layer
from m3e_env.workloads.readers.text.maestro_tokens import Tokens
from m3e_env.workloads.readers.text.sizes import overhang_notice, overhangs
from m3e_env.workloads.workload import Workload

_START = re.compile(
    r"^[ \t]*+(?:(?:network|accelerator)\b[^\n{},;/]{0,200}+(?://[^\n]*+)?\s*+\{"
    r"|constant[ \t]++\w++[ \t=]++[-\d.]++[ \t]*+(?:;[ \t]*+)?(?:$|//|constant|network)"
    r"|layer\b[^\n{},;]{0,200}+\s*+\{\s*+(?:type|dimensions|stride))",
    re.IGNORECASE | re.MULTILINE,
)
_REAL = re.compile(r"\+?(\d{1,20}(\.\d{0,20})?|\.\d{1,20})([eE][-+]?\d{1,2})?")
_SEARCHED_CHARACTERS = 100_000
_MAX_CONSTANTS = 100_000
_MAX_HARDWARE_BLOCKS = 100
_SETTINGS = {"FPS": "fps", "Dependency": "dependencies", "Probability": "probability"}
_NOTICES = {
    "Dataflow": "skipped Dataflow blocks; each core of the platform has its own dataflow",
    "Accelerator": "skipped the Accelerator block; the platform describes the hardware",
    "NGCONV": "in NGCONV layers, K counts one group's filters and C the channels of all groups",
    "TRCONV": "a TRCONV layer upsamples by 2 unless it has a larger Stride",
}


def find_maestro_start(text: str) -> int | None:
    found = _START.search(text, 0, _SEARCHED_CHARACTERS)
    return found.start() if found else None


@dataclass(frozen=True)
class MaestroNetwork:
    """One Network block, which starts on `line`.

    XRBench adds its frames a second, the networks that it follows, and the chance that it then runs.
    """

    workload: Workload
    line: int
    fps: float | None = None
    dependencies: tuple[str, ...] = ()
    probability: float | None = None


def read_networks(path: PathLike) -> tuple[MaestroNetwork, ...]:
    """A file's networks, each a chain under its own name. The first workload has the file's notices."""
    text = read_text(path)
    if (start := find_maestro_start(text)) is None:
        raise InputError(f"{path}: not a MAESTRO or XRBench file; it needs a block such as 'Network name {{'")
    reader = _Reader(path, text, start)
    first, *others = reader.networks()
    return replace(first, workload=replace(first.workload, notices=reader.notices())), *others


def read_maestro(path: PathLike, text: str, start: int) -> Workload:
    """All of a file's networks as one workload, with a chain for each."""
    reader, stem = _Reader(path, text, start), Path(path).stem
    networks = reader.networks()
    layers = [
        replace(layer, tenant=f"{stem}/{layer.tenant}" if len(networks) > 1 else stem)
        for network in networks
        for layer in network.workload.layers
    ]
    notices = reader.notices()
    if reader.seen & set(_SETTINGS):
        notices += (
            f"{path}: FPS, Dependency and Probability count only when the file is given as a scenario",
        )
    ends = set(itertools.accumulate(len(network.workload.layers) for network in networks))
    return Workload(stem, layers, notices, [(i - 1, i) for i in range(1, len(layers)) if i not in ends])


class _Reader:
    def __init__(self, path: PathLike, text: str, start: int) -> None:
        if text.lower().count("dimensions") > MAX_JOBS:
            raise InputError(f"{path}: more than the limit of {MAX_JOBS:,} layers; split it")
        self.tokens, self.start = Tokens(path, text, start), start
        self.overhanging_lines: list[int] = []
        self.constants: dict[str, str] = {}
        self.seen: set[str] = set()

    def notices(self) -> tuple[str, ...]:
        notices = [notice for key, notice in _NOTICES.items() if key in self.seen]
        if self.overhanging_lines:
            notices.append(overhang_notice(self.overhanging_lines))
        if re.sub("//.*", "", self.tokens.text[: self.start]).strip():
            notices.append(f"skipped the text above line {self.tokens.line(self.start)}")
        return tuple(f"{self.tokens.path}: {notice}" for notice in notices)

    def networks(self) -> list[MaestroNetwork]:
        tokens, networks, constants = self.tokens, list[MaestroNetwork](), 0
        while token := tokens.next():
            keyword = self._keyword("statement", token, ("Network", "Constant", "Accelerator"))
            if keyword == "Network":
                networks.append(self._network(len(networks)))
            elif keyword == "Constant":
                constants += 1
                if constants > _MAX_CONSTANTS:
                    raise tokens.error(f"more than the limit of {_MAX_CONSTANTS:,} constants")
                self._constant()
            elif keyword in self.seen:
                raise tokens.error("a second Accelerator block")
            else:
                self.seen.add(keyword)
                tokens.skip_block(keyword, _MAX_HARDWARE_BLOCKS)
        if not networks:
            raise tokens.error("no Network block follows; is the file cut off?")
        return networks

    def _constant(self) -> None:
        name, value = self.tokens.next(), self.tokens.next()
        value = self.constants.get(value, value)
        if not re.fullmatch(r"[-+]?[\d.]+", value):
            raise self.tokens.error(f"the constant {shown(name)} needs a number, not {shown(value)}")
        self.constants[name] = value

    def _network(self, index: int) -> MaestroNetwork:
        tokens = self.tokens
        line = tokens.line(tokens.place)
        name = tokens.open("Network", named=True) or str(index)
        layers: list[Layer] = []
        settings: dict[str, Any] = {}
        while token := tokens.next_inside():
            key = self._keyword("entry in a Network", token, ("Layer", *_SETTINGS))
            if key == "Layer":
                layers.append(self._layer(name, len(layers)))
            else:
                self._put(settings, key, self._names(key) if key == "Dependency" else self._real(key))
                self.seen.add(key)
        if not layers:
            raise tokens.error("the Network has no layers")
        return MaestroNetwork(Workload(name, layers), line, **{_SETTINGS[k]: v for k, v in settings.items()})

    def _names(self, block: str) -> tuple[str, ...]:
        self.tokens.open(block)
        names = []
        while name := self.tokens.next_inside():
            if name == "{":
                raise self.tokens.error(f"{block} holds only names of networks; is its '}}' missing?")
            names.append(name)
        return tuple(dict.fromkeys(names))

    def _real(self, key: str) -> float:
        token = self.tokens.next()
        text = self.constants.get(token, token)
        value = float(text) if _REAL.fullmatch(text) else -1.0
        if not (0 <= value <= 1 if key == "Probability" else value > 0):
            allowed = "a number from 0 to 1" if key == "Probability" else "a positive number"
            raise self.tokens.error(f"{key} must be {allowed}, not {shown(text)}")
        return value

    def _put(self, entries: dict[str, Any], key: str, value: Any) -> None:
        """A key may repeat, as in files that MAESTRO ships, if its value does too."""
        if entries.setdefault(key, value) != value:
            raise self.tokens.error(f"{key} is given twice, with different values")

    def _layer(self, tenant: str, position: int) -> Layer:
        tokens = self.tokens
        start = tokens.place
        name = tokens.open("Layer", named=True)
        entries: dict[str, Any] = {}
        places = {}
        while token := tokens.next_inside():
            key = self._keyword("key in a Layer", token, ("Type", "Stride", "Dimensions", "Dataflow"))
            places[key] = tokens.place
            if key == "Type":
                self._put(entries, key, self._keyword("layer type", tokens.next(), TYPES))
                self.seen.add(entries[key])
            elif key == "Dataflow":
                tokens.skip_block(key)
                self.seen.add(key)
            else:
                self._put(entries, key, self._sizes(key, ("Y", "X") if key == "Stride" else DIMENSIONS))
        for key in ("Type", "Dimensions"):
            if key not in entries:
                raise tokens.error(f"the layer {shown(name)} has no {key}", start)
        labels = {"name": name, "tenant": tenant, "position": position}
        try:
            layer = maestro_layer(entries["Type"], entries["Dimensions"], entries.get("Stride", {}), labels)
        except InputError as error:
            raise tokens.error(error, places["Dimensions"]) from error
        if overhangs(layer):
            self.overhanging_lines.append(tokens.line(places["Dimensions"]))
        return layer

    def _sizes(self, block: str, known: tuple[str, ...]) -> dict[str, int]:
        self.tokens.open(block)
        sizes: dict[str, int] = {}
        while token := self.tokens.next_inside():
            key = self._keyword(f"key in {block}", token.replace("’", "'"), known)
            self._put(sizes, key, self._size(key, self.tokens.next()))
        return sizes

    def _size(self, key: str, token: str) -> int:
        found = re.fullmatch(r"\+?(\d{1,40})(\.0*)?", self.constants.get(token, token))
        if not found:
            value = shown(self.constants.get(token, token))
            raise self.tokens.error(
                f"{key} must be a positive whole number or a defined Constant, not {value}"
            )
        try:
            return whole_number(key, int(found[1]))
        except InputError as error:
            raise self.tokens.error(error) from error

    def _keyword(self, kind: str, token: str, known: Collection[str]) -> str:
        for spelling in (token, token.upper(), token.title()):
            if spelling in known:
                return spelling
        raise self.tokens.error(unknown_name(kind, token[:80], known))
