"""How `Instance` declares a field that has an entry for each job or core.

Checking, the fingerprint, stored files and the selection of jobs all follow from the declaration.
"""

import dataclasses
from typing import Any

import numpy as np

from m3e_env.base.arrays import Ints
from m3e_env.base.checks import LARGEST_COST, check_problem_size
from m3e_env.base.errors import InputError


@dataclasses.dataclass(frozen=True)
class Declaration:
    axes: tuple[str, ...]  # each is "jobs" or "cores"
    entry: type  # float or bool for a read-only array, and str for a tuple of labels
    low: float
    scored: bool  # it can change a score, so it is part of the fingerprint
    required: bool = False

    def checked(self, name: str, values: Any, sizes: dict[str, int]) -> Any:
        shape = tuple(sizes[axis] for axis in self.axes)
        if self.entry is str:
            return checked_labels(name, values, shape[0])
        given = _as_array(name, values, self.entry)
        if given.shape != shape:
            raise InputError(f"{name} has shape {given.shape}, but must have {shape} to match latency")
        high = 1.0 if self.entry is bool else LARGEST_COST
        if not self.low <= float(given.min()) <= float(given.max()) <= high:
            table = given.astype(np.float64)
            place = np.argwhere(~((table >= self.low) & (table <= high)))[0].tolist()
            raise InputError(
                f"{name}{place} is {table[tuple(place)]:g}; it must be from {self.low:g} to {high:g}"
            )
        table = np.array(given, dtype=self.entry, order="C")
        table.flags.writeable = False
        return table

    def rows(self, values: Any, rows: Ints) -> Any:
        return [values[row] for row in rows.tolist()] if self.entry is str else values[rows]


def declared(
    axes: tuple[str, ...], entry: type = float, *, low: float = 0.0, scored: bool = True
) -> dict[str, Declaration]:
    """A field's metadata."""
    return {"declaration": Declaration(axes, entry, low, scored)}


def declarations(owner: Any) -> dict[str, Declaration]:
    return {
        field.name: dataclasses.replace(field.metadata["declaration"], required=field.default is not None)
        for field in dataclasses.fields(owner)
        if "declaration" in field.metadata
    }


def table_sizes(latency: Any) -> dict[str, int]:
    shape = _as_array("latency", latency, float).shape
    if len(shape) != 2:
        raise InputError(f"latency must be a jobs × cores table, not one of shape {shape}")
    check_problem_size(*shape)
    return {"jobs": shape[0], "cores": shape[1]}


def checked_labels(name: str, labels: Any, count: int | None = None) -> tuple[str, ...]:
    if not isinstance(labels, list | tuple) or not all(issubclass(t, str) for t in set(map(type, labels))):
        raise InputError(f"{name} must be given as strings, in a list")
    if labels and count is not None and len(labels) != count:
        raise InputError(f"{name} has {len(labels)} entries, but must have {count}")
    return tuple(labels)


def _as_array(name: str, values: Any, entry: type) -> np.ndarray:
    try:
        given = np.asarray(values)
    except ValueError as error:
        raise InputError(f"the rows of {name} must all have one length") from error
    if entry is bool and given.dtype.kind not in "biu":
        raise InputError(f"{name} must hold only True and False")
    if entry is float and given.dtype.kind not in "iuf":
        raise InputError(f"{name} must hold only numbers that fit in 64 bits")
    return given
