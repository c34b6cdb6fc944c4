"""Instances gathered by their labels, for tables and figures that show one value a group."""

from collections.abc import Sequence

from m3e_bench.records import Case

_MOST_PLATFORMS, _MOST_WORKLOADS = 8, 8


def label_of(case: Case, key: str) -> str:
    value = case.instance.bandwidth if key == "bandwidth" else case.labels.get(key, "")
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return f"{text} GB/s" if key == "bandwidth" else text


def group_by(cases: Sequence[Case], *keys: str) -> dict[str, list[int]]:
    """The indices of the cases under each combination of labels, in order of first appearance."""
    groups: dict[str, list[int]] = {}
    for index, case in enumerate(cases):
        name = ", ".join(filter(None, (label_of(case, key) for key in keys)))
        groups.setdefault(name or "all", []).append(index)
    return groups


def panels_of(cases: Sequence[Case]) -> dict[str, dict[str, list[int]]]:
    """Workloads within platforms. Where either are too many to read, they are merged."""
    platforms = group_by(cases, "platform", "bandwidth")
    if len(platforms) > _MOST_PLATFORMS:
        platforms = group_by(cases, "platform")
    if len(platforms) > _MOST_PLATFORMS:
        platforms = group_by(cases)
    keys = ["workload"] if len(group_by(cases, "workload")) <= _MOST_WORKLOADS else []
    return {
        platform: {
            workload: [members[index] for index in indices]
            for workload, indices in group_by([cases[index] for index in members], *keys).items()
        }
        for platform, members in platforms.items()
    }
