"""Random numbers that depend only on a seed and a position, so not on threads, batches or workers."""

import numpy as np

from plboost.runtime.arrays import Array
from plboost.runtime.kernels import kernel, subkernel

KEY_RANGE = 2**32


@subkernel
def mix(state: np.uint64, position: int) -> np.uint64:
    """The SplitMix64 generator's output at this position."""
    bits = np.uint64(state) + np.uint64(position + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def _fill_keys(stream: np.uint64, row_numbers: Array, keys: Array) -> None:
    for i in range(len(keys)):
        keys[i] = mix(stream, row_numbers[i]) >> np.uint64(32)


def random_stream(*labels: int) -> np.uint64:
    return np.uint64(np.random.SeedSequence(labels).generate_state(1, np.uint64)[0])


def row_keys(stream: np.uint64, row_numbers: Array) -> Array:
    """A uniform number below KEY_RANGE for each of these global row numbers."""
    keys = np.empty(len(row_numbers), np.uint32)
    _fill_keys(stream, row_numbers, keys)
    return keys
