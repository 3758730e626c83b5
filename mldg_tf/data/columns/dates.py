"""Columns of dates and times, which become a trend and calendar features."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import tensorflow as tf

from mldg_tf.data import gaps
from mldg_tf.data.columns import cells as text
from mldg_tf.data.columns.cells import matches, replace
from mldg_tf.data.columns.numbers import Number, is_plain
from mldg_tf.data.options import ReadOptions

_DAY = 86_400
_YEAR = 365.2425 * _DAY
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME = rf"({'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_TIME = (
    r"^(.*?)(?:^|,? |t)(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)? ?([ap]m)?"
    r" ?(?:z|utc|gmt|[-+]\d\d:?(?:\d\d)?)?$"
)
_EITHER_ORDER = r"(\d\d?)[-/](\d\d?)[-/](\d{4}|\d\d)"
_ANY_ORDER = r"(\d\d)-(\d\d)-(\d\d)"
_YEAR_FIRST = {r"(\d\d)[-/.](\d\d?)[-/.](\d\d?)": r"\1 \2 \3"}
_DOTTED = r"\d\d?\. ?\d\d?\. ?\d.*"
_LAST_SHORT_YEAR = 39  # Two digits mean a year from 1940 to 2039.
# Each way to write a day, and its year, month and day.
_FORMS = {
    "": "1970 1 1",  # A time alone.
    r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)": r"\1 \2 \3",
    r"((?:19|20)\d\d)(\d\d)(\d\d)": r"\1 \2 \3",
    r"((?:19|20)\d\d)-(0\d|1[0-2])": r"\1 \2 1",
    r"(\d\d?)\. ?(\d\d?)\. ?(\d{4})": r"\3 \2 \1",
    r"(\d\d)\.(\d\d)\.(\d\d)": r"\3 \2 \1",
    _EITHER_ORDER: r"\3 \2 \1",
    rf"(\d\d?)(?:st|nd|rd|th|\.)?[- /]?{_NAME},?[- /]?(\d{{4}}|\d\d)": r"\3 \2 \1",
    rf"{_NAME}[- ](\d\d?)(?:st|nd|rd|th)?,?[- ](\d{{4}})": r"\3 \1 \2",
    rf"{_NAME}[- ](\d{{4}})": r"\2 \1 1",
}
_SERIAL, _SERIAL_OF_1970 = r"[2-6]\d{4}(\.\d+)?", 25_569  # Days, as a spreadsheet counts them.
_WIDTHS = {"year": 2, "week": 7, "day": 4}


def read(texts: tf.Tensor, order: str) -> tf.Tensor:
    """Is a `cells.Reader` of seconds since 1970, by the clock as written.

    Without an `order`, such as "dmy", a date such as 01/02/2024 has no value.

    >>> read(tf.constant(["2 Jan 1970", "01/13/1970 1:00 am", "01/02/1970"]), "").numpy() / 3600
    array([ 24., 289.,  inf])
    """
    texts = text.folded(texts)
    whole = replace(texts, r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ", "")
    date, timed = replace(whole, _TIME, r"\1"), matches(whole, _TIME)
    hour, minute, second = (text.numbers(replace(whole, _TIME, rf"0\{n}"), timed) for n in "234")
    half = tf.where(timed, replace(whole, _TIME, r"\5"), "")
    hour = tf.where(half == "", hour, hour % 12 + 12 * tf.cast(half == "pm", tf.float64))
    parts = tf.fill(tf.shape(texts), "0 0 0")
    for form, rewritten in (_FORMS | (_YEAR_FIRST if order == "ymd" else {})).items():
        parts = tf.where(matches(date, form), replace(date, f"^{form}$", rewritten), parts)
    for number, name in enumerate(_MONTHS, start=1):
        parts = replace(parts, name, str(number))
    year, month, day = (
        tf.strings.to_number(replace(parts, r"(.*) (.*) (.*)", rf"\{n}"), tf.int64) for n in "123"
    )
    either = matches(date, _EITHER_ORDER)
    swapped = either & (order == "mdy" if order else month > 12)
    unsure = either & (day != month) & (day <= 12) & (month <= 12) & (not order)
    month, day = tf.where(swapped, day, month), tf.where(swapped, month, day)
    short = matches(parts, r"\d\d .*")
    year = tf.where(short, tf.where(year <= _LAST_SHORT_YEAR, year + 2000, year + 1900), year)
    placeholder = matches(date, "0000-00-00|0001-01-01|9999-12-31")
    first = _days_before(year, month)
    valid = (
        (month >= 1) & (month <= 12) & (day >= 1) & (first + day <= _days_before(year, month + 1))
    )
    valid &= (year > 1700) & (year < 2250) & ~unsure & (hour <= 24) & (minute < 60)
    seconds = tf.cast(first + day - 1, tf.float64) * _DAY + 3600 * hour + 60 * minute + second
    serial = matches(texts, _SERIAL)
    seconds = tf.where(
        serial, tf.round((text.numbers(texts, serial) - _SERIAL_OF_1970) * _DAY), seconds
    )
    valid |= serial
    return tf.where(
        text.among(texts, gaps.AMONG_NUMBERS) | placeholder,
        text.GAP,
        tf.where(valid, seconds, text.WRONG),
    )


def _days_before(year: tf.Tensor, month: tf.Tensor) -> tf.Tensor:
    """Counts from 1970 to a month's first day, in years that begin in March. Month 13 works."""
    year, month = year + (month - 3) // 12, (month - 3) % 12
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - 719_468


@dataclasses.dataclass(frozen=True)
class Date(Number):
    """A trend, and its place in each of the `cycles` that the sources cover."""

    key, trait = "date", "time"
    dtype: str = "string"
    order: str = ""
    cycles: Sequence[str] = ()

    @classmethod
    def recognised(cls, cells: pd.Series, options: ReadOptions) -> Self | None:
        if pd.api.types.is_datetime64_any_dtype(cells):
            return cls()
        named = re.search(r"(?i)(^|[\W_])date($|[\W_])", str(cells.name))
        if is_plain(cells) and not named:
            return None
        texts, counts = text.sample(cells, gaps.AMONG_NUMBERS)
        dated = np.any([~np.isinf(read(texts, order)) for order in ("dmy", "mdy", "ymd")], axis=0)
        if not named:  # Only its name shows that a column of 45410 or 20240428 holds dates.
            dated &= ~matches(texts, r"\d+(\.\d+)?").numpy()
        if counts[dated].sum() <= counts.sum() / 2 or (is_plain(cells) and not dated.all()):
            return None
        if (
            not options.date_order
            and matches(texts, _ANY_ORDER).numpy().all()
            and np.isfinite(read(texts, "ymd")).all()
        ):
            advice = "Its year may come first or last. Pass date_order=ymd, dmy or mdy."
            text.check(cells, cells.notna().to_numpy(), "dates", advice)
        return cls().settled(cells, options)

    def order_of(self, texts: tf.Tensor, options: ReadOptions) -> str:
        """The user's, or else the one that makes more cells dates, or else that of training."""
        if options.date_order:
            return options.date_order
        day_first, month_first = (np.isfinite(read(texts, order)).sum() for order in ("dmy", "mdy"))
        return (
            self.order if day_first == month_first else "dmy" if day_first > month_first else "mdy"
        )

    def settled(self, cells: pd.Series, options: ReadOptions) -> Self:
        if pd.api.types.is_datetime64_any_dtype(cells):
            return self
        return dataclasses.replace(self, order=self.order_of(text.distinct(cells)[0], options))

    def parse(self, cells: pd.Series, options: ReadOptions) -> np.ndarray:
        if pd.api.types.is_datetime64_any_dtype(cells):
            return cells.dt.tz_localize(None).to_numpy("datetime64[s]")
        texts, codes = text.distinct(cells)
        seconds = read(texts, order := self.order_of(texts, options)).numpy()[codes]
        if options.date_order == "mdy":
            advice = "Dates with dots have the day first. If these do not, write them with slashes."
            text.check(cells, matches(texts, _DOTTED).numpy()[codes], "month-first dates", advice)
        unsure = np.isinf(seconds) & np.isfinite(read(texts, order or "dmy").numpy()[codes])
        advice = "Pass date_order=dmy if its day comes first, or date_order=mdy if its month does."
        text.check(cells, unsure, "dates", advice)
        advice = "Correct the cell, or name the column in categorical_columns or drop_columns."
        text.check(cells, np.isinf(seconds), "dates", advice)
        return pd.to_datetime(seconds, unit="s").to_numpy("datetime64[s]")

    def read(self, texts: tf.Tensor, decimal: str | None = None) -> tf.Tensor:
        return read(texts, self.order)

    def fit(self, values: pd.Series, standardize: bool) -> Self:
        seconds = (values - np.datetime64(0, "s")).dt.total_seconds()
        span, known = seconds.max() - seconds.min(), seconds.dropna()
        covered = {
            "year": span > 0.9 * _YEAR,
            # Dates that all fall on the first of a month say nothing of weekdays.
            "week": span > 14 * _DAY and values.dt.day.nunique() > 4,
            "day": (known % _DAY).nunique() > 1,
        }
        cycles = [name for name, found in covered.items() if found]
        return dataclasses.replace(super().fit(seconds, True), cycles=cycles, is_flag=False)

    def argument(self, values: Any) -> np.ndarray:
        return np.datetime_as_string(np.asarray(values, "datetime64[s]")).astype(object)

    @classmethod
    def encode(cls, columns: Sequence[Self], inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        blocks, times = super().encode(columns, inputs), cls.values(columns, inputs)
        for index, column in enumerate(columns):
            seconds = times[:, index, None]
            for cycle in column.cycles:
                if cycle == "week":
                    block = tf.cast(seconds // _DAY % 7 == np.arange(7.0), tf.float64)
                else:
                    turns = seconds / _YEAR if cycle == "year" else seconds % _DAY / _DAY * [1, 2]
                    block = tf.concat([tf.sin(2 * np.pi * turns), tf.cos(2 * np.pi * turns)], 1)
                blocks.append(tf.where(tf.math.is_nan(seconds), tf.zeros_like(block), block))
        return blocks

    @classmethod
    def owners(cls, columns: Sequence[Self]) -> list[int]:
        widths = [sum(_WIDTHS[cycle] for cycle in column.cycles) for column in columns]
        return [*super().owners(columns), *np.repeat(range(len(columns)), widths).tolist()]
