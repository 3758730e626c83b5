"""Image files, decoded one way everywhere."""

import functools
import io
import os
import struct
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image, ImageOps

from mldg_tf.errors import UserError
from mldg_tf.networks import pixels

MOST_PIXELS = 64_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_MOST_THREADS = 8


class UnreadableImageError(UserError):
    """A file is empty, cut short or no image."""


def decode(encoded: bytes, name: str) -> np.ndarray:
    """Returns upright RGB values [H, W, 3] from 0 to 255: uint8, or float32 if that loses any."""
    try:
        with warnings.catch_warnings(action="ignore"):
            image: Image.Image = Image.open(io.BytesIO(encoded), formats=_FORMATS)
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):
            return np.repeat(_deep_grey(image)[..., None], 3, axis=-1)
        if image.has_transparency_data:
            return pixels.on_white(np.asarray(image.convert("RGBA"))).numpy()
        return np.asarray(image.convert("RGB"))
    except Image.DecompressionBombError as error:
        raise UserError(f"{name} has more than the limit of {MOST_PIXELS:,} pixels.") from error
    except Image.UnidentifiedImageError as error:
        raise UnreadableImageError(f"{name} is empty, or is not an image.") from error
    except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:
        raise UnreadableImageError(f"{name} cannot be decoded: {error}") from error


def _deep_grey(image: Image.Image) -> np.ndarray:
    values = np.asarray(image).astype(np.float32)
    white = 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values do not lie between 0 and {white}")
    return values * 255 / white


@functools.cache
def _resizer(framing: pixels.Framing, dtype: str) -> Callable[[np.ndarray], tf.Tensor]:
    spec = tf.TensorSpec([None, None, 3], dtype)
    resize = tf.function(lambda image: framing(image[None])[0], autograph=False)
    return resize.get_concrete_function(spec)


def read_pixels(encoded: bytes, name: str, framing: pixels.Framing) -> np.ndarray:
    """Returns a file as the float16 square [size, size, 3] that networks take."""
    image = decode(encoded, name)
    if image.shape[:2] == (framing.size,) * 2 and framing.crop is None:
        return image.astype(np.float16)
    return _resizer(framing, image.dtype.name)(tf.constant(image)).numpy()


def in_chunks(work: Callable[[Any], Any], items: Sequence[Any], size: int) -> Iterator[list[Any]]:
    """Maps `work` over items in threads, one chunk ahead of the caller."""
    threads = min(os.process_cpu_count() or 1, _MOST_THREADS)

    def run(part: Sequence[Any]) -> list[Any]:
        return [work(item) for item in part]

    with ThreadPoolExecutor(threads) as pool:
        pending = []
        for start in range(0, len(items), size):
            pending.append(pool.submit(run, items[start : start + size]))
            if len(pending) > threads:
                yield pending.pop(0).result()
        yield from (future.result() for future in pending)
