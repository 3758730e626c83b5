"""Columns of numbers, and of flags."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import tensorflow as tf

from mldg_tf.data import gaps, scaling
from mldg_tf.data.columns import cells as text
from mldg_tf.data.columns import numerals
from mldg_tf.data.columns.base import Column
from mldg_tf.data.options import ReadOptions
from mldg_tf.data.scaling import Scale

_FEW = 20  # With no more distinct values, "1st" and "2nd" or "<30" and ">30" are categories.
_MOST_ROUNDING = 1e-3  # In deviations. If float32 loses more, the input is float64.
_ADVICE = (
    "Correct the cell, pass `decimal`, or name the column in categorical_columns or drop_columns."
)


@dataclasses.dataclass(frozen=True)
class Number(Column):
    """A number is scaled and bounded. A gap takes the centre, and is marked if the sources had any.

    An export takes floats, or text if the training table's cells had units or a limit's sign.
    """

    key = "number"
    dtype: str = "float32"
    unit: str = ""
    decimal: str = "."
    is_flag: bool = False  # Whether words such as "yes" count as 1 and 0.
    scale: Sequence[float] = ()  # The fields of a `Scale`.
    has_gaps: bool = False
    keeps_units: bool = False

    @classmethod
    def recognised(cls, cells: pd.Series, options: ReadOptions) -> Self | None:
        if is_plain(cells):
            return cls()
        texts, counts = text.sample(cells, gaps.AMONG_NUMBERS)
        like = numerals.looks_like(texts).numpy()
        if (
            len(counts)
            and counts[like].sum() <= counts.sum() / 2
            and (like.mean() < 0.8 or like.sum() < 10)
        ):
            return None
        units = pd.Series(counts[like]).groupby(numerals.units(texts).numpy()[like]).sum()
        limits = text.matches(texts, f"{numerals.LIMIT}.*").numpy()
        named = (
            units[[bool(name) for name in units.index]]
            .sort_values(ascending=False)
            .rename(bytes.decode)
        )
        usual = text.matches(
            tf.constant(list(named.index), tf.string), numerals.USUAL_UNITS
        ).numpy()
        if len(counts) <= _FEW and (
            2 * limits.sum() > len(limits) or (len(named) > 1 and not usual.any())
        ):
            return None
        # A rare letter after a number is a slip, which `parse` will name.
        unit = (
            named.index[0] if len(named) and (usual[0] or 2 * named.iloc[0] > units.sum()) else ""
        )
        dtype = "string" if unit or limits.any() else "float32"
        return cls(dtype, unit, _decimal(cells, options) or ".")

    def parse(self, cells: pd.Series, options: ReadOptions) -> np.ndarray:
        if is_plain(cells) or pd.api.types.is_bool_dtype(cells):
            values = cells.to_numpy(np.float64, na_value=np.nan)
        else:
            # A workbook's column can hold numbers beside text.
            typed = (
                cells.map(type).isin([int, float]).to_numpy() if cells.dtype == object else False
            )
            texts, codes = text.distinct(written := cells.mask(typed | np.zeros(len(cells), bool)))
            values = self.read(texts, _decimal(written, options) or None).numpy()[codes]
            if np.any(typed):
                values[typed] = cells[typed].to_numpy(np.float64)
            units = numerals.units(texts).numpy()[codes]
            if (named := units[(units != b"") & np.isfinite(values)]).size:
                holds = f"numbers in {named[0].decode()}"
                text.check(cells, (units != b"") & (units != named[0]), holds, "Use one unit.")
            if (percent := units == b"%").any():
                advice = "Write all of them with the sign, or none."
                text.check(cells, ~percent & (np.abs(values) > 1), "percents", advice)
        holds = f"numbers in {self.unit}" if self.unit else "numbers"
        text.check(cells, np.abs(values) > np.finfo(np.float32).max, holds, _ADVICE)
        return values

    def read(self, texts: tf.Tensor, decimal: str | None = None) -> tf.Tensor:
        mark = self.decimal if decimal is None else decimal
        return numerals.read(texts, mark, self.unit, self.is_flag)

    def fit(self, values: pd.Series, standardize: bool) -> Self:
        x = values.to_numpy(np.float64)
        known, scale = x[~np.isnan(x)], Scale.fitted(x)
        rounding = np.abs(known - known.astype(np.float32)).max(initial=0) * scale.factor
        if not standardize:
            scale = Scale(float(known.mean()) if len(known) else 0.0, scale.factor)
        return dataclasses.replace(
            self,
            dtype="float64"
            if self.dtype == "float32" and rounding > _MOST_ROUNDING
            else self.dtype,
            is_flag=bool(np.isin(known[~scale.is_sentinel(known)], (0, 1)).all()),
            scale=dataclasses.astuple(scale),
            has_gaps=standardize and bool(len(known) < len(x) or scale.is_sentinel(known).any()),
            keeps_units=not standardize,
        )

    def argument(self, values: Any) -> np.ndarray:
        if self.dtype != "string":
            return np.asarray(values, self.dtype)
        codes, distinct = pd.factorize(np.asarray(values), use_na_sentinel=False)
        return np.array([repr(v).replace(".", self.decimal) for v in distinct.tolist()], object)[
            codes
        ]

    @classmethod
    def measure(cls, columns: Sequence[Self], inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        return scaling.deviations(cls.values(columns, inputs), [Scale(*c.scale) for c in columns])

    @classmethod
    def values(cls, columns: Sequence[Self], inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        if all(tensor.dtype == tf.float32 for tensor in inputs):
            return tf.stack(inputs, axis=1)
        each = (
            text.in_graph(c.read, x, f"{c.key}s")
            if x.dtype == tf.string
            else tf.cast(x, tf.float64)
            for c, x in zip(columns, inputs, strict=True)
        )
        return tf.stack(list(each), axis=1)

    @classmethod
    def encode(cls, columns: Sequence[Self], inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        scales = [Scale(*column.scale) for column in columns]
        if columns[0].keeps_units:
            x = tf.cast(cls.values(columns, inputs), tf.float32)
            return [tf.where(tf.math.is_nan(x), [scale.centre for scale in scales], x)]
        z, marked = cls.measure(columns, inputs), np.flatnonzero([c.has_gaps for c in columns])
        return [scaling.bounded(z, scales), tf.math.is_nan(tf.gather(z, marked, axis=1))]

    @classmethod
    def owners(cls, columns: Sequence[Self]) -> list[int]:
        return [*range(len(columns)), *(i for i, column in enumerate(columns) if column.has_gaps)]


@dataclasses.dataclass(frozen=True)
class Flag(Number):
    """Yes and no in words, which count exactly as 1 and 0 would. It is stored as a number."""

    @classmethod
    def recognised(cls, cells: pd.Series, options: ReadOptions) -> Self | None:
        if is_plain(cells):
            return None
        texts, _ = text.sample(cells, gaps.AMONG_NUMBERS)
        true, false = (
            text.among(texts, words).numpy() for words in (numerals.TRUE, numerals.FALSE)
        )
        in_words = not numerals.looks_like(texts).numpy().all()
        both = (true.any() and false.any()) or pd.api.types.is_bool_dtype(cells)
        return cls("string", is_flag=True) if in_words and both and (true | false).all() else None


def is_plain(cells: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(cells) and not pd.api.types.is_bool_dtype(cells)


def _decimal(cells: pd.Series, options: ReadOptions) -> str:
    """The file's mark, or else the one that the column's own text shows."""
    written = [cell for cell in pd.unique(cells)[: text.SAMPLE] if isinstance(cell, str)]
    return options.decimal or numerals.decimal_mark([written], ",", f"column {cells.name!r}")
