"""MAESTRO's model and mapping files. Their layers are read; dataflows belong to our platforms."""

import dataclasses
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from m3e_env.base.checks import MAX_JOBS, whole_number
from m3e_env.base.errors import InputError, unknown_name
from m3e_env.files.storage import PathLike
from m3e_env.files.text import shown
from m3e_env.workloads.layer import Layer
from m3e_env.workloads.readers.text.maestro_tokens import Tokens
from m3e_env.workloads.readers.text.transposed import transposed_layer
from m3e_env.workloads.workload import Workload

_START = re.compile(
    r"^[ \t]*+(?:(?:network|accelerator)\b[^\n{},;/]{0,200}+(?://[^\n]*+)?\s*+\{"
    r"|constant[ \t]++\w++[ \t=]++[-\d.]++[ \t]*+(?:;[ \t]*+)?(?:$|//|constant|network)"
    r"|layer\b[^\n{},;]{0,200}+\s*+\{\s*+(?:type|dimensions|stride))",
    re.IGNORECASE | re.MULTILINE,
)
_SEARCHED_CHARACTERS = 100_000
_MAX_CONSTANTS = 100_000
_MAX_HARDWARE_BLOCKS = 100
_DIMENSIONS = {  # each type's required dimensions, then its optional ones
    "CONV": ("KCRSYX", "N"),
    "DSCONV": ("CRSYX", "NK"),
    "NGCONV": ("GKCRSYX", "N"),
    "TRCONV": ("KCRSYX", "N"),
    "GEMM": ("MNK", ""),
}
_NOTICES = {
    "Dataflow": "skipped Dataflow blocks; each core of the platform has its own dataflow",
    "Accelerator": "skipped the Accelerator block; the platform describes the hardware",
    "NGCONV": "in NGCONV layers, K counts one group's filters and C the channels of all groups",
    "TRCONV": "a TRCONV layer upsamples by 2 unless it has a larger Stride",
}


def find_maestro_start(text: str) -> int | None:
    found = _START.search(text, 0, _SEARCHED_CHARACTERS)
    return found.start() if found else None


def read_maestro(path: PathLike, text: str, start: int) -> Workload:
    if text.lower().count("dimensions") > MAX_JOBS:
        raise InputError(f"{path}: more than the limit of {MAX_JOBS:,} layers; split it")
    reader, stem = _Reader(Tokens(path, text, start)), Path(path).stem
    networks = reader.networks()
    layers = [layer for _, network in networks for layer in network]
    if len(networks) > 1:
        layers = [
            dataclasses.replace(layer, tenant=f"{stem}/{name or index}")
            for index, (name, network) in enumerate(networks)
            for layer in network
        ]
    notices = [notice for key, notice in _NOTICES.items() if key in reader.seen]
    if re.sub("//.*", "", text[:start]).strip():
        notices.append(f"skipped the text above line {reader.tokens.line(start)}")
    return Workload(stem, tuple(layers), tuple(f"{path}: {notice}" for notice in notices))


class _Reader:
    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.tenant = Path(tokens.path).stem
        self.constants: dict[str, str] = {}
        self.seen: set[str] = set()

    def networks(self) -> list[tuple[str, list[Layer]]]:
        tokens, networks, constants = self.tokens, [], 0
        while token := tokens.next():
            keyword = self._keyword("statement", token, ("Network", "Constant", "Accelerator"))
            if keyword == "Network":
                networks.append((tokens.open("Network", named=True), self._layers()))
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

    def _layers(self) -> list[Layer]:
        layers: list[Layer] = []
        while token := self.tokens.next_inside():
            self._keyword("entry in a Network", token, ("Layer",))
            layers.append(self._layer(len(layers)))
        if not layers:
            raise self.tokens.error("the Network has no layers")
        return layers

    def _layer(self, position: int) -> Layer:
        tokens = self.tokens
        start = tokens.place
        name = tokens.open("Layer", named=True)
        entries: dict[str, Any] = {}
        places = {}
        while token := tokens.next_inside():
            key = self._keyword("key in a Layer", token, ("Type", "Stride", "Dimensions", "Dataflow"))
            if key in places:
                raise tokens.error(f"{key} is given twice in this Layer")
            places[key] = tokens.place
            if key == "Type":
                entries[key] = self._keyword("layer type", tokens.next(), _DIMENSIONS)
                self.seen.add(entries[key])
            elif key == "Dataflow":
                tokens.skip_block(key)
                self.seen.add(key)
            else:
                entries[key] = self._sizes(key, tuple("YX" if key == "Stride" else "NGKCRSYXM"))
        for key in ("Type", "Dimensions"):
            if key not in entries:
                raise tokens.error(f"the layer {shown(name)} has no {key}", start)
        labels = {"name": name, "tenant": self.tenant, "position": position}
        try:
            return _shaped(entries["Type"], entries["Dimensions"], entries.get("Stride", {}), labels)
        except InputError as error:
            raise tokens.error(error, places["Dimensions"]) from error

    def _sizes(self, block: str, known: tuple[str, ...]) -> dict[str, int]:
        self.tokens.open(block)
        sizes: dict[str, int] = {}
        while token := self.tokens.next_inside():
            key = self._keyword(f"key in {block}", token, known)
            if key in sizes:
                raise self.tokens.error(f"{key} is given twice in {block}")
            sizes[key] = self._size(key, self.tokens.next())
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


def _shaped(kind: str, size: dict[str, int], strides: dict[str, int], labels: dict[str, Any]) -> Layer:
    required, optional = _DIMENSIONS[kind]
    if missing := [key for key in required if key not in size]:
        raise InputError(
            f"a {kind} layer needs the dimensions {', '.join(required)}; {missing[0]} is missing"
        )
    if extra := [key for key in size if key not in required + optional and size[key] != 1]:
        raise InputError(f"a {kind} layer has no dimension {extra[0]}")
    stride = (strides.get("Y", 1), strides.get("X", 1))
    if kind == "GEMM":
        if stride != (1, 1):
            raise InputError("a GEMM layer has no Stride")
        return Layer.gemm(size["M"], size["N"], size["K"], **labels)
    filters, channels, groups = size.get("K", 1), size["C"], size.get("G", 1)
    window = ((size["Y"], size["X"]), (size["R"], size["S"]))
    labels = {"batch": size.get("N", 1), **labels}
    if kind == "TRCONV":  # MAESTRO's parser fixes the upsampling at 2
        return transposed_layer(
            filters, channels, *window, stride=(2, 2) if stride == (1, 1) else stride, **labels
        )
    if kind == "DSCONV":
        if filters not in (1, channels):
            raise InputError(f"K ({filters}) is ambiguous in a DSCONV layer; write 1, or use NGCONV")
        filters, groups = 1, channels
    if channels % groups:
        raise InputError(f"G ({groups}) must divide C ({channels}), which counts the channels of all groups")
    return Layer.conv(filters * groups, channels, *window, stride=stride, groups=groups, **labels)
