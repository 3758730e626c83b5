"""One array of numbers: vectors, series, pixels or a trunk's features."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from mldg_tf.data.batching.examples import chunked
from mldg_tf.data.formats import arrays
from mldg_tf.data.kinds.base import Contract, Encoder, Kind, Request
from mldg_tf.data.options import ReadOptions
from mldg_tf.errors import UserError, wrong_source
from mldg_tf.networks import scaling

_MOST_VALUES_FOR_STATISTICS = 2**26


class Array(Kind):
    name = "array"

    def __init__(self, values: np.ndarray):
        self.values, self.default_backbone = values, "mlp" if values.ndim == 2 else "cnn"

    def take(self, rows: np.ndarray) -> "Array":
        return Array(self.values[rows])

    def places(self, rows: np.ndarray) -> list[str]:
        return [f"index {row}" for row in rows]

    def hashes(self) -> tuple[np.ndarray, None]:
        digests = (hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in self.values)
        return np.frombuffer(b"".join(digests), np.uint64) | np.uint64(1), None

    def flat(self, rows: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(self.values[rows].reshape(len(rows), -1))

    def encoder(self, rows: np.ndarray, standardize: bool) -> Encoder:
        shape, layer = self.values.shape[1:], keras.layers.Identity()
        if standardize:
            stride = -(-len(rows) * int(np.prod(shape)) // _MOST_VALUES_FOR_STATISTICS)
            layer = scaling.standardizer(self.values[p] for p in chunked(rows[::stride], shape))
        return Encoder(layer, shape, lambda x, at: np.asarray(layer(np.float32(x.values[at]))))

    @staticmethod
    def signatures(answer: Any, specs: Any) -> dict[str, tuple[Any, Any]]:
        return {"serving_default": (answer, tf.TensorSpec(specs.shape, name="x"))}

    def requests(self, export: Contract) -> Iterator[Request]:
        if (found := self.values.shape[1:]) != (shape := tuple(export.description["input_shape"])):
            raise UserError(f"The model takes examples of shape {shape}. Received: {found}")
        return (Request({"x": x}) for x in chunked(self.values, shape))

    @staticmethod
    def requests_at(source: Path, export: Contract, options: ReadOptions) -> Iterator[Request]:
        if not source.is_file():
            raise wrong_source("an .npz file", source)
        return Array(arrays.checked_array(arrays.open_npz(source, ["x"], [])["x"])).requests(export)
