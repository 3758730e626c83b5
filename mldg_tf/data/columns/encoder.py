"""The layer that turns a table's raw columns into one matrix, inside the exported model."""

import keyword
import re
from collections.abc import Iterable, Mapping
from typing import Any, Self

import keras
import pandas as pd
import tensorflow as tf

from mldg_tf.data.columns import TYPES
from mldg_tf.data.columns.base import Column

_RESERVED = ("self", "inputs", "args", "kwargs")


@keras.saving.register_keras_serializable(package="mldg_tf")
class TableEncoder(keras.layers.Layer):
    """Maps named raw columns, each of shape [N], to one matrix.

    Args:
        standardize: If false, numbers keep their units, and gaps set no flag.
        **kwargs: Under each type's key, the spec of each input, with its `column` name.
    """

    def __init__(self, standardize: bool = True, **kwargs: Any):
        sections = {kind: kwargs.pop(kind.key, {}) for kind in TYPES}
        super().__init__(**kwargs)
        # A closure keeps Keras from wrapping thousands of entries for tracking.
        self._sections = lambda: sections
        self.supports_jit, self.standardize = False, standardize

    @classmethod
    def fitted(
        cls, table: pd.DataFrame, types: Mapping[str, type[Column]], rows: Any, standardize: bool
    ) -> Self:
        """Learns means, scales and vocabularies from these rows alone."""
        sections: dict[str, Any] = {kind.key: {} for kind in TYPES}
        for name, column in zip(_input_names(table), table, strict=True):
            spec = types[column].fit(table[column].iloc[rows], standardize)
            sections[types[column].key][name] = {"column": column, **spec}
        return cls(standardize, name="encode-table", **sections)

    def inputs(self) -> dict[str, keras.KerasTensor]:
        types = {name: kind.dtype for kind, specs in self._sections().items() for name in specs}
        return {name: keras.Input((), dtype=dtype, name=name) for name, dtype in types.items()}

    def columns(self) -> dict[str, str]:
        """Maps each input's name to the name of its column."""
        return {n: spec["column"] for s in self._sections().values() for n, spec in s.items()}

    def call(self, columns: Mapping[str, tf.Tensor]) -> tf.Tensor:
        parts = []
        for kind, specs in self._sections().items():
            if specs:
                own = [columns[name] for name in specs]
                parts += kind.encode(own, list(specs.values()), self.standardize)
        return tf.concat([tf.cast(part, tf.float32) for part in parts], axis=1)

    def compute_output_spec(self, columns: Any) -> keras.KerasTensor:
        widths = (sum(map(kind.width, s.values())) for kind, s in self._sections().items())
        return keras.KerasTensor((None, sum(widths)), "float32")

    def get_config(self) -> dict[str, Any]:
        sections = {kind.key: specs for kind, specs in self._sections().items()}
        return {**super().get_config(), **sections, "standardize": self.standardize}


def _input_names(columns: Iterable[str]) -> list[str]:
    """Spells column names as the identifiers that a SavedModel signature allows."""
    names: dict[str, str] = {}
    for column in columns:
        name = re.sub(r"\W", "_", column, flags=re.ASCII)
        name = name if name[:1].isalpha() else f"x{name}"
        while name.lower() in names or keyword.iskeyword(name) or name in _RESERVED:
            name += "_"
        names[name.lower()] = name
    return list(names.values())
