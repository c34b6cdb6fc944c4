"""Tenants as the command line gives them: `mobilenet_v2:rate=60,vit:batch=2:rate=30`."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

from m3e_env.base.checks import whole_number
from m3e_env.base.errors import InputError, errors_at, unknown_name
from m3e_env.files.text import shown
from m3e_env.generation.scenario import MAX_TENANTS
from m3e_env.generation.tenant import DEFAULTS, Tenant, one_model
from m3e_env.workloads.precision import PRECISION_OPTIONS
from m3e_env.workloads.zoo.catalogue import MODELS, find_name

_OPTIONS = [key for key in DEFAULTS if key not in ("model", "costs", "allow_missing")]
_TEXTS = ("name", "after", "trace", "column")
_NEXT_OPTION = re.compile(r":\s*(?=[^:=/\\]+=)")  # any other colon is part of a path or a name


def listed_tenants(items: Sequence[str]) -> list[Tenant]:
    """A tenant for each item. Its options are the tenant's where they can be, and else the model's."""
    whole_number("the number of tenants", len(items), high=MAX_TENANTS)
    tenants: list[Tenant] = []
    for item in items:
        if not item.strip():
            raise InputError("the list of models has an empty item; write it as resnet50,bert:rate=20")
        with errors_at(item.strip()[:200]):
            model, options = _split(item.strip())
            tenants.append(named_tenant(model, options, tenants))
    return tenants


def named_tenant(model: str, options: dict[str, Any], earlier: Sequence[Tenant]) -> Tenant:
    """Without a name of its own a tenant has its model's, and a number if an earlier one has that."""
    workload = one_model(model)
    taken = {tenant.name for tenant in earlier}
    names = [workload.name, *(f"{workload.name}#{copy}" for copy in range(2, len(taken) + 2))]
    tenant = Tenant(model=model, **{"name": next(name for name in names if name not in taken), **options})
    vars(tenant)["workload"] = workload
    return tenant


def _split(item: str) -> tuple[str, dict[str, Any]]:
    name, *parts = _NEXT_OPTION.split(item)
    model, options = name, {}
    for part in parts:
        written, _, value = (each.strip() for each in part.partition("="))
        if (key := written.lower()) in options:
            raise InputError(f"{key} is given twice")
        if key in _OPTIONS:
            options[key] = _value(key, value)
        elif key in ("duration", "noise"):
            raise InputError(f"{key} belongs to the whole scenario; use a scenario file, or --duration")
        else:
            _refuse_mistyped(name, written)
            model += f":{written}={value}"
    return model, options


def _refuse_mistyped(name: str, option: str) -> None:
    """A file's options are any of its symbolic sizes, so only the zoo's can be checked here."""
    if model := find_name(name, MODELS):
        known = [*MODELS[model].options, *PRECISION_OPTIONS]
        if option not in known:
            raise unknown_name("option", option, [*_OPTIONS, *known])


def _value(key: str, text: str) -> Any:
    if not text:
        raise InputError(f"{shown(key)} has no value")
    if key == "cores":
        return [_number_or_text(core.strip()) for core in text.split("+")]
    return text if key in _TEXTS else _number_or_text(text)


def _number_or_text(text: str) -> Any:
    with contextlib.suppress(ValueError):
        number = float(text)
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    return text
