"""Numbers as they are written in tables."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf

from mldg_tf.data import gaps, names
from mldg_tf.data.columns.base import Column, Spec
from mldg_tf.errors import UserError

_MOST_DEVIATIONS = 1e4  # Keeps a wild value from overflowing the network.
# Digits with at most signs, separators and a unit around them, such as "$1,200" or "12 %".
_NUMBER_LIKE = re.compile(
    r"[(<>]?[-+\u2212]?[$€£]? ?(\d[\d.,' ]*|[.,]\d+)([eE][-+]?\d+)? ?[%$€£)]?|[-+]?inf"
)
_DATE = re.compile(r"\d{1,4}\.\d{1,2}\.\d{1,4}")
_GROUPED = r"[-+]?[1-9]\d{{0,2}}({0}\d{{3}})+"


def decimal_mark(cells: Iterable[str], separator: str, path: Path) -> str:
    """Tells "." from "," by the numbers that can be read in only one way. "" if there are none."""
    certain, doubtful = {".": 0, ",": 0}, {}
    for cell in cells:
        if match := re.fullmatch(r"[-+]?[\d.,]*\d([.,])\d+([eE][-+]?\d+)?", cell.strip()):
            if re.fullmatch(_GROUPED.format(re.escape(match[1])), match[0]):
                doubtful[match[1]] = match[0]
            elif not _DATE.fullmatch(match[0]):
                certain[match[1]] += 1
    if any(certain.values()):
        return max(certain, key=lambda mark: certain[mark])
    if example := doubtful.get(",") or (separator == ";" and doubtful.get(".")):
        raise UserError(
            f"In {path}, {example!r} may have a decimal mark or a thousands separator. Pass "
            "decimal=. or decimal=, to say which mark the file uses for decimals."
        )
    return ""


def to_numbers(column: pd.Series, decimal: str = ".") -> pd.Series:
    """Converts a column to float64, with NaN for gaps, or names a cell that is no number."""
    values = column
    if not pd.api.types.is_numeric_dtype(column):
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        parsed = [_number(cell, decimal) for cell in distinct]
        values = pd.Series(np.array(parsed, np.float64)[codes], column.index, name=column.name)
    values = values.astype(np.float64)
    wrong = np.abs(values.to_numpy()) > np.finfo(np.float32).max
    if wrong.any():
        raise UserError(
            f"Column {column.name!r} holds numbers, but row {column.index[wrong][0]} has "
            f"{str(column[wrong].iloc[0])!r}. Correct the cell, pass `decimal`, or name the "
            "column in categorical_columns or drop_columns."
        )
    return values


def _number(cell: object, decimal: str) -> float:
    """Returns NaN for a gap, and infinity for what is no number."""
    if isinstance(cell, int | float):
        return cell
    text = "" if pd.isna(cell) else " ".join(str(cell).split()).replace("\u2212", "-")
    if text.casefold() in gaps.KEYS:
        return np.nan
    thousands = {".": "[, ']", ",": "[. ']", "": "[ ']"}[decimal]
    whole, mark, fraction = text.partition(decimal or ".")
    if re.fullmatch(_GROUPED.format(thousands), whole):
        whole = re.sub(thousands, "", whole)
    number = whole + ("." if mark else "") + fraction
    plain = re.fullmatch(r"[-+]?\d*([eE][-+]?\d+)?", whole) and "_" not in fraction
    try:
        return float(number) if plain else np.inf
    except ValueError:
        return np.inf


class Number(Column):
    """A number is standardised. A gap takes the mean, and sets a flag if the sources had any."""

    key, dtype = "numeric", "float32"

    @staticmethod
    def recognises(column: pd.Series) -> bool:
        """Whether most of the cells that are not missing are written like numbers."""
        if pd.api.types.is_numeric_dtype(column):
            return not pd.api.types.is_bool_dtype(column)
        counts = pd.Series(names.texts(column)).value_counts()
        counts = counts[[text.casefold() not in gaps.KEYS for text in counts.index]]
        like = [bool(_NUMBER_LIKE.fullmatch(t)) and not _DATE.fullmatch(t) for t in counts.index]
        return counts.empty or counts[like].sum() > counts.sum() / 2

    @staticmethod
    def parse(cells: pd.Series, decimal: str) -> np.ndarray:
        return to_numbers(cells, decimal).to_numpy(np.float32)

    @staticmethod
    def fit(values: pd.Series, standardize: bool) -> Spec:
        known = values.dropna().to_numpy(np.float64)
        varies = len(known) > 0 and known.min() < known.max()
        return {
            "mean": float(known.mean()) if len(known) else 0.0,
            # A constant column taught the network nothing, so it is silenced.
            "scale": float(1 / known.std()) if varies else 0.0,
            "has_gaps": standardize and len(known) < len(values),
        }

    @staticmethod
    def width(spec: Spec) -> int:
        return 1 + spec["has_gaps"]

    @staticmethod
    def encode(columns: list[tf.Tensor], specs: list[Spec], standardize: bool) -> list[tf.Tensor]:
        mean, scale, has_gaps = (
            np.array([spec[key] for spec in specs], np.float32)
            for key in ("mean", "scale", "has_gaps")
        )
        missing = tf.math.is_nan(values := tf.stack(columns, axis=1))
        values = tf.where(missing, mean, values)
        if standardize:
            values = tf.clip_by_value((values - mean) * scale, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        return [values, tf.gather(missing, np.flatnonzero(has_gaps), axis=1)]
