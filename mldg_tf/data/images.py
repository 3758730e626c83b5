"""Image files: decoding them one way everywhere, and finding those that cannot be read."""

import dataclasses
import functools
import hashlib
import io
import os
import struct
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image, ImageOps
from scipy import fft

from mldg_tf import files
from mldg_tf.data import cache
from mldg_tf.errors import UserError
from mldg_tf.networks import pixels

MOST_PIXELS = 64_000_000
SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".ppm",
    ".pgm",
)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_CHUNK = 256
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
def _resizer(size: int, dtype: str) -> Callable[[np.ndarray], tf.Tensor]:
    spec = tf.TensorSpec([None, None, 3], dtype)
    resize = tf.function(lambda image: pixels.resize(image, size), autograph=False)
    return resize.get_concrete_function(spec)


def read_pixels(encoded: bytes, name: str, size: int) -> np.ndarray:
    """Returns a file as the float16 square [size, size, 3] that networks take."""
    image = decode(encoded, name)
    if image.shape[:2] == (size, size):
        return image.astype(np.float16)
    return _resizer(size, image.dtype.name)(tf.constant(image)).numpy()


def in_chunks(work: Callable[[Any], Any], items: Sequence[Any], size: int) -> Iterator[list[Any]]:
    """Maps `work` over items in threads, one chunk ahead of the caller."""
    threads = min(os.cpu_count() or 1, _MOST_THREADS)

    def run(part: Sequence[Any]) -> list[Any]:
        return [work(item) for item in part]

    with ThreadPoolExecutor(threads) as pool:
        pending = []
        for start in range(0, len(items), size):
            pending.append(pool.submit(run, items[start : start + size]))
            if len(pending) > threads:
                yield pending.pop(0).result()
        yield from (future.result() for future in pending)


@dataclasses.dataclass(frozen=True)
class Images:
    """Image files that are read when needed. Each has a name, and a function giving its bytes."""

    names: Sequence[str]
    readers: Sequence[Callable[[], bytes]]

    @classmethod
    def at(cls, paths: Sequence[str], root: Path) -> "Images":
        """The files at these paths, which are absolute or relative to `root`."""
        return cls(paths, [functools.partial(_read_file, root, path) for path in paths])

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: np.ndarray) -> "Images":
        return Images([self.names[i] for i in rows], [self.readers[i] for i in rows])

    def pixels(self, size: int, chunk: int, start: int = 0) -> Iterator[np.ndarray]:
        """Yields the images from `start` on, decoded and resized, `chunk` at a time."""

        def read(row: int) -> np.ndarray:
            return read_pixels(self.readers[row](), self.names[row], size)

        return map(np.stack, in_chunks(read, range(start, len(self)), chunk))

    def digests(self) -> np.ndarray:
        """Returns a hash of each image's pixels, whatever its format, or 0 if it is unreadable."""
        return self._hashes("digests", _digest, "Checking images")

    def looks(self) -> np.ndarray:
        """Returns a hash of each image that resizing and recompressing usually leave as it is."""
        return self._hashes("looks", _look, "Comparing images")

    def _hashes(self, kind: str, of: Callable[[np.ndarray], int], description: str) -> np.ndarray:
        content = b"".join(hashlib.sha256(read()).digest() for read in self.readers)

        def hashed(row: int) -> int:
            try:
                return of(decode(self.readers[row](), self.names[row]))
            except UnreadableImageError:
                return 0

        def compute(start: int) -> Iterator[np.ndarray]:
            chunks = in_chunks(hashed, range(start, len(self)), _CHUNK)
            return (np.array(chunk, np.uint64) for chunk in chunks)

        key = files.fingerprint(kind, content)
        return np.array(cache.array(key, (len(self),), "uint64", compute, description))


def _digest(image: np.ndarray) -> int:
    hashed = hashlib.sha256(repr(image.shape).encode() + image.tobytes())
    return int.from_bytes(hashed.digest()[:8]) or 1


def _look(image: np.ndarray) -> int:
    """The usual perceptual hash: which of the 64 lowest frequencies lie above their median."""
    small = Image.fromarray(image.astype(np.uint8)).convert("F").resize((32, 32))
    low = fft.dctn(np.asarray(small))[:8, :8]
    return int.from_bytes(np.packbits(low > np.median(low)).tobytes())


def _read_file(root: Path, path: str) -> bytes:
    try:
        with open(os.path.join(root, path), "rb") as file:
            return file.read()
    except (FileNotFoundError, IsADirectoryError, PermissionError):
        return b""  # Reported with the other unreadable files.


def is_hidden(name: str) -> bool:
    """Whether a file or folder is one that a system or archiver leaves beside the real ones."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def files_under(root: Path) -> list[str]:
    """Lists the visible files below a folder, relative to it, sorted, following links."""
    found = []
    for folder, folders, names in os.walk(root, followlinks=True, onerror=_raise):
        here = Path(folder)
        if (
            here != root
            and here.is_symlink()
            and here.parent.resolve().is_relative_to(here.resolve())
        ):
            folders.clear()  # A link to a parent would never end.
            continue
        folders[:] = [name for name in folders if not is_hidden(name)]
        prefix = "" if here == root else f"{here.relative_to(root).as_posix()}/"
        found += [prefix + name for name in names if not is_hidden(name)]
    return sorted(found)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def _raise(error: OSError) -> None:
    raise error
