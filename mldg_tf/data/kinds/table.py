"""A table, each of whose columns has a type."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from mldg_tf.data import locating, names
from mldg_tf.data.batching.examples import chunked
from mldg_tf.data.columns import Category, Column, Date, Number, Prose, format1
from mldg_tf.data.columns.encoder import ColumnEncoder, input_names
from mldg_tf.data.formats import site_files
from mldg_tf.data.kinds.base import Contract, Encoder, Gauge, Kind, Request
from mldg_tf.data.options import ReadOptions
from mldg_tf.errors import UserError, listing, wrong_source

_NOISY_BITS = np.uint64(8)  # Of a float64, in which two parsers of the same digits can differ.


class Table(Kind):
    """`types` has the columns that are inputs, so it leaves identifiers out.

    `written` keeps the cells that were text, since an export may read them as another type.
    """

    name, default_backbone = "table", "mlp"

    def __init__(
        self,
        values: pd.DataFrame,
        types: Mapping[str, Column],
        written: pd.DataFrame,
        options: ReadOptions,
    ):
        self.values, self.types, self._written, self._options = values, types, written, options

    def take(self, rows: np.ndarray) -> Table:
        return Table(self.values.take(rows), self.types, self._written.take(rows), self._options)

    def places(self, rows: np.ndarray) -> list[str]:
        return [f"row {line}" for line in self.values.index[rows]]

    def hashes(self) -> tuple[np.ndarray, None]:
        digests = np.zeros(len(self), np.uint64)
        for name in self.types:
            column = self.values[name]
            if column.dtype == np.float64:
                bits = (column.fillna(np.inf).to_numpy() + 0.0).view(np.uint64)
                column = pd.Series(
                    (bits + (np.uint64(1) << _NOISY_BITS) // np.uint64(2)) >> _NOISY_BITS
                )
            digests = pd.util.hash_array(
                digests ^ pd.util.hash_pandas_object(column, False).to_numpy()
            )
        return digests | np.uint64(1), None

    def flat(self, rows: np.ndarray) -> pd.DataFrame:
        return self.values.take(rows)[list(self.types)]

    def encoded_shape(self, image_size: int | None) -> tuple[int, ...]:
        return self.encoder(np.arange(len(self)), standardize=True).shape

    def encoder(self, rows: np.ndarray, standardize: bool) -> Encoder:
        inputs = dict(zip(input_names(self.types), self.types, strict=True))
        fitted = {
            n: self.types[c].fit(self.values[c].iloc[rows], standardize) for n, c in inputs.items()
        }
        layer = ColumnEncoder.of(fitted)
        if not (width := len(layer.owners())):
            raise UserError(
                f"No column is left to learn from: {listing(map(repr, self.values))} hold row "
                "numbers, keys or names. To use one, list it in input_columns or text_columns."
            )

        def apply(table: Table, at: np.ndarray) -> np.ndarray:
            frame = table.values.take(at)
            arguments = {n: tf.constant(fitted[n].argument(frame[c])) for n, c in inputs.items()}
            return layer.encode(
                arguments, lambda n: layer.prose()[n].vectors(frame[inputs[n]])
            ).numpy()

        about = {"columns": inputs, "types": layer.types(), "features": width}
        return Encoder(layer, (width,), apply, lambda _: layer.inputs(), about, layer.views())

    @staticmethod
    def signatures(answer: Any, specs: Any, export: Contract) -> dict[str, tuple[Any, Any]]:
        named = {name: tf.TensorSpec(s.shape, s.dtype, name) for name, s in specs.items()}
        return {"serving_default": (answer, named)}

    def requests(self, export: Contract) -> Iterator[Request]:
        index, needed = names.Index(self.values), _columns(export)
        if missing := [column for column, _ in needed.values() if index.find(column) is None]:
            raise UserError(f"The table lacks columns that the model needs: {listing(missing)}")
        found = {name: index.find(column) for name, (column, _) in needed.items()}
        cells = {
            n: (self._written if self._reads_anew(c, needed[n][1]) else self.values)[c]
            for n, c in found.items()
        }
        return _requests(
            {n: needed[n][1].parse(cells[n], self._options) for n in needed}, needed, export
        )

    def _reads_anew(self, name: str | None, kind: Column) -> bool:
        """Dates stay as they are: all rows of their file have had a say in their order."""
        return name in self._written and not (
            kind.trait == "time" and self.values[name].dtype.kind == "M"
        )

    @staticmethod
    def requests_at(source: Any, export: Contract, options: ReadOptions) -> Iterator[Request]:
        if isinstance(source, np.ndarray) or not site_files.holds_tables(source):
            raise wrong_source("a table", source)
        needed, read = _columns(export), export.description["read"]
        about = export.description
        file = locating.table_for(source, about["columns"].values(), about, options)
        found = {name: file.find(column) for name, (column, _) in needed.items()}
        file.settle_decimal(
            [found[n] for n, (_, kind) in needed.items() if not isinstance(kind, Category | Prose)]
        )
        carried = file.id_columns(read)
        domain = file.index.find(locating.domain_column(about))
        written = [found[name] for name, (_, kind) in needed.items() if kind.dtype == "string"]
        kinds, first = {name: kind for name, (_, kind) in needed.items()}, True
        for chunk in file.chunks([*written, *carried, *filter(None, [domain])]):
            kinds = _settled(kinds, {n: chunk[found[n]] for n in kinds}, file.options, first)
            first = False
            values = {n: kind.parse(chunk[found[n]], file.options) for n, kind in kinds.items()}
            parts = chunked(chunk[[*{*carried, domain} - {None}]], export.chunk_shape)
            for part, request in zip(parts, _requests(values, needed, export), strict=True):
                labels = {"row": part.index} | {name: part[name].to_numpy() for name in carried}
                domains = names.texts(part[domain]) if domain else None
                yield Request(request.arguments, names=labels, domains=domains)

    @staticmethod
    def gauge(export: Contract) -> Gauge | None:
        if "types" not in export.description:
            return None
        layer, titles = ColumnEncoder(export.description["types"]), export.description["columns"]

        def measure(arguments: Mapping[str, Any]) -> np.ndarray:
            return layer.measure({n: tf.constant(a) for n, a in arguments.items()}).numpy()

        traits = {titles[name]: column.trait for name, column in layer.columns().items()}
        return Gauge(traits, [titles[name] for name in layer.owners()], measure)

    @staticmethod
    def read_options(export: Contract) -> dict[str, Any]:
        unused = dict.fromkeys(
            ("input_columns", "drop_columns", "categorical_columns", "text_columns"), ()
        )
        return {**unused, "id_column": None, "column_types": dict(_columns(export).values())}


def _settled(
    kinds: Mapping[str, Column], cells: Mapping[str, pd.Series], options: ReadOptions, first: bool
) -> dict[str, Column]:
    """Lets a file's first chunk say how it spells its columns. A later one must agree."""
    found = {name: kind.settled(cells[name], options) for name, kind in kinds.items()}
    for name, kind in kinds.items():
        if not first and isinstance(kind, Date) and kind.order and found[name] != kind:
            raise UserError(
                f"Early rows of column {cells[name].name!r} were read in one order of day and "
                "month, but a later row needs the other. Pass date_order=dmy or date_order=mdy."
            )
    return found


def _columns(export: Contract) -> dict[str, tuple[str, Column]]:
    """Returns the title and the type of each input's column."""
    about = export.description
    if "types" in about:
        types = ColumnEncoder(about["types"]).columns()
    else:
        types = {
            n: format1.Text() if s.dtype == tf.string else Number() for n, s in export.specs.items()
        }
    return {name: (title, types[name]) for name, title in about["columns"].items()}


def _requests(
    values: Mapping[str, Any], columns: Mapping[str, tuple[str, Column]], export: Contract
) -> Iterator[Request]:
    for rows in chunked(np.arange(len(next(iter(values.values())))), export.chunk_shape):
        yield Request({name: columns[name][1].argument(own[rows]) for name, own in values.items()})
