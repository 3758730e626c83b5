"""Randomness as a pure function of seed and step, so that nothing random has state to save."""

import contextlib
import random
import zlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from mldg_tf.errors import check_range

_FEISTEL_ROUNDS = 4


def check(seed: int | None) -> None:
    """Refuses a seed that the compiled step could not count on from."""
    check_range(-(2**62), 2**62, seed=seed)


def mix(*keys: ArrayLike | str) -> np.ndarray:
    """Hashes names and integer arrays, which broadcast, to uniform uint64 (SplitMix64).

    >>> bool(mix(0, "split", 5) == mix(0, "split", [4, 5])[1])
    True
    """
    state = np.uint64(0)
    with np.errstate(over="ignore"):
        for key in keys:
            number = zlib.crc32(key.encode()) if isinstance(key, str) else key
            bits = (state ^ np.asarray(number).astype(np.uint64)) + np.uint64(0x9E3779B97F4A7C15)
            bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            state = bits ^ (bits >> np.uint64(31))
    return np.asarray(state)


def derive(*keys: int | str) -> int:
    """Returns a 31-bit seed for the stream that the keys name."""
    return int(mix(*keys)) >> 33


def generator(*keys: int | str) -> np.random.Generator:
    """Returns a NumPy generator for the stream that the keys name."""
    return np.random.default_rng(int(mix(*keys)))


@contextlib.contextmanager
def initializers(seed: int) -> Iterator[None]:
    """Seeds the Keras initializers made inside, which draw from Python's generator.

    `keras.utils.set_random_seed` would also make TensorFlow drop every compiled function.
    """
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


def shuffled(position: np.ndarray, size: np.ndarray, key: np.ndarray) -> np.ndarray:
    """Returns entry `position` of the permutation of `range(size)` that `key` picks.

    All three have shape [N]. A Feistel network permutes the next power of four, and is applied
    again to whatever lands outside the range. No permutation is ever stored, so a batch costs the
    same however many examples and domains there are.

    >>> sorted(shuffled(np.arange(5), np.full(5, 5), mix(np.full(5, 7))).tolist())
    [0, 1, 2, 3, 4]
    """
    half = np.maximum(np.ceil(np.log2(size) / 2), 1).astype(np.uint64)
    result, size = position.astype(np.uint64), size.astype(np.uint64)
    pending = np.arange(len(result))
    while len(pending):
        bits, keys = half[pending], key[pending]
        mask = (np.uint64(1) << bits) - np.uint64(1)
        left, right = result[pending] >> bits, result[pending] & mask
        for index in range(_FEISTEL_ROUNDS):
            left, right = right, left ^ (mix(keys + (right << np.uint64(2)) + index) & mask)
        result[pending] = (left << bits) | right
        pending = pending[result[pending] >= size[pending]]
    return result.astype(np.int64)
