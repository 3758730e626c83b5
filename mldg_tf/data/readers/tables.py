"""A table with a label column and a domain column."""

from pathlib import Path

import numpy as np
import pandas as pd

from mldg_tf.data import gaps, names
from mldg_tf.data.columns import Category, Column, Number, numbers, type_of
from mldg_tf.data.dataset import Dataset, assemble
from mldg_tf.data.formats.table_files import TableFile
from mldg_tf.data.kinds import Images, Kind, Table
from mldg_tf.data.options import ONLY_DOMAIN, ReadOptions
from mldg_tf.errors import UserError, check_choice, listing

Types = dict[str, type[Column]]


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
    types: Types = {name: Category if name in categorical else Number for name in features}
    table = _read_columns(file, types, reserved)
    domains = names.texts(table[domain] if domain else [ONLY_DOMAIN] * len(table))
    notes = ["Ignored the columns that have no name."] if "" in file.columns else []
    if doubtful := sorted({*domains} & {*gaps.AMONG_LABELS} - {""}):
        notes.append(
            f"{listing(doubtful)} counts as a domain. If it means unknown, clear those cells."
        )
    if image:
        inputs: Kind = Images.listed(table[image], path.parent)
    else:
        inputs, merged = _unify_categories(table[features], types, domains, options)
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
    if not all(map(file.index.find, {*needed} - {options.label_column, options.domain_column})):
        raise UserError(
            "A table needs label_column and domain_column, or make_domains in place of the "
            f"latter. {path} has: {listing(filter(None, file.columns))}"
        )
    has_domains = options.names_domains or file.index.find(domain)
    return file, file.find(label), file.find(domain) if has_domains else None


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
) -> tuple[Table, list[str]]:
    """Gives a frame in memory the column types that `read` gives a file."""
    named = {*options.categorical_columns, *frame.select_dtypes("category")}
    types = {name: Category if name in named else type_of(frame[name]) for name in frame}
    return _unify_categories(_parsed(frame, types, "."), types, domains, options)


def _parsed(chunk: pd.DataFrame, types: Types, decimal: str) -> pd.DataFrame:
    return pd.DataFrame(
        {n: kind.parse(chunk[n], decimal) for n, kind in types.items()}, chunk.index
    )


def _read_columns(file: TableFile, types: Types, reserved: set[str]) -> pd.DataFrame:
    """Reads the file, and corrects `types` where a column turns out to hold no numbers."""
    parts = []
    undecided = [name for name in types if types[name] is Number]
    for chunk in file.chunks(text_columns={*reserved, *types} - {*undecided}):
        found = {name: type_of(chunk[name]) for name in undecided}
        if {*found.values()} - {Number}:
            types |= found  # Read again with these as text, or "007" would have become 7.
            return _read_columns(file, types, reserved)
        typed = _parsed(chunk, types, file.decimal)
        undecided = [name for name in undecided if typed[name].isna().all()]
        parts.append(pd.concat([typed, chunk[sorted(reserved)]], axis=1))
    if not sum(map(len, parts)):
        raise UserError(f"{file.path} has a header but no rows.")
    return pd.concat(parts)


def _unify_categories(
    table: pd.DataFrame, types: Types, domains: np.ndarray, options: ReadOptions
) -> tuple[Table, list[str]]:
    notes, unified = [], {}
    for name in (name for name in types if types[name] is Category):
        values = table[name].to_numpy(object)
        values, merged = names.unify_case(values, domains, f"column {name!r}", options.letter_case)
        unified[name] = pd.Categorical(values)
        notes += merged
    return Table(table.assign(**unified), types), notes


def _labels(column: pd.Series, decimal: str, task: str | None) -> pd.Series:
    """Returns numbers if the labels are quantities, and otherwise the text as it was written."""
    if task == "regression":
        return numbers.to_numbers(column, decimal)
    texts = pd.Series(names.texts(column), column.index, name=column.name)
    numeric = Number.recognises(texts)
    if numeric and task is None and texts.str.contains(rf"\d\{decimal or '.'}\d").any():
        return numbers.to_numbers(column, decimal)
    return texts.mask(texts.isin(gaps.AMONG_NUMBERS if numeric else gaps.AMONG_LABELS), "")
