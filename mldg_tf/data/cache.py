"""Arrays that are slow to compute, kept on disk."""

import math
import os
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

import filelock
import numpy as np

from mldg_tf import files, progress

_VERSION = 1  # Part of the path. Raise it when decoding or resizing changes.
_READ_BYTES = 2**24


def root() -> Path:
    return Path(os.environ.get("MLDG_TF_CACHE") or Path.home() / ".cache" / "mldg_tf")


def array(
    key: str,
    shape: tuple[int, ...],
    dtype: str,
    compute: Callable[[int], Iterable[np.ndarray]],
    description: str,
) -> np.ndarray:
    """Returns the array stored under `key`, mapped from disk, computing what is missing.

    After each chunk a record notes how many rows are written, and their checksum. So an
    interrupted entry is continued, and a damaged one is rebuilt.

    Args:
        key: Names everything that the array depends on.
        shape: The shape of the whole array.
        dtype: Its type.
        compute: Yields chunks of rows in order, from the given row on.
        description: What the progress bar says.
    """
    path = root() / f"arrays-{_VERSION}" / f"{key}.bin"
    path.parent.mkdir(parents=True, exist_ok=True)
    record = path.with_suffix(".json")
    row_bytes = math.prod(shape[1:]) * np.dtype(dtype).itemsize
    with filelock.FileLock(path.with_suffix(".lock")):
        rows, checksum = _sound_rows(path, record, row_bytes)
        if rows < shape[0]:
            with path.open("ab") as file, progress.bar(description, shape[0], "", rows) as bar:
                file.truncate(rows * row_bytes)
                for chunk in compute(rows):
                    data = np.ascontiguousarray(chunk, dtype).tobytes()
                    file.write(data)
                    file.flush()
                    rows, checksum = rows + len(chunk), zlib.crc32(data, checksum)
                    files.write_json(record, {"rows": rows, "crc32": checksum})
                    bar.update(len(chunk))
    return np.asarray(np.memmap(path, dtype, "r", shape=shape))


def _sound_rows(path: Path, record: Path, row_bytes: int) -> tuple[int, int]:
    try:
        noted, checksum = files.read_json(record), 0
        size = noted["rows"] * row_bytes
        with path.open("rb") as file:
            for start in range(0, size, _READ_BYTES):
                checksum = zlib.crc32(file.read(min(_READ_BYTES, size - start)), checksum)
        return (noted["rows"], checksum) if checksum == noted["crc32"] else (0, 0)
    except FileNotFoundError, ValueError, KeyError:
        return 0, 0
