"""What a tenant selects: its own rows of a model or a costs file that holds several, and its cores."""

import dataclasses
import difflib
import itertools
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np

from m3e_env.base.arrays import Flags
from m3e_env.base.errors import InputError, errors_at, unknown_name
from m3e_env.costs.measured import costs_header, measured_instance
from m3e_env.files.storage import PathLike
from m3e_env.files.table import NO_TENANT, loosely_spelled
from m3e_env.files.text import shown
from m3e_env.generation.tenant import Tenant
from m3e_env.platform import Platform
from m3e_env.problem.instance import Instance
from m3e_env.workloads import Workload


def measured_jobs(tenant: Tenant, path: PathLike, chip: Platform, leaders: Collection[str]) -> Instance:
    """The tenant's rows of a costs file. Like layers, they default to a chain."""
    header = costs_header(path)
    measured = measured_instance(header, chip, tenant.allow_missing)
    rows = list(range(measured.num_jobs))
    is_labelled = any(header.cell(row, "tenant") for row in header.full_rows())
    is_own_file = len(set(measured.tenants)) == 1 and tenant.name == Path(path).stem
    if is_labelled and not is_own_file:
        with errors_at(path):
            rows = _own_rows(tenant, measured.tenants, measured.edges.tolist(), leaders, measured.notices)
            if not rows:
                cause = unknown_name("tenant", tenant.name, measured.tenants)
                raise InputError(f"{cause} Rows serve any tenant only in a file with no column tenant")
    if "predecessors" in header.columns:
        return measured.select_jobs(rows, requests=())
    return measured.select_jobs(rows, requests=(), edges=list(itertools.pairwise(range(len(rows)))))


def own_layers(tenant: Tenant, everyone: Sequence[Tenant], leaders: Collection[str]) -> Workload:
    """Of a workload that holds several tenants, the layers with this one's name, if it has any."""
    whole = tenant.workload
    if len(whole.tenants) == 1:
        return whole
    # Some readers put the file's name before each tenant's.
    names = {each: each if each == tenant.name else each.partition("/")[2] or each for each in whole.tenants}
    owners = [names[layer.tenant] for layer in whole.layers]
    with errors_at(whole.name):
        rows = _own_rows(tenant, owners, whole.edges, leaders, whole.notices)
    if rows:
        return whole.of_tenant(owners[rows[0]])
    is_mistyped = difflib.get_close_matches(tenant.name.lower(), map(str.lower, names.values()), cutoff=0.8)
    if is_mistyped or any(each.name in owners and each.model == tenant.model for each in everyone):
        raise InputError(f"{whole.name}: {unknown_name('tenant', tenant.name, owners)}")
    notice = f"tenant {shown(tenant.name)} is none of those in {whole.name}, so it runs the layers of all"
    return dataclasses.replace(whole, notices=(*whole.notices, notice))


def _own_rows(
    tenant: Tenant,
    owners: Sequence[str],
    edges: Iterable[Sequence[int]],
    leaders: Collection[str],
    notices: Iterable[str],
) -> list[int]:
    """The rows under the tenant's name. Only `after` can make a request wait for another tenant's."""
    name, *awaited = (unicodedata.normalize("NFC", each.strip()) for each in (tenant.name, *leaders))
    for first, second in edges:
        if owners[second] == name and owners[first] not in (name, *awaited):
            raise InputError(
                f"one of its jobs has a predecessor in the tenant {shown(owners[first])}; "
                f"let it follow that tenant with after = {shown(owners[first])}, or remove the predecessor"
            )
    rows = [row for row, owner in enumerate(owners) if owner == name]
    if not rows:
        return rows
    # Where other rows may be meant as its own too, it would run without them.
    for notice in notices:
        if NO_TENANT in notice:
            raise InputError(f"{notice[notice.index(NO_TENANT) :]}; give each its tenant")
    for owner in dict.fromkeys(owners):
        if owner != name and loosely_spelled(owner) == loosely_spelled(name):
            raise InputError(
                f"it has the tenants {shown(name)} and {shown(owner)}; spell them alike, or far apart"
            )
    return rows


def allowed_cores(tenant: Tenant, chip: Platform) -> Flags:
    allowed = np.full(len(chip.cores), tenant.cores is None)
    for wanted in tenant.cores or ():
        if isinstance(wanted, int):
            if wanted >= len(chip.cores):
                raise InputError(
                    f"{chip.name} has no core {wanted}; its cores are 0 to {len(chip.cores) - 1}"
                )
            allowed[wanted] = True
            continue
        # A name goes before a dataflow, which a core may be named after.
        labels, dataflows = [core.label for core in chip.cores], [core.dataflow or "" for core in chip.cores]
        for names in (labels, dataflows):
            if found := [
                i for i, name in enumerate(names) if name and name.lower() == wanted.strip().lower()
            ]:
                allowed[found] = True
                break
        else:
            raise unknown_name(f"core of {chip.name}", wanted, filter(None, [*labels, *dataflows]))
    return allowed
