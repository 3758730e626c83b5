"""A table with a label column and a domain column."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from mldg_tf.data import names
from mldg_tf.data.columns import numbers
from mldg_tf.data.dataset import Dataset, assemble
from mldg_tf.data.formats.images import Images
from mldg_tf.data.formats.table_files import TableFile
from mldg_tf.data.options import ONLY_DOMAIN, ReadOptions
from mldg_tf.errors import UserError, check_choice, listing

# "None" and "NA" are left out: as categories they are often real values.
_MISSING_CATEGORIES = ("NaN", "nan", "#N/A", "N/A", "n/a", "NULL", "null", "?")


def read(path: Path, options: ReadOptions) -> Dataset:
    file, label, domain = _open(path, options)
    group, image = (
        name and file.find(name) for name in (options.group_column, options.image_column)
    )
    if label in (domain, group, image):
        raise UserError(f"The label column can have no other role. Received: {label!r} twice")
    reserved = set(filter(None, (label, domain, group, image)))
    dropped = reserved | set(map(file.find, options.drop_columns))
    candidates = dict.fromkeys(map(file.find, options.input_columns)) or file.columns
    features = [] if image else [name for name in candidates if name and name not in dropped]
    if not features and not image:
        raise UserError(f"{path} has no input columns beside {listing(sorted(dropped))}.")
    categorical = set(map(file.find, options.categorical_columns))
    table = _read_columns(file, features, reserved, categorical)
    domains = names.texts(table[domain] if domain else [ONLY_DOMAIN] * len(table))
    notes = ["Ignored the columns that have no name."] if "" in file.columns else []
    if doubtful := sorted({*domains} & {"NA", *_MISSING_CATEGORIES}):
        notes.append(
            f"{listing(doubtful)} counts as a domain. If it means unknown, clear those cells."
        )
    if image:
        inputs = Images.at(image_paths(table[image]), path.parent)
    else:
        inputs, merged = _unify_categories(table[features], domains, options)
        notes += merged
    labels = _labels(table[label], file.decimal, options.task)
    return assemble(
        str(path), inputs, labels, domains, options, table[group] if group else None, notes
    )


def _open(path: Path, options: ReadOptions) -> tuple[TableFile, str, str | None]:
    """Returns the file, its label column, and its domain column if it has one."""
    label, domain = options.label_column or "label", options.domain_column or "domain"
    needed = [label, domain] if options.names_domains else [label]
    file = TableFile(path, needed, options)
    present = set(map(names.key, file.columns))
    if set(needed) - {options.label_column, options.domain_column} - present:
        raise UserError(
            "A table needs label_column and domain_column, or make_domains in place of the "
            f"latter. {path} has: {listing(filter(None, file.columns))}"
        )
    has_domains = options.names_domains or domain in present
    return file, file.find(label), file.find(domain) if has_domains else None


def image_paths(column: pd.Series) -> list[str]:
    return [path.strip().replace("\\", "/") for path in column.fillna("").astype(str)]


def chosen_columns(frame: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """Applies `input_columns` and `drop_columns` to a frame in memory."""
    frame = frame.rename(columns=names.as_text)
    for name in (*options.input_columns, *options.drop_columns, *options.categorical_columns):
        check_choice("Each named column", name, frame.columns)
    return frame[
        [n for n in options.input_columns or frame.columns if n not in options.drop_columns]
    ]


def typed_frame(
    frame: pd.DataFrame, domains: np.ndarray, options: ReadOptions
) -> tuple[pd.DataFrame, list[str]]:
    """Gives a frame in memory the column types that `read` gives a file."""
    categorical = {name for name in frame if not numbers.looks_numeric(frame[name])}
    categorical |= {*options.categorical_columns, *frame.select_dtypes("category")}
    return _unify_categories(convert(frame, categorical, "."), domains, options)


def convert(chunk: pd.DataFrame, categorical: Collection[str], decimal: str) -> pd.DataFrame:
    """Makes each column text, with "" for gaps, or float32, with NaN for gaps."""

    def typed(column: pd.Series) -> np.ndarray:
        if column.name not in categorical:
            return numbers.to_numbers(column, decimal).to_numpy(np.float32)
        texts = names.texts(column)
        return np.where(pd.Series(texts).isin(_MISSING_CATEGORIES), "", texts)

    return pd.DataFrame({name: typed(chunk[name]) for name in chunk}, index=chunk.index)


def _read_columns(
    file: TableFile, features: list[str], reserved: set[str], categorical: set[str]
) -> pd.DataFrame:
    parts = []
    has_numbers: set[str] = set()
    for chunk in file.chunks(text_columns=reserved | categorical):
        undecided = [name for name in features if name not in categorical | has_numbers]
        if found := {name for name in undecided if not numbers.looks_numeric(chunk[name])}:
            # Read again with these as text, or "007" would have become 7.
            return _read_columns(file, features, reserved, categorical | found)
        typed = convert(chunk[features], categorical, file.decimal)
        has_numbers |= {name for name in undecided if typed[name].notna().any()}
        parts.append(pd.concat([typed, chunk[sorted(reserved)]], axis=1))
    if not sum(map(len, parts)):
        raise UserError(f"{file.path} has a header but no rows.")
    return pd.concat(parts)


def _unify_categories(
    table: pd.DataFrame, domains: np.ndarray, options: ReadOptions
) -> tuple[pd.DataFrame, list[str]]:
    notes, unified = [], {}
    for name in table.select_dtypes(exclude="number"):
        values = table[name].to_numpy(object)
        values, merged = names.unify_case(values, domains, f"column {name!r}", options.letter_case)
        unified[name] = pd.Categorical(values)
        notes += merged
    return table.assign(**unified), notes


def _labels(column: pd.Series, decimal: str, task: str | None) -> pd.Series:
    """Returns numbers if the labels are quantities, and otherwise the text as it was written."""
    if task == "regression":
        return numbers.to_numbers(column, decimal)
    texts = pd.Series(names.texts(column), column.index, name=column.name)
    numeric = numbers.looks_numeric(texts)
    if numeric and task is None and texts.str.contains(rf"\d\{decimal or '.'}\d").any():
        return numbers.to_numbers(column, decimal)
    return texts.mask(texts.isin(numbers.MISSING if numeric else ("NA", *_MISSING_CATEGORIES)), "")
