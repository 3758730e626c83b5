"""CSV, TSV, Parquet and xlsx files as chunks of rows, however they were saved."""

import collections
import csv
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet

from mldg_tf.data import names
from mldg_tf.data.formats.delimited import Delimited
from mldg_tf.data.options import ReadOptions
from mldg_tf.errors import MissingColumnError, UserError, listing

MOST_COLUMNS = 5_000
SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".parquet", ".pq", ".xlsx", ".xlsm")
_CHUNK_CELLS = 4_000_000
_MOST_TITLE_ROWS = 50
_ENCODING_ADVICE = " Save it as UTF-8, or pass its encoding (often encoding=cp1252)."
_UNREADABLE = (
    EOFError,
    UnicodeError,
    OSError,
    csv.Error,
    lzma.LZMAError,
    zlib.error,
    zipfile.BadZipFile,
    pd.errors.ParserError,
    pyarrow.ArrowException,
)


def is_table(path: Path) -> bool:
    return any(suffix.lower() in SUFFIXES for suffix in path.suffixes[-2:])


class TableFile:
    """A table whose header is the first row that has the `expected` columns.

    Attributes:
        columns: The cleaned names, with "" for a column that has none.
        decimal: The decimal mark of numbers that are written as text, or "" if unknown.
    """

    _read: Callable[[int, list[int]], Iterator[pd.DataFrame]]

    def __init__(self, path: Path, expected: Sequence[str], options: ReadOptions):
        self.path, self.decimal = path, options.decimal or "."
        self._expected = {names.key(name) for name in expected}
        suffix = path.suffix.lower()
        self._has_blank_rows = suffix not in (".parquet", ".pq")
        try:
            if suffix in (".parquet", ".pq"):
                header = self._open_parquet()
            elif suffix in (".xlsx", ".xlsm"):
                header = self._open_workbook(options.sheet)
            else:
                text = Delimited(path, self._header_row, options)
                header, self.decimal, self._read = text.header, text.decimal, text.read
        except _UNREADABLE as error:
            raise self._unreadable(error) from error
        self.columns = [names.as_text(name) for name in header]
        self.index = names.Index(filter(None, self.columns))
        if len(header) > MOST_COLUMNS:
            raise UserError(
                f"{path} has {len(header):,} columns, over the limit of {MOST_COLUMNS:,}."
            )
        counts = collections.Counter(filter(None, self.columns))
        if twice := [name for name, count in counts.items() if count > 1]:
            raise UserError(f"{path} has several columns named {listing(twice)}.")

    def find(self, name: str) -> str:
        """Returns the column that a user means, whatever its letter case."""
        if (found := self.index.find(name)) is None:
            known = listing(filter(None, self.columns))
            raise MissingColumnError(
                f"{self.path} has no column {name!r}. Its columns are: {known}"
            )
        return found

    def chunks(self, text_columns: Collection[str] = ()) -> Iterator[pd.DataFrame]:
        """Yields the named columns of the rows that are not blank, indexed by row number."""
        rows = max(1, _CHUNK_CELLS // len(self.columns))
        named = [index for index, name in enumerate(self.columns) if name]
        try:
            for chunk in self._read(rows, [self.columns.index(name) for name in text_columns]):
                chunk = chunk.iloc[:, named].set_axis([self.columns[i] for i in named], axis=1)
                yield chunk[~_blank_rows(chunk)] if self._has_blank_rows else chunk
        except _UNREADABLE as error:
            raise self._unreadable(error) from error

    def _unreadable(self, error: Exception) -> UserError:
        advice = _ENCODING_ADVICE if isinstance(error, UnicodeError) else ""
        return UserError(f"Could not read {self.path}: {' '.join(str(error).split())}.{advice}")

    def _header_row(self, rows: Sequence[Sequence[Any]]) -> tuple[int, int]:
        """Returns how many expected names the likeliest header has, and its index."""

        def merit(index: int) -> tuple[int, int, int]:
            cells = {names.key(cell) for cell in rows[index][: 2 * MOST_COLUMNS]} - {""}
            return len(cells & self._expected), len(cells), -index

        found, _, position = max(
            map(merit, range(min(len(rows), _MOST_TITLE_ROWS))), default=(0, 0, 0)
        )
        return found, -position

    def _open_parquet(self) -> list[str]:
        file = pyarrow.parquet.ParquetFile(self.path)

        def read(rows: int, _: list[int]) -> Iterator[pd.DataFrame]:
            first = 1
            for batch in file.iter_batches(rows):
                chunk = batch.to_pandas(ignore_metadata=True)
                yield chunk.set_axis(range(first, first + len(chunk)))
                first += len(chunk)

        self._read = read
        return [re.sub(r"^__index_level_\d+__$", "", name) for name in file.schema_arrow.names]

    def _open_workbook(self, sheet: str | None) -> list[Any]:
        try:
            sheets = pd.read_excel(
                self.path, sheet_name=None, header=None, na_filter=False, engine="openpyxl"
            )
        except (KeyError, ValueError) as error:
            raise self._unreadable(error) from error
        headers = {
            name: self._header_row(cells.head(_MOST_TITLE_ROWS).to_numpy().tolist())
            for name, cells in sheets.items()
            if not cells.empty and (sheet is None or name == names.Index(sheets).find(sheet))
        }
        best = [name for name, (found, _) in headers.items() if found == max(headers.values())[0]]
        if len(best) != 1:
            raise UserError(
                f"Pass the sheet of {self.path} that holds the table: {listing(sheets)}"
            )
        cells, header = sheets[best[0]], headers[best[0]][1]
        body = cells.iloc[header + 1 :].set_axis(range(header + 2, len(cells) + 1)).infer_objects()
        self._read = lambda rows, _: (body.iloc[i : i + rows] for i in range(0, len(body), rows))
        return cells.iloc[header].tolist()


def _blank_rows(chunk: pd.DataFrame) -> Any:
    blank = chunk.select_dtypes("number").isna().all(axis=1).to_numpy(copy=True)
    for name in chunk.select_dtypes(exclude="number"):
        if blank.any():
            blank[blank] = names.texts(chunk[name][blank]) == ""
    return blank
