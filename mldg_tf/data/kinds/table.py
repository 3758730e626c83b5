"""A table, each of whose columns has a type."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from mldg_tf.data import columns, names
from mldg_tf.data.batching.examples import chunked
from mldg_tf.data.columns.encoder import TableEncoder
from mldg_tf.data.formats import table_files
from mldg_tf.data.kinds.base import Contract, Encoder, Kind, Request
from mldg_tf.data.options import ReadOptions
from mldg_tf.errors import UserError, listing, wrong_source


class Table(Kind):
    name, default_backbone = "table", "mlp"

    def __init__(self, values: pd.DataFrame, types: Mapping[str, type[columns.Column]]):
        self.values, self.types = values, types

    def take(self, rows: np.ndarray) -> "Table":
        return Table(self.values.take(rows), self.types)

    def places(self, rows: np.ndarray) -> list[str]:
        return [f"row {line}" for line in self.values.index[rows]]

    def hashes(self) -> tuple[np.ndarray, None]:
        return pd.util.hash_pandas_object(self.values, index=False).to_numpy() | np.uint64(1), None

    def flat(self, rows: np.ndarray) -> pd.DataFrame:
        return self.values.take(rows)

    def encoded_shape(self, image_size: int | None) -> tuple[int, ...]:
        return self.encoder(np.arange(len(self)), standardize=True).shape

    def encoder(self, rows: np.ndarray, standardize: bool) -> Encoder:
        layer = TableEncoder.fitted(self.values, self.types, rows, standardize)

        def apply(table: Table, at: np.ndarray) -> np.ndarray:
            frame, inputs = table.flat(at), layer.columns().items()
            return layer.call({n: tf.constant(frame[c].to_numpy()) for n, c in inputs}).numpy()

        shape = apply(self, rows[:1]).shape[1:]
        return Encoder(layer, shape, apply, lambda _: layer.inputs(), {"columns": layer.columns()})

    @staticmethod
    def signatures(answer: Any, specs: Any) -> dict[str, tuple[Any, Any]]:
        named = {name: tf.TensorSpec(s.shape, s.dtype, name) for name, s in specs.items()}
        return {"serving_default": (answer, named)}

    def requests(self, export: Contract) -> Iterator[Request]:
        parts = chunked(self.values, export.description["input_shape"])
        return (Request(_arguments(part, export, ".")) for part in parts)

    @staticmethod
    def requests_at(source: Path, export: Contract, options: ReadOptions) -> Iterator[Request]:
        if not (source.is_file() and table_files.is_table(source)):
            raise wrong_source("a table", source)
        file = table_files.TableFile(source, list(_types(export)), options)
        found = {file.find(column): kind for column, kind in _types(export).items()}
        for chunk in file.chunks([name for name in found if found[name] is not columns.Number]):
            if len(chunk):
                yield Request(_arguments(chunk, export, file.decimal), names={"row": chunk.index})

    @staticmethod
    def read_options(export: Contract) -> dict[str, Any]:
        types = _types(export)
        texts = sorted(name for name in types if types[name] is columns.Category)
        return {"input_columns": list(types), "drop_columns": (), "categorical_columns": texts}


def _types(export: Contract) -> dict[str, type[columns.Column]]:
    by_dtype = {kind.dtype: kind for kind in columns.TYPES}
    inputs = export.description["columns"].items()
    return {column: by_dtype[export.specs[name].dtype.name] for name, column in inputs}


def _arguments(table: pd.DataFrame, export: Contract, decimal: str) -> dict[str, np.ndarray]:
    index, types = names.Index(table), _types(export)
    if missing := [column for column in types if index.find(column) is None]:
        raise UserError(f"The table lacks columns that the model needs: {listing(missing)}")
    inputs = export.description["columns"].items()
    return {name: types[c].parse(table[index.find(c)], decimal) for name, c in inputs}
