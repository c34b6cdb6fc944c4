"""Random numbers for kernels: SplitMix64, whose whole state is one array element.

The stream does not depend on NumPy's version, so a seed names the same group for ever.
"""

import numpy as np
from numpy.typing import NDArray

from m3e_env.base.compiled import kernel

Stream = NDArray[np.uint64]


def new_stream(seed: int) -> Stream:
    return np.array([seed], dtype=np.uint64)


def mix(seeds: NDArray[np.integer]) -> Stream:
    """A hash of each seed, unrelated to the numbers of the stream that the seed starts."""
    hashes = seeds.astype(np.uint64)
    _mix_each(hashes)
    return hashes


@kernel
def _scramble(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def _mix_each(hashes: Stream) -> None:
    for index in range(len(hashes)):
        hashes[index] = _scramble(hashes[index] ^ np.uint64(0x5851F42D4C957F2D))


@kernel
def uniform(stream: Stream) -> float:
    """The next number in [0, 1)."""
    stream[0] += np.uint64(0x9E3779B97F4A7C15)
    return float(np.int64(_scramble(stream[0]) >> np.uint64(11))) * 2.0**-53


@kernel
def below(stream: Stream, limit: int) -> int:
    """The next whole number in [0, limit)."""
    return int(uniform(stream) * limit)
