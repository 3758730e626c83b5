"""Arrays, and the .npz files that hold them."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from mldg_tf.data import names
from mldg_tf.errors import MissingColumnError, UserError, listing


def open_npz(path: Path, needed: list[str], optional: list[str]) -> dict[str, np.ndarray]:
    """Reads the named arrays, whatever their letter case, and never unpickles."""
    if not zipfile.is_zipfile(path):
        raise UserError(f"{path} is not an .npz file, or is cut short.")
    try:
        with np.load(path, allow_pickle=False) as file:
            stored = file.files
            found = {n: file[k] for n in needed + optional if (k := names.Index(stored).find(n))}
    except (ValueError, OSError, zipfile.BadZipFile) as error:
        raise UserError(f"Could not read {path}: {error}. Save text with astype(str).") from error
    if missing := [name for name in needed if name not in found]:
        raise MissingColumnError(
            f"{path} has no array named {listing(missing)}. It has: {listing(stored)}", missing[0]
        )
    return found


def checked_array(x: Any) -> np.ndarray:
    """Returns finite float32 inputs with at least two axes."""
    if isinstance(x, dict) or (
        isinstance(x, list | tuple) and 1 < len(x) < 5 and all(np.ndim(a) and len(a) > 4 for a in x)
    ):
        raise UserError(
            f"`x` must be one array or one frame, with a row for each example. Received: {len(x)} "
            "arrays. For a network with several inputs, call `fit` on `mldg_tf.MLDG`."
        )
    x = np.atleast_1d(x)
    if x.dtype.kind not in "buif" or not x.size:
        raise UserError(f"`x` must hold numbers. Received: {x.dtype} of shape {x.shape}")
    with np.errstate(over="ignore"):
        x = (x[:, None] if x.ndim == 1 else x).astype(np.float32, copy=False)
    if not (finite := np.isfinite(x).reshape(len(x), -1).all(axis=1)).all():
        raise UserError(f"`x` has NaN or infinite values, first in example {np.argmin(finite)}.")
    return x
