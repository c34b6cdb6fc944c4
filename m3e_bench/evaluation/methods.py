"""Methods as a command line names them: `[LABEL=]NAME[+NAME...][:OPTION=VALUE...]`."""

import dataclasses
import os
import re
from collections.abc import Iterable
from typing import Any

from agents import solver_names
from m3e_bench.records import Method
from m3e_env import InputError
from m3e_env.base.checks import whole_number

DEFAULT_ROLLOUTS = 64  # a rollout costs hundreds of times what one of MAGMA's samples does
_OPTION = re.compile(r":(\w+)=([^:]*)$")


def parse_method(text: str) -> Method:
    """The options `samples` and `seconds` are the method's own budget; the others go to its solver."""
    head, options = text, dict[str, Any]()
    while not _is_checkpoint(head) and (found := _OPTION.search(head)):
        if found[1] in options:
            raise InputError(f"{text!r:.200} sets {found[1]} twice")
        head, options = head[: found.start()], {found[1]: _value(found[2]), **options}
    label, names = _split_label(head)
    if not names:
        raise InputError(f"{text!r:.200} names no solver; write [LABEL=]NAME[:OPTION=VALUE...]")
    parts = names.split("+")
    checkpoints = parts if not _is_checkpoint(names) and any(map(_is_checkpoint, parts)) else [names]
    samples, seconds = options.pop("samples", None), options.pop("seconds", None)
    return Method(label or text, checkpoints, options, samples=samples, seconds=seconds)


def choose_methods(
    solvers: Iterable[str],
    policies: Iterable[str],
    samples: int | None,
    seconds: float | None,
    rollouts: int | None,
) -> tuple[list[Method], list[str]]:
    """The methods, and notes on them.

    A policy with no budget of its own becomes two methods: one greedy pass, and the best of `rollouts`.
    """
    named = [parse_method(text) for text in solvers]
    for method in map(parse_method, policies):
        if missing := [name for name in method.solvers if not _is_policy(name)]:
            raise InputError(
                f"--policy {missing[0]}: no such folder or .safetensors file; give one that `m3e train` wrote"
            )
        named.append(method)
    if rollouts is not None:
        rollouts = whole_number("--policy-samples", rollouts)
    elif samples is not None:
        rollouts = min(whole_number("samples", samples), DEFAULT_ROLLOUTS)
    methods, notes = [], []
    for method in named:
        if method.samples or method.seconds or not all(map(_is_policy, method.solvers)):
            methods.append(method)
            continue
        methods.append(dataclasses.replace(method, label=f"{method.label} (greedy)", samples=1))
        if rollouts != 1:
            label = f"{method.label} ({f'best of {rollouts}' if rollouts else 'sampled'})"
            methods.append(dataclasses.replace(method, label=label, samples=rollouts, seconds=seconds))
        if samples is not None and rollouts != samples:
            notes = [
                f"A policy's budget was {rollouts:,} rollouts (--policy-samples), where a search's was "
                f"{samples:,} samples."
            ]
    return methods, notes


def _is_checkpoint(name: str) -> bool:
    """A training run's folder, or one of its files. pathlib would raise on a name that is too long."""
    return os.path.isfile(name) if name.endswith(".safetensors") else os.path.isdir(name)  # noqa: PTH112, PTH113


def _is_policy(name: str) -> bool:
    return name == "policy" or (_is_checkpoint(name) and name not in solver_names())


def _split_label(text: str) -> tuple[str, str]:
    """A folder's name may hold "=", as in runs/lr=0.1, so the longest tail that names folders wins."""
    starts = [0, *(found.end() for found in re.finditer("=", text))]
    for start in starts:
        tail = text[start:]
        if _is_checkpoint(tail) or all(map(_is_checkpoint, tail.split("+"))):
            break
    return text[: max(start - 1, 0)], text[start:]


def _value(text: str) -> Any:
    """A number, true, false or none if it reads as one, and else the text."""
    words = {"true": True, "false": False, "none": None}
    if text.lower() in words:
        return words[text.lower()]
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return text
