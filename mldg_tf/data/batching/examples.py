"""Examples held as arrays, each with its domain."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd

from mldg_tf.errors import UserError

_CHUNK_VALUES = 2**21


@dataclasses.dataclass(frozen=True)
class Rows:
    """Some rows of a large store, fetched only when indexed. No other row can be reached."""

    fetch: Callable[[np.ndarray], np.ndarray]
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: np.ndarray | slice) -> np.ndarray:
        return self.fetch(self.rows[index])


@dataclasses.dataclass(frozen=True)
class Examples:
    """Inputs, targets and weights, as Keras nests them, and one domain name per example."""

    x: Any
    y: Any
    sample_weight: Any
    domains: np.ndarray

    @classmethod
    def of(cls, x: Any, y: Any, sample_weight: Any, domains: Any) -> Examples:
        """Checks and converts what a user passed to `fit`."""
        arrays = [_as_arrays(part) for part in (x, y, sample_weight)]
        lengths = [len(a) for a in keras.tree.flatten(arrays) if a is not None]
        names = np.zeros(lengths[0], int) if domains is None else np.asarray(domains)
        names = names[:, 0] if names.shape[1:] == (1,) else names
        if names.ndim != 1 or set(lengths) != {len(names)} or not len(names):
            raise UserError(
                "Inputs, targets, weights and domains need one entry for each of at least one "
                f"example. Received: lengths {lengths}, and domains of shape {names.shape}"
            )
        if pd.isna(names).any():
            raise UserError(f"The domain of example {np.argmax(pd.isna(names))} is missing.")
        return cls(arrays[0], arrays[1], arrays[2], names)

    def __len__(self) -> int:
        return len(self.domains)

    def arrays(self, rows: np.ndarray | slice = slice(None)) -> tuple[Any, Any, Any]:
        """Returns (x, y, sample_weight) at these rows."""
        parts = (self.x, self.y, self.sample_weight)
        return keras.tree.map_structure(lambda a: None if a is None else a[rows], parts)

    def take(self, rows: np.ndarray) -> Examples:
        return Examples(*self.arrays(rows), self.domains[rows])


def rows_by_name(names: np.ndarray) -> dict[str, np.ndarray]:
    """Maps each distinct name, in sorted order, to the rows that have it."""
    codes, distinct = pd.factorize(names, sort=True)
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return {str(name): rows for name, rows in zip(distinct, groups, strict=False)}


def equal_weights(domains: np.ndarray, own: np.ndarray | None) -> np.ndarray:
    """Scales the examples' `own` weights so that all domains count alike, with a mean of 1."""
    codes, own = pd.factorize(domains)[0], np.ones(len(domains)) if own is None else own
    weights = own / np.bincount(codes, own)[codes]
    return weights / weights.mean()


def chunk_size(shape: Sequence[int]) -> int:
    """Returns how many examples of this shape are few enough to hold and enough to be quick."""
    return max(1, _CHUNK_VALUES // int(np.prod(shape)))


def chunked(rows: Any, shape: Sequence[int]) -> list[Any]:
    size = chunk_size(shape)
    rows = getattr(rows, "iloc", rows) if (count := len(rows)) else rows
    return [rows[start : start + size] for start in range(0, count, size)]


def strata_of(y: Any) -> np.ndarray | None:
    """Returns one class or value for each example, if the targets have such a thing."""
    if not isinstance(y, np.ndarray) or y.ndim > 2:
        return None
    return y.ravel() if y.size == len(y) else y.argmax(axis=1)


def _as_arrays(part: Any) -> Any:
    if part is None or isinstance(part, Rows):
        return part
    if isinstance(part, dict):
        return {key: _as_arrays(value) for key, value in part.items()}
    if isinstance(part, list | tuple) and any(hasattr(p, "shape") and p.shape for p in part):
        return type(part)(_as_arrays(p) for p in part)
    array = np.asarray(part)
    if array.ndim == 0:
        raise UserError(
            "`fit` takes arrays with `domains=`, or `mldg_tf.data.episodes(...)` over one "
            f"tf.data set per domain. Received: {type(part).__name__}"
        )
    # A data frame with columns of several numeric types converts to objects.
    numeric_frame = (
        isinstance(part, pd.DataFrame)
        and part.select_dtypes(exclude=["number", "bool"]).columns.empty
    )
    return array.astype(keras.config.floatx()) if numeric_frame and array.dtype == object else array
