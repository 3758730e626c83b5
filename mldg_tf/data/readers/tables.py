"""A table with a label column and a domain column."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mldg_tf.data import columns, labels, locating, names
from mldg_tf.data.columns import Category, Column, Number, Prose
from mldg_tf.data.columns.identifiers import is_identifier
from mldg_tf.data.columns.numbers import is_plain
from mldg_tf.data.dataset import Dataset, assemble
from mldg_tf.data.formats import cutting
from mldg_tf.data.formats.table_files import Source, TableFile
from mldg_tf.data.kinds import Images, Kind, Table, Windows
from mldg_tf.data.options import ONLY_DOMAIN, ReadOptions
from mldg_tf.errors import UserError, listing


def read(source: Source, options: ReadOptions) -> Dataset:
    file, label, domain = locating.labelled_table(source, options)
    roles = (options.group_column, options.image_column, options.weight_column)
    group, image, weight = (name and file.find(name) for name in roles)
    if label in (domain, group, image, weight):
        raise UserError(f"The label column can have no other role. Received: {label!r} twice")
    recording, time = (n and file.find(n) for n in (options.recording_column, options.time_column))
    reserved = set(filter(None, (label, domain, group, image, weight, recording, time)))
    features = [] if image else _features(file, reserved)
    table = _read_columns(file, features, reserved, [label, weight, time])
    domains = names.texts(table[domain] if domain else [ONLY_DOMAIN] * len(table))
    notes = ["Ignored the columns that have no name."] if "" in file.columns else []
    notes += file.notes
    name = "arrays" if isinstance(source, pd.DataFrame) else str(source)
    parsed = labels.from_cells(table[label], file.options)
    weights = Number().parse(table[weight], file.options) if weight else None
    groups = table[group] if group else None
    if image:
        inputs: Kind = Images.listed(file.paths(table[image]), file.path.parent)
    elif recording:
        values, on_labels = labels.typed(parsed, domains, options)
        is_quantity = values.dtype != object
        ends = (domain, group, recording, time, None if is_quantity else label)
        rows = cutting.cut(table, file, ends, options.window or 0)
        inputs = Windows.of(table, _channels(file, table[features]), rows, file.options)
        if left := len(table) - rows.size:
            notes.append(f"Left out {left:,} of the {len(table):,} samples, which fill no window.")
        groups = (
            domains + "/" + names.texts(table[recording]) if groups is None else groups.to_numpy()
        )[rows[:, 0]]
        parsed = values[rows].mean(axis=1) if is_quantity else parsed.iloc[rows[:, 0]]
        notes += on_labels if is_quantity else []
        domains = domains[rows[:, 0]]
        weights = None if weights is None else weights[rows].mean(axis=1)
        options = options.with_task("regression" if is_quantity else "classification")
    else:
        inputs = _typed(file, table[features], domains, notes)
    return assemble(name, inputs, parsed, domains, options, groups, notes, weights)


def _channels(file: TableFile, cells: pd.DataFrame) -> dict[str, Number]:
    """Returns the columns that vary along a window, which must be numbers."""
    given, found = _given_types(file), {}
    for name, column in cells.items():
        kind = given.get(name) or columns.recognised(column, file.options)
        counts = (
            not (given or file.options.input_columns)
            and is_plain(column)
            and (column.diff() == 1).mean() > 0.9
        )
        if not isinstance(kind, Number) or kind.trait == "time" or counts:
            raise UserError(
                f"A window holds only measured numbers, and column {name!r} has text, dates or row "
                "numbers. Put it in drop_columns, or give it a role such as time_column."
            )
        found[name] = Number(kind.dtype, kind.unit, kind.decimal, kind.is_flag)
    return found


def typed_frame(
    frame: pd.DataFrame, domains: np.ndarray, options: ReadOptions
) -> tuple[Table, list[str]]:
    """Reads a frame that holds only inputs, as `read` reads a file. Also returns its notes."""
    file, notes = TableFile(frame, (), options), list[str]()
    return _typed(file, _read_columns(file, _features(file, ()), ()), domains, notes), notes


def _features(file: TableFile, reserved: Collection[str]) -> list[str]:
    options = file.options
    dropped = {*reserved, *map(file.find, filter(None, [*options.drop_columns, options.id_column]))}
    chosen = dict.fromkeys(map(file.find, options.column_types or options.input_columns))
    if features := [name for name in chosen or file.columns if name and name not in dropped]:
        return features
    raise UserError(f"{file.path} has no input columns beside {listing(sorted(dropped))}.")


def _given_types(file: TableFile) -> dict[str, Column]:
    options = file.options
    given = dict.fromkeys(options.text_columns, Prose.asked_for(options))
    return {file.find(n): kind for n, kind in {**given, **(options.column_types or {})}.items()}


def _read_columns(
    file: TableFile,
    features: Sequence[str],
    reserved: Collection[str],
    numeric: Collection[Any] = (),
) -> pd.DataFrame:
    """Reads each column as numbers if all of it is plain ones, and else as it is written."""
    codes = {*map(file.find, file.options.categorical_columns)}
    codes |= {
        name for name, kind in _given_types(file).items() if isinstance(kind, Category | Prose)
    }
    file.settle_decimal({*features, *numeric} - codes - {None})
    written = {*reserved, *codes}
    while True:
        parts, found = [], set[str]()
        for chunk in file.chunks(written):
            parts.append(chunk[[*features, *sorted(reserved)]])
            found |= {n for n in features if n not in written and not is_plain(chunk[n])}
            if found and len(parts) == 1:
                break
        if not found:
            break
        written |= found  # They are read again, or "007" would have become 7.
    if not sum(map(len, parts)):
        raise UserError(f"{file.path} has a header but no rows.")
    return pd.concat(parts)


def _typed(file: TableFile, cells: pd.DataFrame, domains: np.ndarray, notes: list[str]) -> Table:
    options, types = file.options, _given_types(file)
    codes = {*map(file.find, options.categorical_columns)}
    parsed = {}
    for name, column in cells.items():
        recognised = (
            Category.recognised
            if name in codes or column.dtype == "category"
            else columns.recognised
        )
        try:
            types[name] = types.get(name) or recognised(column, options)
            parsed[name] = types[name].parse(column, options)
        except UserError:
            raise
        except (TypeError, ValueError) as error:
            raise UserError(
                f"Column {name!r} has cells that are neither numbers nor text, such as lists or "
                "bytes. Put it in drop_columns."
            ) from error
    values = pd.DataFrame(parsed, cells.index, copy=False)
    if not (options.input_columns or options.column_types):
        numbers = pd.factorize(np.asarray(domains), use_na_sentinel=False)[0]
        kept = codes | {name for name, column in types.items() if isinstance(column, Prose)}
        if found := [n for n in cells if n not in kept and is_identifier(values[n], numbers)]:
            types = {name: column for name, column in types.items() if name not in found}
            notes.append(
                f"Left out these columns, which hold row numbers, keys or names: "
                f"{listing(map(repr, found))}. To use one, list the inputs in input_columns, "
                "or read it as free text with text_columns."
            )
    types = {name: column for name, column in types.items() if name in cells}
    if prose := [n for n, c in types.items() if isinstance(c, Prose) and not options.column_types]:
        notes.append(
            f"Read these columns as free text: {listing(map(repr, prose))}. If one is written "
            "after the label is known, put it in drop_columns."
        )
    return Table(values, types, cells[[n for n in cells if not is_plain(cells[n])]], options)
