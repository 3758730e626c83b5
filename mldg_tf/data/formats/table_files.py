"""CSV, TSV, Parquet and xlsx files as chunks of rows, however they were saved."""

import collections
import csv
import dataclasses
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.dataset

from mldg_tf.data import names
from mldg_tf.data.formats.delimited import Delimited
from mldg_tf.data.options import ReadOptions
from mldg_tf.errors import MissingColumnError, UserError, listing

type Source = Path | pd.DataFrame

MOST_COLUMNS = 5_000
SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".data", ".dat", ".parquet", ".pq", ".xlsx", ".xlsm")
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


def is_table(source: Source) -> bool:
    return (
        isinstance(source, pd.DataFrame)
        or _is_parquet(source)
        or (
            source.is_file()
            and source.suffix.lower() != ".npz"
            and any(suffix.lower() in SUFFIXES for suffix in source.suffixes[-2:])
        )
    )


def stem(name: str) -> str:
    """Returns a file's name without its folder, its kind and its compression."""
    return re.sub(rf"(?i)({'|'.join(map(re.escape, SUFFIXES))})(\.\w+)?$", "", Path(name).name)


def _is_parquet(path: Path) -> bool:
    """Pandas also writes `df.parquet.gzip`, and a folder of parts."""
    if path.is_dir():
        first = next((f for f in path.rglob("[!._]*") if f.is_file()), None)
        return first is not None and _is_parquet(first) and _is_part(first, path)
    return path.is_file() and any(s.lower() in (".parquet", ".pq") for s in path.suffixes[-2:])


def _is_part(file: Path, folder: Path) -> bool:
    """Whether a file is a piece of one table, and not the table of one site."""
    numbered = re.match(r"(?i)(part|chunk|data)[-_.]?\d|[0-9a-f]{32}", file.name)
    return bool(
        numbered or "=" in str(file.relative_to(folder)) or folder.suffix in (".parquet", ".pq")
    )


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


class TableFile:
    """A table whose header is the first row that has the `expected` columns, or a data frame.

    Attributes:
        columns: The cleaned names, with "" for a column that has none.
        options: How to read its cells. `settle_decimal` adds the mark that the file shows.
    """

    notes: Sequence[str] = ()
    _read: Callable[[int, list[int]], Iterator[pd.DataFrame]]

    def __init__(self, source: Source, expected: Sequence[str], options: ReadOptions):
        path = self.path = Path("the data frame") if isinstance(source, pd.DataFrame) else source
        self.options, self._expected = options, {names.key(name) for name in expected}
        self._text, self._has_blank_rows = None, False
        if options.column_names and (
            isinstance(source, pd.DataFrame) or _is_parquet(path) or is_workbook(path)
        ):
            raise UserError(f"`column_names` is for text files. Received: {path}")
        try:
            if isinstance(source, pd.DataFrame):
                header = self._open_frame(source, source.columns)
            elif _is_parquet(path):
                header = self._open_parquet()
            elif is_workbook(path):
                header, self._has_blank_rows = self._open_workbook(options.sheet), True
            else:
                self._text = text = Delimited(path, self._header_row, options)
                header, self._has_blank_rows = text.header, True
                self._read = lambda rows, written: text.read(rows, written, self.options.decimal)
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
                f"{self.path} has no column {name!r}. Its columns are: {known}", name
            )
        return found

    def paths(self, cells: pd.Series) -> pd.Series:
        """Returns a column of paths, as seen from the folder that `path` is in."""
        return cells

    def check_all_have(self, column: str) -> None:
        """Refuses a column that some of the files lack, if there are several."""

    def id_columns(self, remembered: Mapping[str, Any]) -> list[str]:
        """Returns the `id_column` that is asked for, or else that of training if it is here."""
        if self.options.id_column:
            return [self.find(self.options.id_column)]
        return list(filter(None, [self.index.find(remembered.get("id_column"))]))

    def settle_decimal(self, columns: Collection[str]) -> None:
        """Only the columns that may hold numbers have a say in the decimal mark."""
        if self._text and not self.options.decimal:
            mark = self._text.decimal_mark(self._positions(columns))
            self.options = dataclasses.replace(self.options, decimal=mark or None)

    def _positions(self, columns: Collection[str]) -> list[int]:
        wanted = set(columns)
        return [index for index, name in enumerate(self.columns) if name in wanted]

    def chunks(self, text_columns: Collection[str] = ()) -> Iterator[pd.DataFrame]:
        """Yields the named columns of the rows that are not blank, indexed by row number."""
        rows = max(1, _CHUNK_CELLS // len(self.columns))
        named = [index for index, name in enumerate(self.columns) if name]
        try:
            for chunk in self._read(rows, self._positions(text_columns)):
                chunk = chunk.iloc[:, named].set_axis([self.columns[i] for i in named], axis=1)
                chunk = chunk.assign(
                    **{n: _in_numpy(chunk[n]) for n, t in chunk.dtypes.items() if t.kind in "mM"}
                )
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
        file = pyarrow.dataset.dataset(self.path, format="parquet", partitioning="hive")

        def read(rows: int, _: list[int]) -> Iterator[pd.DataFrame]:
            first = 1
            for batch in file.to_batches(batch_size=rows, batch_readahead=1, fragment_readahead=1):
                chunk = batch.to_pandas(ignore_metadata=True)
                yield chunk.set_axis(range(first, first + len(chunk)))
                first += len(chunk)

        self._read = read
        return [re.sub(r"^__index_level_\d+__$", "", name) for name in file.schema.names]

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
        return self._open_frame(body, cells.iloc[header])

    def _open_frame(self, body: pd.DataFrame, header: Any) -> list[Any]:
        self._read = lambda rows, _: (body.iloc[i : i + rows] for i in range(0, len(body), rows))
        return list(header)


def _in_numpy(times: pd.Series) -> pd.Series:
    """Makes durations seconds, and Arrow's dates NumPy's."""
    if times.dtype.kind == "m":
        return times.dt.total_seconds().astype(float)
    return pd.to_datetime(times.astype(object)) if isinstance(times.dtype, pd.ArrowDtype) else times


def _blank_rows(chunk: pd.DataFrame) -> Any:
    blank = chunk.select_dtypes("number").isna().all(axis=1).to_numpy(copy=True)
    for name in chunk.select_dtypes(exclude="number"):
        if blank.any():
            blank[blank] = names.texts(chunk[name][blank]) == ""
    return blank
