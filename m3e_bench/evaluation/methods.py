"""Methods as a command line names them: `[LABEL=]NAME[+NAME...][:OPTION=VALUE...]`."""

import dataclasses
import os
import re
from collections.abc import Iterable
from typing import Any

from agents import make_solver, solver_names
from agents.own_solvers import is_reference
from agents.registry import SB3_PREFIX
from agents.rl.policy.rollouts import RolloutSolver
from m3e_bench.records import Method
from m3e_env import InputError, Solver
from m3e_env.base.checks import whole_number

DEFAULT_ROLLOUTS = 64  # a rollout costs hundreds of times what one of MAGMA's samples does
_OPTION = re.compile(r":(\w+)=([^:]*(?::\w+)?)$")  # a value may be file.py:name
_SHIPPED = ("policy", "online-policy")
_NEVER_DRAW = ("es", "dqn")  # their outputs are scores, not the logits of a distribution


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
    several = any(map(_is_checkpoint, parts)) or all(map(is_reference, parts))
    checkpoints = parts if several and not _is_checkpoint(names) else [names]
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
    An online one gets a single pass either way: one greedy, and one with drawn actions.
    """
    named = [(method, all(map(_is_policy, method.solvers))) for method in map(parse_method, solvers)]
    named += [(parse_method(text), True) for text in policies]
    if rollouts is not None:
        rollouts = whole_number("--policy-samples", rollouts)
    elif samples is not None:
        rollouts = min(whole_number("samples", samples), DEFAULT_ROLLOUTS)
    methods, notes = [], []
    for method, is_policy in named:
        first = _checked_policies(method)[0] if is_policy else None
        algo = (getattr(first, "training", None) or {}).get("algo")
        if (
            not first
            or method.samples
            or method.seconds
            or "sampled" in method.options
            or algo in _NEVER_DRAW
            or "online-policy" in method.solvers  # greedy, whichever run its `path` names
        ):
            one_pass = first and not (method.samples or method.seconds)
            methods.append(dataclasses.replace(method, samples=1) if one_pass else method)
            continue
        greedy = dataclasses.replace(method, label=f"{method.label} (greedy)", samples=1)
        methods.append(greedy)
        if first.online:
            if rollouts != 1:
                options = method.options | {"sampled": True}
                methods.append(
                    dataclasses.replace(greedy, label=f"{method.label} (sampled)", options=options)
                )
            continue
        if rollouts != 1:
            label = f"{method.label} ({f'best of {rollouts}' if rollouts else 'sampled'})"
            methods.append(dataclasses.replace(method, label=label, samples=rollouts, seconds=seconds))
        if samples is not None and rollouts != samples:
            notes = [
                f"A policy's budget was {rollouts:,} rollouts (--policy-samples), where a search's was "
                f"{samples:,} samples."
            ]
    return methods, notes


def _checked_policies(method: Method) -> list[Solver]:
    policies = []
    for name in method.solvers:
        if not (
            _is_policy(name) or is_reference(name) or name.endswith((".zip", ".py")) or name in solver_names()
        ):
            raise InputError(
                f"--policy {name}: no such folder or .safetensors file; give one that `m3e train` wrote, "
                f"FILE.py:NAME of a policy_solver, or {SB3_PREFIX}MODEL.zip"
            )
        policies.append(make_solver(name, **method.options))
        if not _is_policy(name) and not isinstance(policies[-1], RolloutSolver):
            raise InputError(
                f"--policy {name}: is not from policy_solver; give other solvers under --solvers"
            )
    if len({policy.online for policy in policies}) > 1:
        raise InputError(f"{method.label} joins online policies with policies for groups; list them apart")
    return policies


def _is_checkpoint(name: str) -> bool:
    """A training run's folder, or a file of weights. pathlib would raise on a name that is too long."""
    if name.startswith(SB3_PREFIX):
        return os.path.isfile(name.removeprefix(SB3_PREFIX))  # noqa: PTH113
    return os.path.isfile(name) if name.endswith(".safetensors") else os.path.isdir(name)  # noqa: PTH112, PTH113


def _is_policy(name: str) -> bool:
    return name in _SHIPPED or (_is_checkpoint(name) and name not in solver_names())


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
