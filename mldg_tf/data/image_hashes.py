"""Hashes that find copies of an image: exact ones, and resized or recompressed ones."""

import hashlib
from collections.abc import Iterator

import numpy as np
from PIL import Image
from scipy import fft

from mldg_tf import files
from mldg_tf.data import cache, images

_CHUNK = 256


def digests_and_looks(found: images.Images) -> tuple[np.ndarray, np.ndarray]:
    """Returns two hashes of each image, both 0 if it is unreadable.

    A digest names its pixels, whatever its format. A look usually survives resizing too.
    """
    content = b"".join(hashlib.sha256(read()).digest() for read in found.readers)

    def hashed(row: int) -> tuple[int, int]:
        try:
            image = images.decode(found.readers[row](), found.names[row])
        except images.UnreadableImageError:
            return 0, 0
        return _digest(image), _look(image)

    def compute(start: int) -> Iterator[np.ndarray]:
        chunks = images.in_chunks(hashed, range(start, len(found)), _CHUNK)
        return (np.array(chunk, np.uint64) for chunk in chunks)

    key = files.fingerprint("hashes", content)
    digests, looks = cache.array(key, (len(found), 2), "uint64", compute, "Checking images").T
    return digests, looks


def _digest(image: np.ndarray) -> int:
    hashed = hashlib.sha256(repr(image.shape).encode() + image.tobytes())
    return int.from_bytes(hashed.digest()[:8]) or 1


def _look(image: np.ndarray) -> int:
    """The usual perceptual hash: which of the 64 lowest frequencies lie above their median."""
    small = Image.fromarray(image.astype(np.uint8)).convert("F").resize((32, 32))
    low = fft.dctn(np.asarray(small))[:8, :8]
    return int.from_bytes(np.packbits(low > np.median(low)).tobytes())
