"""Windows of equal length, cut from a long table of samples."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mldg_tf.data import locating, names, scaling
from mldg_tf.data.batching.examples import chunked
from mldg_tf.data.columns import Number
from mldg_tf.data.formats import cutting, site_files
from mldg_tf.data.kinds.array import Array
from mldg_tf.data.kinds.base import Contract, Encoder, Gauge, Request
from mldg_tf.data.options import ReadOptions
from mldg_tf.errors import UserError, wrong_source


class Windows(Array):
    """Values [windows, samples, channels]. `starts` has the row at which each window begins."""

    name = "windows"
    default_backbone = "cnn"

    def __init__(self, values: np.ndarray, channels: Mapping[str, Number], starts: np.ndarray):
        super().__init__(values)
        self.channels, self._starts = channels, starts

    @classmethod
    def of(
        cls,
        table: pd.DataFrame,
        channels: Mapping[str, Number],
        rows: np.ndarray,
        options: ReadOptions,
    ) -> Windows:
        values = np.stack([kind.parse(table[n], options) for n, kind in channels.items()], axis=1)
        scaling.check_float32(np.nan_to_num(values, nan=np.nanmedian(values)), "Some channels")
        return cls(values.astype(np.float32)[rows], channels, table.index.to_numpy()[rows[:, 0]])

    def take(self, rows: np.ndarray) -> Windows:
        return Windows(self.values[rows], self.channels, self._starts[rows])

    def places(self, rows: np.ndarray) -> list[str]:
        return [f"the window from row {row}" for row in self._starts[rows]]

    def encoder(self, rows: np.ndarray, standardize: bool) -> Encoder:
        encoder = super().encoder(rows, standardize)
        channels = {name: dataclasses.asdict(kind) for name, kind in self.channels.items()}
        return dataclasses.replace(
            encoder, description={**encoder.description, "channels": channels}
        )

    @staticmethod
    def cut_at(
        source: Any, export: Contract, options: ReadOptions
    ) -> tuple[Windows, pd.DataFrame, Any]:
        """Returns a file's windows, their names, and any label cells with each one's rows."""
        if isinstance(source, np.ndarray) or not site_files.holds_tables(source):
            raise wrong_source("a table of samples", source)
        read, kinds = export.description["read"], _channels(export)
        domain = locating.domain_column(export.description)
        file = locating.table_for(source, kinds, export.description, options)
        channels = {file.find(name): kind for name, kind in kinds.items()}
        recording, time = (
            read.get(n) and file.find(read[n]) for n in ("recording_column", "time_column")
        )
        label = options.label_column and file.find(options.label_column)
        label = label or file.index.find(read.get("label_column", "label"))
        site = file.index.find(domain)
        file.settle_decimal([*channels, *filter(None, [time])])
        group = file.index.find(read.get("group_column"))
        carried = [*filter(None, [site, group, recording]), *file.id_columns(read)]
        if not (parts := list(file.chunks([*carried, *filter(None, [label])]))):
            raise UserError(f"{file.path} has a header but no rows.")
        table, classes = pd.concat(parts), label if export.description["classes"] else None
        rows = cutting.cut(table, file, (site, group, recording, time, classes), read["window"])
        named = {"first_row": table.index[rows[:, 0]], "last_row": table.index[rows[:, -1]]}
        named |= {
            name: table[name].to_numpy()[rows[:, 0]] for name in [*carried, *filter(None, [time])]
        }
        windows = Windows.of(table, channels, rows, file.options)
        return windows, pd.DataFrame(named), label and (table[label], rows, file.options)

    @staticmethod
    def requests_at(source: Any, export: Contract, options: ReadOptions) -> Iterator[Request]:
        if isinstance(source, np.ndarray):
            yield from Array.requests_at(source, export, options)
            return
        windows, named, _ = Windows.cut_at(source, export, options)
        site = names.Index(named).find(locating.domain_column(export.description))
        for part, request in zip(
            chunked(named, export.chunk_shape), windows.requests(export), strict=True
        ):
            domains = names.texts(part[site]) if site else None
            yield Request(request.arguments, names=part.to_dict("list"), domains=domains)

    @staticmethod
    def gauge(export: Contract) -> Gauge | None:
        gauge, titles = Array.gauge(export), list(export.description["channels"])
        return gauge and Gauge(dict.fromkeys(titles, "number"), titles, gauge.measure)

    @staticmethod
    def read_options(export: Contract) -> dict[str, Any]:
        unused = dict.fromkeys(("input_columns", "drop_columns"), ())
        return {**unused, "id_column": None, "column_types": _channels(export)}


def _channels(export: Contract) -> dict[str, Number]:
    return {name: Number(**fields) for name, fields in export.description["channels"].items()}
