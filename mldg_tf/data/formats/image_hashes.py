"""Hashes that find copies of an image: exact ones, and resized or recompressed ones."""

import hashlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd
from PIL import Image
from scipy import fft

from mldg_tf import files
from mldg_tf.data import cache
from mldg_tf.data.formats import images

_CHUNK = 256
_SIDE = 8
_BYTES = 8 + 8 + 3 * _SIDE**2  # A digest, a perceptual hash and a thumbnail.
# Resizing and JPEG move a thumbnail's values by up to 7. Plain drawings that share a perceptual
# hash differ by over 20.
_MOST_DIFFERENCE = 12
_MOST_LOOKS_OF_A_HASH = 100


def digests_and_looks(
    names: Sequence[str], readers: Sequence[Callable[[], bytes]]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns two numbers for each image, both 0 if it is unreadable.

    A digest names its pixels, whatever its format. A look is shared with its resized copies too.
    """
    content = b"".join(hashlib.sha256(read()).digest() for read in readers)

    def hashed(row: int) -> bytes:
        try:
            image = images.decode(readers[row](), names[row])
        except images.UnreadableImageError:
            return bytes(_BYTES)
        return _digest(image) + _appearance(image)

    def compute(start: int) -> Iterator[np.ndarray]:
        chunks = images.in_chunks(hashed, range(start, len(names)), _CHUNK)
        return (np.frombuffer(b"".join(chunk), np.uint8).reshape(-1, _BYTES) for chunk in chunks)

    key = files.fingerprint("hashes and thumbnails", content)
    stored = cache.array(key, (len(names), _BYTES), "uint8", compute, "Checking images")
    digests, hashes = stored[:, :16].copy().view(">u8").astype(np.uint64).T
    return digests, _looks(digests, hashes, stored[:, 16:])


def _digest(image: np.ndarray) -> bytes:
    return hashlib.sha256(repr(image.shape).encode() + image.tobytes()).digest()[:8]


def _appearance(image: np.ndarray) -> bytes:
    """Which of the 64 lowest frequencies lie above their median, and then a thumbnail."""
    small = Image.fromarray(image.astype(np.uint8)).resize((32, 32))
    low = fft.dctn(np.asarray(small.convert("F")))[:8, :8]
    thumbnail = small.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    return np.packbits(low > np.median(low)).tobytes() + thumbnail.tobytes()


def _looks(digests: np.ndarray, hashes: np.ndarray, thumbnails: np.ndarray) -> np.ndarray:
    """Gives each image the digest of the first that has its hash, and nearly its thumbnail."""
    looks = digests.copy()
    shared = np.flatnonzero(pd.Series(hashes).duplicated(keep=False) & (digests != 0))
    for rows in pd.Series(shared).groupby(hashes[shared]).agg(list):
        pending = np.array(rows)
        # A hash with very many different pictures says nothing, and would take quadratic time.
        for _ in range(min(len(rows), _MOST_LOOKS_OF_A_HASH)):
            gaps = thumbnails[pending].astype(np.int16) - thumbnails[pending[:1]]
            alike = np.abs(gaps).max(axis=1) <= _MOST_DIFFERENCE
            looks[pending[alike]], pending = digests[pending[:1]], pending[~alike]
    return looks
