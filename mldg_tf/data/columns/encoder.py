"""The layer that turns a table's raw columns into one matrix, inside the exported model."""

import dataclasses
import keyword
import re
from collections.abc import Iterable, Mapping
from typing import Any, Self

import keras
import tensorflow as tf

from mldg_tf.data.columns import BY_KEY
from mldg_tf.data.columns.base import Column

_RESERVED = ("self", "inputs", "args", "kwargs")


@keras.saving.register_keras_serializable(package="mldg_tf")
class ColumnEncoder(keras.layers.Layer):
    """Maps named inputs, each [N], to one matrix. `types` has each one's `type` and fields."""

    def __init__(self, types: Mapping[str, Mapping[str, Any]], **kwargs: Any):
        super().__init__(**{"autocast": False, **kwargs})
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
        return cls(types, name="encode-table")

    def columns(self) -> dict[str, Column]:
        """Returns each input's column, in the order that `measure` has."""
        return {name: column for _, group in self._groups() for name, column in group.items()}

    def owners(self) -> list[str]:
        """Returns the input that each feature comes from."""
        owners: list[str] = []
        for kind, group in self._groups():
            owners += map(list(group).__getitem__, kind.owners(list(group.values())))
        return owners

    def inputs(self) -> dict[str, keras.KerasTensor]:
        return {n: keras.Input((), dtype=c.dtype, name=n) for n, c in self.columns().items()}

    def measure(self, inputs: Mapping[str, tf.Tensor]) -> tf.Tensor:
        each = (k.measure([*g.values()], [inputs[n] for n in g]) for k, g in self._groups())
        return tf.concat(list(each), axis=1)

    def call(self, inputs: Mapping[str, tf.Tensor]) -> tf.Tensor:
        each = (k.encode([*g.values()], [inputs[n] for n in g]) for k, g in self._groups())
        return tf.concat(
            [tf.cast(block, tf.float32) for blocks in each for block in blocks], axis=1
        )

    def compute_output_spec(self, inputs: Any) -> keras.KerasTensor:
        return keras.KerasTensor((None, len(self.owners())), "float32")

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "types": self.types()}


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
