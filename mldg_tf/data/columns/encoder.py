"""The layer that turns a table's raw columns into one matrix, inside the exported model."""

import dataclasses
import keyword
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from mldg_tf.data.columns import BY_KEY, Prose
from mldg_tf.data.columns.base import Column
from mldg_tf.networks import sentences

_RESERVED = ("self", "inputs", "args", "kwargs")


@keras.saving.register_keras_serializable(package="mldg_tf")
class ColumnEncoder(keras.layers.Layer):
    """Maps named inputs, each [N], to one matrix. `types` has each one's `type` and fields.

    `reader` is the sentence encoder of its columns of prose.
    """

    def __init__(self, types: Mapping[str, Mapping[str, Any]], reader: Any = None, **kwargs: Any):
        super().__init__(**{"autocast": False, **kwargs})
        self.reader = reader
        groups: dict[type[Column], dict[str, Column]] = {}
        for name, fields in types.items():
            kind, own = BY_KEY[fields["type"]], {k: v for k, v in fields.items() if k != "type"}
            groups.setdefault(kind, {})[name] = kind(**own)
        # Closures keep Keras from wrapping thousands of entries for tracking.
        self.types, self._groups = lambda: types, lambda: groups.items()
        self.supports_jit = False

    @classmethod
    def of(cls, columns: Mapping[str, Column]) -> Self:
        types = {name: {"type": c.key, **dataclasses.asdict(c)} for name, c in columns.items()}
        encoder = next(
            (fields["encoder"] for fields in types.values() if fields.get("encoder")), None
        )
        return cls(types, encoder and sentences.load(encoder), name="encode-table")

    def columns(self) -> dict[str, Column]:
        """Returns each input's column, in the order that `measure` has."""
        return {name: column for _, group in self._groups() for name, column in group.items()}

    def owners(self) -> list[str]:
        """Returns the input that each feature comes from."""
        owners: list[str] = []
        for kind, group in self._groups():
            owners += map(list(group).__getitem__, kind.owners(list(group.values())))
        return owners

    def prose(self) -> dict[str, Prose]:
        return {name: c for name, c in self.columns().items() if isinstance(c, Prose)}

    def views(self) -> dict[str, np.ndarray]:
        """Returns, for each way of reading prose, its features and those of all other columns.

        Under "" are the other columns' alone.
        """
        owners, ways = np.array(self.owners()), np.full(len(self.owners()), "", object)
        for name, column in self.prose().items():
            ways[owners == name] = column.views
        return {way: np.flatnonzero((ways == way) | (ways == "")) for way in sorted({*ways})}

    def inputs(self) -> dict[str, keras.KerasTensor]:
        return {n: keras.Input((), dtype=c.dtype, name=n) for n, c in self.columns().items()}

    def measure(self, inputs: Mapping[str, tf.Tensor]) -> tf.Tensor:
        each = (k.measure([*g.values()], [inputs[n] for n in g]) for k, g in self._groups())
        return tf.concat(list(each), axis=1)

    def call(self, inputs: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return self.encode(inputs, lambda name: self.reader.vectors(Prose.cleaned(inputs[name])))

    def encode(self, inputs: Mapping[str, Any], vectors: Callable[[str], Any]) -> tf.Tensor:
        """`vectors` gives the sentence encoder's outputs for an input."""
        read = {n: (inputs[n], c.encoder and vectors(n)) for n, c in self.prose().items()}
        inputs = {**inputs, **read}
        each = (k.encode([*g.values()], [inputs[n] for n in g]) for k, g in self._groups())
        return tf.concat(
            [tf.cast(block, tf.float32) for blocks in each for block in blocks], axis=1
        )

    def compute_output_spec(self, inputs: Any) -> keras.KerasTensor:
        return keras.KerasTensor((None, len(self.owners())), "float32")

    def get_config(self) -> dict[str, Any]:
        reader = keras.saving.serialize_keras_object(self.reader)
        return {**super().get_config(), "types": self.types(), "reader": reader}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(
            **config | {"reader": keras.saving.deserialize_keras_object(config.get("reader"))}
        )


def input_names(columns: Iterable[str]) -> list[str]:
    """Spells column names as the identifiers that a SavedModel signature allows."""
    names: dict[str, str] = {}
    for column in columns:
        name = re.sub(r"\W", "_", column, flags=re.ASCII)
        name = name if name[:1].isalpha() else f"x{name}"
        while name.lower() in names or keyword.iskeyword(name) or name in _RESERVED:
            name += "_"
        names[name.lower()] = name
    return list(names.values())
