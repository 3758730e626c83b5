"""One array of numbers: vectors, series, pixels or a trunk's features."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from mldg_tf.data import scaling
from mldg_tf.data.batching.examples import chunked
from mldg_tf.data.formats import arrays
from mldg_tf.data.kinds.base import Contract, Encoder, Gauge, Kind, Request
from mldg_tf.data.options import ReadOptions
from mldg_tf.errors import UserError, wrong_source
from mldg_tf.networks.scaling import standardizer

_MOST_CHANNELS = 64
_MOST_VALUES_FOR_STATISTICS = 2**26


class Array(Kind):
    """Unless they are `tame`, as pixels and features are, its values may be wild."""

    name = "array"

    def __init__(self, values: np.ndarray, tame: bool = False):
        self.values, self._tame = values, tame

    @property
    def default_backbone(self) -> str:  # type: ignore[override]
        first, last = (shape := self.values.shape[1:])[0], shape[-1]
        if len(shape) > 1 and first <= _MOST_CHANNELS and last >= max(4 * first, 16):
            raise UserError(
                f"The examples have shape {shape}, so their channels seem to be the first axis. "
                "Move them last, with np.moveaxis(x, 1, -1). If they are last, pass backbone=cnn."
            )
        return "mlp" if len(shape) == 1 else "cnn"

    def take(self, rows: np.ndarray) -> Array:
        return Array(self.values[rows], self._tame)

    def places(self, rows: np.ndarray) -> list[str]:
        return [f"index {row}" for row in rows]

    def hashes(self) -> tuple[np.ndarray, None]:
        digests = (hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in self.values)
        return np.frombuffer(b"".join(digests), np.uint64) | np.uint64(1), None

    def flat(self, rows: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(self.values[rows].reshape(len(rows), -1))

    def encoder(self, rows: np.ndarray, standardize: bool) -> Encoder:
        shape, layer, about = self.values.shape[1:], keras.layers.Identity(), {}
        sample = rows[:: -(-len(rows) * int(np.prod(shape)) // _MOST_VALUES_FOR_STATISTICS)]
        if standardize and self._tame:
            layer = standardizer(self.values[part] for part in chunked(sample, shape))
        elif not self._tame:
            channels = self.values[sample].reshape(-1, shape[-1]).T
            about["scales"] = [dataclasses.astuple(scaling.Scale.fitted(c)) for c in channels]
            layer = scaling.RobustScaling(about["scales"]) if standardize else layer

        def apply(array: Array, at: np.ndarray) -> np.ndarray:
            return np.asarray(layer(array.values[at].astype(np.float32)))

        return Encoder(layer, shape, apply, description=about)

    @staticmethod
    def signatures(answer: Any, specs: Any, export: Contract) -> dict[str, tuple[Any, Any]]:
        return {"serving_default": (answer, tf.TensorSpec(specs.shape, name="x"))}

    def requests(self, export: Contract) -> Iterator[Request]:
        if (found := self.values.shape[1:]) != (shape := tuple(export.description["input_shape"])):
            raise UserError(f"The model takes examples of shape {shape}. Received: {found}")
        return (Request({"x": x}) for x in chunked(self.values, export.chunk_shape))

    @staticmethod
    def requests_at(source: Any, export: Contract, options: ReadOptions) -> Iterator[Request]:
        if isinstance(source, Path) and source.is_file():
            source = arrays.open_npz(source, ["x"], [])["x"]
        if not isinstance(source, np.ndarray):
            raise wrong_source("an .npz file", source)
        return Array(arrays.checked_array(source)).requests(export)

    @staticmethod
    def gauge(export: Contract) -> Gauge | None:
        scales = [scaling.Scale(*fields) for fields in export.description.get("scales", ())]
        channels = [f"x[..., {index}]" for index in range(len(scales))]

        def measure(arguments: Mapping[str, Any]) -> np.ndarray:
            """A series or an image is stood for by the value at its middle."""
            x = arguments["x"]
            return scaling.deviations(x[:, *(size // 2 for size in x.shape[1:-1])], scales).numpy()

        return Gauge(dict.fromkeys(channels, "number"), channels, measure) if scales else None
