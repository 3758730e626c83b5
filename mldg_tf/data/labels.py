"""Labels: whether they are classes or quantities, and which of them are unknown."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mldg_tf.data import gaps, names, scaling
from mldg_tf.data.columns import Number, numerals
from mldg_tf.data.columns.numbers import is_plain
from mldg_tf.data.options import ReadOptions
from mldg_tf.errors import UserError, listing

MOST_CLASSES = 5_000
_MOST_PLAIN_CLASSES = 30
UNKNOWN_CLASSES = ("-1", "-9", "-99", "-999", "-9999")


def from_cells(cells: pd.Series, options: ReadOptions) -> pd.Series:
    """Returns numbers if a table's labels may be quantities, and else the text as it is written."""
    if is_plain(cells):
        return cells
    texts = pd.Series(names.texts(cells), cells.index, name=cells.name)
    number = Number.recognised(cells, options)
    if options.task == "regression":
        return pd.Series((number or Number()).parse(cells, options))
    markers = gaps.AMONG_NUMBERS if number else gaps.ALWAYS
    known = texts.mask(texts.str.lower().isin(markers), "")
    if number and options.task is None:
        # A few labels such as "0.5 mg" or "<=50K" are names.
        fractions = number.dtype != "string" and known.str.contains(r"[.,]\d|[eE]-?\d").any()
        if fractions or known.nunique() > _MOST_PLAIN_CLASSES:
            return pd.Series(number.parse(cells, options))
    # Words such as "unknown" are classes beside a few numbers.
    return texts.mask(texts.str.lower().isin(gaps.ALWAYS + gaps.OFTEN * bool(number)), "")


def typed(labels: Any, domains: np.ndarray, options: ReadOptions) -> tuple[np.ndarray, list[str]]:
    """Returns floats with NaN for gaps, or names with "" for gaps, and notes on any change."""
    column, task = pd.Series(labels).infer_objects(), options.task
    if task == "regression" and not is_plain(column):
        raise UserError(f"Regression needs numbers as labels. Received: {column.iloc[0]!r}")
    if task == "regression" or (
        task is None and is_plain(column) and (column.dropna() % 1 != 0).any()
    ):
        values, notes = column.to_numpy(np.float64, na_value=np.nan), list[str]()
        values = np.where(np.isfinite(values), values, np.nan)
    else:
        values, notes = names.unify_case(
            _one_spelling(names.texts(column), domains), domains, "the labels", options.letter_case
        )
    if (unknown := _unknown(values, domains, options)).any():
        notes.append(
            f"The label {listing(map(names.as_text, pd.unique(values[unknown])))} is taken to mean "
            "unknown. If it is real, pass unknown_labels=none."
        )
        values = np.where(unknown, "" if values.dtype == object else np.nan, values)
    if values.dtype == object:
        _check_classes([name for name in pd.unique(values) if name], task)
    else:
        scaling.check_float32(values[~np.isnan(values), None], "The labels")
    return values, notes


def spelled_as(labels: np.ndarray, classes: list[str]) -> np.ndarray:
    """Spells labels as a model does, whatever their letter case, zeros or word for yes."""
    index, (codes, distinct) = names.Index(classes), pd.factorize(labels)
    flags = {flag(name): name for name in classes} if len(classes) == 2 else {}
    flags = {} if None in flags else flags
    spelled = [index.find(name) or flags.get(flag(name), name) for name in distinct]
    return np.array(spelled, object)[codes]


def unknown_for(read: Mapping[str, Any], classes: list[str] | None) -> Sequence[str]:
    """Returns the labels that mean unknown to a model, given how it `read` its sources."""
    return read.get("unknown_labels") or [
        n for n in UNKNOWN_CLASSES if classes and n not in classes
    ]


def flag(name: str) -> bool | None:
    """Returns whether a name is yes or no in some spelling, or None if it is neither."""
    return name.lower() in numerals.TRUE or (False if name.lower() in numerals.FALSE else None)


def _one_spelling(labels: np.ndarray, domains: np.ndarray) -> np.ndarray:
    """Where some sites write TRUE and others 1, there are still two classes."""
    distinct = [name for name in pd.unique(labels) if name]
    meanings = [flag(name) for name in distinct]
    if None in meanings or len(set(meanings)) < 2:
        return labels
    usual = {name: distinct[meanings.index(flag(name))] for name in distinct}
    merged = pd.Series(labels).map(usual | {"": ""})
    # Within one domain, N and F may be two classes.
    spellings = pd.Series(labels).str.lower().groupby([merged, domains]).nunique()
    return labels if spellings.max() > 1 else merged.to_numpy(object)


def _unknown(values: np.ndarray, domains: np.ndarray, options: ReadOptions) -> np.ndarray:
    if asked := {names.as_text(label) for label in options.unknown_labels}:
        return pd.Series(names.texts(values)).isin(asked - {"none"}).to_numpy()
    if values.dtype != object:
        # Each domain is judged by its own labels, so that a held-out one changes no source.
        found = np.isin(values, gaps.SENTINELS)
        rest = pd.Series(np.where(found, np.nan, values)).groupby(domains)
        least, most = rest.transform("min").to_numpy(), rest.transform("max").to_numpy()
        far = np.abs(values) > 10 * np.maximum(np.abs(least), np.abs(most))
        return found & ((far & (np.abs(values) >= 99)) | ((values <= -9) & (least >= 0)))
    distinct = {*pd.unique(values)} - {""}
    rest = distinct - {*UNKNOWN_CLASSES}
    if len(rest) < 2 or any(name.startswith("-") for name in rest):
        return np.zeros(len(values), bool)
    if "-1" in distinct and rest == {"0", "1"}:
        raise UserError(
            "The labels are -1, 0 and 1. Pass unknown_labels=-1 if -1 means unknown, or "
            "unknown_labels=none if it is a class."
        )
    return pd.Series(values).isin(UNKNOWN_CLASSES).to_numpy()


def _check_classes(classes: list[str], task: str | None) -> None:
    if len(classes) > _MOST_PLAIN_CLASSES and task is None and names.are_numbers(classes):
        raise UserError(  # They may be prices or ages.
            f"The labels are {len(classes):,} different whole numbers. Pass task=regression if "
            "they are a quantity, or task=classification if they are classes."
        )
    if len(classes) > MOST_CLASSES:
        raise UserError(
            f"The data has {len(classes):,} classes, over the limit of {MOST_CLASSES:,}. For a "
            "quantity, pass task=regression."
        )
