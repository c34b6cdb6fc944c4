"""What both environments' raw observations are made of."""

import numpy as np
from gymnasium import spaces

from m3e_env.base.compiled import kernel

RawObservations = dict[str, np.ndarray]
_LARGEST = float(np.finfo(np.float32).max)


def amounts(*shape: int, signed: bool = False) -> spaces.Box:
    return spaces.Box(-_LARGEST if signed else 0.0, _LARGEST, shape, np.float32)


def indices(*shape: int, below: int) -> spaces.Box:
    """−1 stands for none."""
    return spaces.Box(-1, below - 1, shape, np.int64)


def codes(*shape: int, most: int = 1) -> spaces.Box:
    return spaces.Box(0, most, shape, np.int64)


def paddings(boxes: dict[str, spaces.Box]) -> dict[str, tuple[tuple[int, ...], np.dtype, bool]]:
    """Each array's shape and type, and whether its padding is −1, not 0."""
    return {name: (box.shape, np.dtype(box.dtype), box.low.flat[0] == -1) for name, box in boxes.items()}


def padding(arrays: dict[str, tuple[tuple[int, ...], np.dtype, bool]], count: int) -> RawObservations:
    """New observations that hold nothing but padding, from what `paddings` gave."""
    return {
        name: np.full((count, *shape), -1, kind) if is_index else np.zeros((count, *shape), kind)
        for name, (shape, kind, is_index) in arrays.items()
    }


@kernel
def clipped(amount: float) -> float:
    """A sum of the largest costs that an instance may have is past what 32 bits hold."""
    return min(max(amount, -_LARGEST), _LARGEST)
