"""An export, loaded and applied to images, tables or arrays."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from mldg_tf import files
from mldg_tf.data import names
from mldg_tf.data.batching import examples
from mldg_tf.data.dataset import Inputs
from mldg_tf.data.formats.images import Images
from mldg_tf.data.readers import tables
from mldg_tf.errors import UserError, listing
from mldg_tf.networks.saving import DESCRIPTION
from mldg_tf.serving import inspection


class Exported:
    """A SavedModel written by this library. `path` may also be the run folder that holds it."""

    def __init__(self, path: files.StrPath):
        path = Path(path).expanduser()
        self.path = path / "saved_model" if (path / "saved_model").is_dir() else path
        if not (self.path / DESCRIPTION).is_file():
            raise UserError(f"{path} is not a saved_model folder that mldg_tf exported.")
        self.description = files.read_json(self.path / DESCRIPTION)
        try:
            inspection.check_only_computes(self.path)
            self._module = tf.saved_model.load(str(self.path))
        except UserError:
            raise
        # A damaged file surfaces as an error of protobuf, TensorFlow or Python.
        except Exception as error:
            raise UserError(f"{self.path} is damaged: {str(error).splitlines()[0]}") from error
        self.signatures = self._module.signatures

    @property
    def classes(self) -> list[str] | None:
        return self.description["classes"]

    @property
    def columns(self) -> dict[str, tf.DType]:
        """The name and type of each column that a table model needs."""
        specs = self.signatures["serving_default"].structured_input_signature[1]
        return {column: specs[name].dtype for name, column in self.description["columns"].items()}

    @property
    def categorical_columns(self) -> set[str]:
        return {name for name, dtype in self.columns.items() if dtype == tf.string}

    @property
    def chunk_size(self) -> int:
        return examples.chunk_size(self.description["input_shape"])

    def outputs(self, inputs: Inputs) -> Iterator[np.ndarray]:
        """Yields probabilities [N, classes], or values [N, 1], a chunk at a time."""
        kind = kind_of(inputs)
        if kind != self.description["inputs"]:
            raise UserError(f"The model takes {self.description['inputs']}. Received: {kind}")
        if isinstance(inputs, Images):
            size = self.description["input_shape"][0]
            return map(self.from_pixels, inputs.pixels(size, self.chunk_size))
        apply = self.from_table if isinstance(inputs, pd.DataFrame) else self.from_array
        starts = range(0, len(inputs), self.chunk_size)
        return (apply(inputs[start : start + self.chunk_size]) for start in starts)

    def from_pixels(self, pixels: np.ndarray) -> np.ndarray:
        return self._call("pixels", pixels=pixels.astype(np.float32))

    def from_array(self, x: np.ndarray) -> np.ndarray:
        if x.shape[1:] != (shape := tuple(self.description["input_shape"])):
            raise UserError(f"The model takes examples of shape {shape}. Received: {x.shape[1:]}")
        return self._call("serving_default", x=x)

    def from_table(self, table: pd.DataFrame, decimal: str = ".") -> np.ndarray:
        spelled = {names.key(name): name for name in table}
        found = {c: c if c in table else spelled.get(names.key(c)) for c in self.columns}
        if missing := [column for column, name in found.items() if name is None]:
            raise UserError(f"The table lacks columns that the model needs: {listing(missing)}")
        own = table[list(found.values())].set_axis(list(found), axis=1)
        typed = tables.convert(own, self.categorical_columns, decimal)
        inputs = {n: typed[column].to_numpy() for n, column in self.description["columns"].items()}
        return self._call("serving_default", **inputs)

    def _call(self, signature: str, /, **inputs: Any) -> np.ndarray:
        answers = self.signatures[signature](**{n: tf.constant(a) for n, a in inputs.items()})
        if self.classes is None:
            return answers["prediction"].numpy()[:, None]
        return answers["probabilities"].numpy()


def kind_of(inputs: Inputs) -> str:
    if isinstance(inputs, Images):
        return "images"
    return "table" if isinstance(inputs, pd.DataFrame) else "array"
