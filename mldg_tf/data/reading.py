"""From a name, a path or arrays to a `Dataset`."""

import functools
import importlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mldg_tf.data import locating, names, scaling
from mldg_tf.data.dataset import Dataset, assemble
from mldg_tf.data.formats import site_files
from mldg_tf.data.formats.arrays import checked_array, open_npz
from mldg_tf.data.kinds import Array
from mldg_tf.data.options import ONLY_DOMAIN, ReadOptions
from mldg_tf.data.readers import folders, image_lists, tables
from mldg_tf.errors import UserError, listing
from mldg_tf.files import StrPath

_FOLDERS = {"data_dir", "splits_dir"}
_OWN_OPTIONS = {"pacs": _FOLDERS, "shortcut": {"sources"}}
_ALWAYS = {"unknown_labels", "task", "letter_case", "make_domains", "score_repeats"}
_ROLES = _ALWAYS | {"label_column", "domain_column", "group_column"}
_COLUMN_CHOICES = {
    "id_column",
    "decimal",
    "date_order",
    "input_columns",
    "drop_columns",
    "categorical_columns",
    "text_columns",
    "text_encoder",
}
_COLUMNS = _ROLES | _COLUMN_CHOICES | {"image_column"}
_TABLES = _COLUMNS | {"weight_column", "recording_column", "time_column", "window"}
_FILES = {"encoding", "sheet", "column_names"}


type Data = StrPath | pd.DataFrame


def load(dataset: Data, **options: Any) -> Dataset:
    """Reads a data set.

    Args:
        dataset: A table (.csv, .xlsx, .parquet and others), a folder or pattern of tables or of
            image lists, a folder laid out as domain/class/image, an .npz file, or the name of a
            tensorflow-datasets set. These are built in: digits (the binaries' default), pacs,
            shortcut, synthetic, waves and diabetes. In Python it can be a pandas frame too.
        **options: See `mldg_tf.data.options.ReadOptions`.
    """
    paths = {key: os.path.expanduser(options[key]) for key in _FOLDERS if options.get(key)}
    read_options = ReadOptions(**{**options, **paths})
    read, usable = _reader(dataset, read_options.label_column)
    _refuse_unused(read_options, usable, dataset)
    return read(read_options)


def given(dataset: Dataset | Data, options: dict[str, Any]) -> Dataset:
    """Returns the data set that a function was given, read with these options if it is not yet."""
    if not isinstance(dataset, Dataset):
        return load(dataset, **options)
    if options:
        raise UserError(f"The data set is already read. Give {listing(options)} to `data.load`.")
    return dataset


def options_for(dataset: Data, label_column: str | None = None) -> set[str]:
    """Returns the options that mean something for this kind of data set."""
    return _reader(dataset, label_column)[1]


def _reader(
    dataset: Data, label_column: str | None
) -> tuple[Callable[[ReadOptions], Dataset], set[str]]:
    if isinstance(dataset, pd.DataFrame):
        return functools.partial(tables.read, dataset), _TABLES
    if not isinstance(dataset, str | os.PathLike):
        raise UserError(
            "A data set is a name, a path or a pandas frame. For arrays, call "
            f"`mldg_tf.data.from_arrays(x, y, domains)`. Received: {type(dataset).__name__}"
        )
    name, path = os.fspath(dataset), Path(dataset).expanduser()
    if name in locating.BUILT_IN:
        module = importlib.import_module(f"mldg_tf.data.builtin.{name}")
        return module.read, _ALWAYS | _OWN_OPTIONS.get(name, set())
    if name and image_lists.lists_at(path):
        return functools.partial(image_lists.read_lists, path), _ALWAYS | {"data_dir", "encoding"}
    if name and site_files.holds_tables(path):
        return functools.partial(tables.read, path), _TABLES | _FILES
    if name and path.is_dir():
        if label_column and image_lists.metadata_in(path, ReadOptions(label_column=label_column)):
            return functools.partial(image_lists.read_with_metadata, path), _TABLES | _FILES
        return functools.partial(folders.read, path), _ALWAYS
    if path.is_file() and path.suffix.lower() == ".npz":
        return functools.partial(_read_npz, path), _ROLES
    if locating.may_be_tfds_name(name):
        return functools.partial(_read_named, name), _COLUMNS | {"data_dir"}
    raise locating.not_a_dataset(name)


def _read_named(name: str, options: ReadOptions) -> Dataset:
    from mldg_tf.data.readers import named_sets

    if not named_sets.exists(name, options.data_dir):
        raise locating.not_a_dataset(name)
    return named_sets.read(name, options)


def from_arrays(
    x: Any, y: Any, domains: Any = None, groups: Any = None, weights: Any = None, **options: Any
) -> Dataset:
    """Makes a data set from an array or a pandas frame, with one label and domain per example."""
    read_options, is_frame = ReadOptions(**options), isinstance(x, pd.DataFrame)
    _refuse_unused(read_options, _ALWAYS | (_COLUMN_CHOICES if is_frame else set()), "these arrays")
    return _from_arrays("arrays", x, y, domains, groups, read_options, weights)


def _refuse_unused(options: ReadOptions, usable: set[str], dataset: Data) -> None:
    if unused := options.given().keys() - usable:
        name = "a data frame" if isinstance(dataset, pd.DataFrame) else dataset
        raise UserError(f"{listing(sorted(unused))} cannot be used with {name}.")


def _read_npz(path: Path, options: ReadOptions) -> Dataset:
    label, domain = options.label_column or "y", options.domain_column or "domain"
    needed = ["x", label, *filter(None, [options.group_column])]
    if options.names_domains:
        needed.append(domain)
    arrays = open_npz(path, needed, optional=["group", domain])
    groups = arrays.get(options.group_column or "group")
    return _from_arrays(str(path), arrays["x"], arrays[label], arrays.get(domain), groups, options)


def _from_arrays(
    name: str, x: Any, y: Any, domains: Any, groups: Any, options: ReadOptions, weights: Any = None
) -> Dataset:
    if not isinstance(x, pd.DataFrame):
        given, x = x, checked_array(x)
        scaling.check_float32(np.reshape(given, x.shape), "Some values of `x`")
    y = np.asarray(y)
    if y.ndim == 2 and y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        y, options = y.argmax(axis=1), options.with_task("classification")
    if domains is None:
        if not options.make_domains:
            raise UserError("Give `domains`, or `make_domains` if the data has none.")
        domains = np.full(len(x), ONLY_DOMAIN)
    columns = {"y": y, "domains": domains, "groups": groups, "weights": weights}
    for role, column in columns.items():
        if column is not None:
            if np.shape(column) not in ((len(x),), (len(x), 1)):
                raise UserError(
                    f"`{role}` needs one entry for each of the {len(x):,} examples. "
                    f"Received: shape {np.shape(column)}"
                )
            columns[role] = np.asarray(column).ravel()
    if y.dtype.kind in "US":  # NumPy has turned any gap among them into text.
        columns["y"] = names.without_gaps(columns["y"])
    notes: list[str] = []
    if isinstance(x, pd.DataFrame):
        x, notes = tables.typed_frame(x, columns["domains"], options)
    else:
        x = Array(x)
    return assemble(
        name,
        x,
        columns["y"],
        columns["domains"],
        options,
        columns["groups"],
        notes,
        columns["weights"],
    )
