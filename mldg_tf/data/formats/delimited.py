"""CSV and TSV: finding the separator, the header and the decimal mark, then reading in chunks."""

import codecs
import collections
import contextlib
import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import fsspec
import pandas as pd

from mldg_tf.data import gaps, names
from mldg_tf.data.options import ReadOptions
from mldg_tf.errors import UserError

_SAMPLE_BYTES = 2**20
_SAMPLE_ROWS = 500
_SEPARATORS = ",;\t| "

# Maps rows of cells to how many expected names the likeliest header has, and to its index.
FindHeader = Callable[[Sequence[Sequence[Any]]], tuple[int, int]]


class Delimited:
    """A text table, perhaps compressed. Its separator is the one that yields the best header."""

    def __init__(self, path: Path, find_header: FindHeader, options: ReadOptions):
        self._path = path
        text = self._sample(options.encoding)
        parsed = {mark: self._parse(text, mark) for mark in _SEPARATORS}
        if options.column_names:
            self._take_names(parsed, list(options.column_names))
        else:
            self._find_names(parsed, find_header)
        self._body = body = parsed[self._mark][self._skipped :]
        # Rows may end in separators that the header lacks. One more column catches extra cells.
        padded = [len(row) for row in body if not any(row[len(self.header) :])]
        self._width = max([len(self.header), *padded]) + 1

    def _find_names(self, parsed: dict[str, list[list[str]]], find_header: FindHeader) -> None:
        headers = {mark: find_header(rows) for mark, rows in parsed.items()}

        def merit(mark: str) -> tuple[int, bool, int]:
            width = len(parsed[mark][headers[mark][1]])
            return headers[mark][0], mark != " " and width > 1, width  # Names often hold spaces.

        self._mark = max(parsed, key=merit)
        self._skipped = headers[self._mark][1] + 1
        self.header = parsed[self._mark][self._skipped - 1]

    def _take_names(self, parsed: dict[str, list[list[str]]], given: list[str]) -> None:
        """Passes over a title, and a header that only repeats the names."""

        def fitting(mark: str) -> list[bool]:
            count = len(given)
            return [len(row) >= count and any(row) and not any(row[count:]) for row in parsed[mark]]

        self._mark = max(
            "\t;|, ", key=lambda mark: sum(fitting(mark))
        )  # A comma may be a decimal mark.
        rows, fits = parsed[self._mark], fitting(self._mark)
        if 2 * sum(fits) < sum(map(any, rows)) or not any(fits):
            raise UserError(
                f"The rows of {self._path} do not have the {len(given)} cells of column_names."
            )
        self.header, first = given, fits.index(True)
        self._skipped = first + all(
            names.key(a) == names.key(b) for a, b in zip(rows[first], given, strict=False)
        )

    def decimal_mark(self, columns: list[int]) -> str:
        """Returns the mark that the first rows of these columns show, if any."""
        cells = ([row[i] for row in self._body if i < len(row)] for i in columns)
        from mldg_tf.data.columns import numerals  # A header is read without TensorFlow.

        return numerals.decimal_mark(cells, self._mark, self._path)

    def read(
        self, rows: int, text_columns: list[int], decimal: str | None
    ) -> Iterator[pd.DataFrame]:
        columns, markers = range(self._width), gaps.spellings(gaps.AMONG_NUMBERS)
        as_written = {0, *text_columns}
        with self._open() as file:
            lines = io.TextIOWrapper(file, encoding=self._encoding)
            above = itertools.islice(csv.reader(lines, delimiter=self._mark), self._skipped)
            collections.deque(above, maxlen=0)
            for chunk in pd.read_csv(
                lines,
                sep=self._mark,
                decimal=decimal or ".",
                header=None,
                names=columns,
                dtype=dict.fromkeys(text_columns, str),
                keep_default_na=False,
                # The first column keeps its markers, so that a row of them is not taken for blank.
                na_values={i: [""] if i in as_written else markers for i in columns},
                skip_blank_lines=False,
                skipinitialspace=True,
                chunksize=rows,
                low_memory=False,
            ):
                self._check_quotes(chunk)
                self._check_widths(chunk)
                yield chunk.set_axis(chunk.index + self._skipped + 1)

    def _check_quotes(self, chunk: pd.DataFrame) -> None:
        """A quote that is never closed makes one cell of all the rows up to the next quote."""
        separator = re.escape(self._mark) + "(?! )" * (self._mark in ",;")  # Prose has a space.
        for _, column in chunk.select_dtypes("str").items():
            for row, cell in column[column.str.contains("\n", regex=False, na=False)].items():
                each = len(re.findall(separator, cell)) / cell.count("\n")
                if each >= (len(self.header) - 1) * (0.7 if cell.count("\n") > 2 else 1) > 0:
                    raise UserError(
                        f"Row {row + self._skipped + 1} of {self._path} opens a quote that takes "
                        "in the rows after it. Close that quote, or remove it."
                    )

    def _check_widths(self, chunk: pd.DataFrame) -> None:
        # pandas takes the surplus of a long first row for an index.
        shifted = not isinstance(chunk.index, pd.RangeIndex)
        long = chunk.iloc[:, len(self.header) :].notna().any(axis=1).to_numpy()
        if shifted or long.any():
            row = self._skipped + 1 + (0 if shifted else chunk.index[long][0])
            raise UserError(
                f"Row {row} of {self._path} has more cells than the header's {len(self.header)}. "
                f"Text or numbers that contain {self._mark!r} need quotes."
            )

    def _open(self) -> Any:
        compression = fsspec.utils.infer_compression(self._path.name.lower())
        return fsspec.core.OpenFile(fsspec.filesystem("file"), str(self._path), "rb", compression)

    def _sample(self, encoding: str | None) -> str:
        with self._open() as file:
            sample = file.read(_SAMPLE_BYTES)
        self._encoding = encoding or json.detect_encoding(sample)  # UTF-8, -16 or -32.
        try:
            decoder = codecs.getincrementaldecoder(self._encoding)()
        except LookupError as error:
            raise UserError(f"Unknown encoding: {encoding!r}") from error
        text = decoder.decode(sample).removeprefix("\ufeff")
        if "\0" in text:
            raise UserError(f"{self._path} is not a text file.")
        if not text.strip():
            raise UserError(f"{self._path} is empty.")
        return text

    @staticmethod
    def _parse(text: str, mark: str) -> list[list[str]]:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=mark, skipinitialspace=True)
        rows: list[list[str]] = []
        # Under a wrong separator, a wide row can pass the csv module's limit on one cell.
        with contextlib.suppress(csv.Error):
            rows.extend(itertools.islice(reader, _SAMPLE_ROWS))
        return rows or [[]]
