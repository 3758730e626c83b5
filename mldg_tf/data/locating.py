"""Finding what a user names: a data set, a table's columns, an export.

This needs no TensorFlow, so that the binaries can report a slip before they load it.
"""

import glob
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from mldg_tf import files
from mldg_tf.data.formats import site_files, table_files
from mldg_tf.data.formats.table_files import Source, TableFile
from mldg_tf.data.options import ReadOptions
from mldg_tf.errors import MissingColumnError, UserError, listing

BUILT_IN = ("diabetes", "digits", "pacs", "shortcut", "synthetic", "waves")
_NEEDED = (
    ("label_column", "what you want to predict"),
    ("domain_column", "each row's site, or make_domains if there is none"),
)
_LARGEST_WORKBOOK = 2**18  # In bytes. Its header cannot be read without the rest.


def may_be_tfds_name(name: str) -> bool:
    path = Path(name).expanduser()
    return bool(re.fullmatch(r"[a-z]\w*(/[\w.,-]+)?", name)) and not (path.suffix or path.exists())


def not_a_dataset(name: str) -> UserError:
    fault = "is not a kind of file that can be read" if Path(name).is_file() else "was not found"
    return UserError(
        f"The data set {name!r} {fault}. Give one of: {listing(BUILT_IN)}, a folder laid out as "
        "domain/class/image, a table (.csv, .tsv, .parquet, .xlsx), an .npz file, or the name of "
        "a tensorflow-datasets set."
    )


def labelled_table(source: Source, options: ReadOptions) -> tuple[TableFile, str, str | None]:
    """Returns the file, its label column, and its domain column if it has one."""
    label, domain = options.label_column or "label", options.domain_column or "domain"
    needed = [label, domain] if options.names_domains else [label]
    file = site_files.opened(source, needed, options, domain)
    for name, (flag, holds) in zip(needed, _NEEDED, strict=False):
        if not (getattr(options, flag) or file.index.find(name)):
            raise MissingColumnError(
                f"{file.path} has no column {name!r}. Pass {flag}=NAME for the column that holds "
                f"{holds}. Its columns are: {listing(filter(None, file.columns))}",
                name,
            )
    file.check_all_have(file.find(label))
    has_domains = options.names_domains or file.index.find(domain)
    return file, file.find(label), file.find(domain) if has_domains else None


def check_exists(name: str) -> None:
    path = os.path.expanduser(name)
    is_name = name in BUILT_IN or may_be_tfds_name(name)
    if not (is_name or os.path.exists(path) or glob.glob(path, recursive=True)):
        raise not_a_dataset(name)


def check_dataset(name: str, options: ReadOptions) -> None:
    """Refuses a path that leads nowhere, and a table that lacks a named column."""
    check_exists(name)
    path = Path(name).expanduser()
    # Without a named column, a text file may be a list of images.
    if name not in BUILT_IN and (options.label_column or options.domain_column) and _is_quick(path):
        file, _, _ = labelled_table(path, options)
        for column in options.named_columns():
            file.find(column)


def check_input(name: str, about: dict[str, Any], options: ReadOptions) -> None:
    """Refuses a path that leads nowhere, and a table that lacks a column of this export."""
    path = Path(name).expanduser()
    if not (path.exists() or glob.glob(str(path), recursive=True)):
        raise UserError(f"The input {name} does not exist.")
    if about["inputs"] == "table" and _is_quick(path):
        table_for(path, about["columns"].values(), about, options)


def domain_column(about: Mapping[str, Any]) -> str:
    """Returns the name that the domain's column had when this export was trained."""
    return about["read"].get("domain_column", "domain")


def table_for(
    source: Source, needed: Collection[str], about: Mapping[str, Any], options: ReadOptions
) -> TableFile:
    """Opens a table for an export, and refuses one that lacks a `needed` column."""
    file = site_files.opened(source, list(needed), options, domain_column(about))
    for column in needed:
        file.find(column)
    return file


def _is_quick(path: Path) -> bool:
    if table_files.is_workbook(path):
        return path.is_file() and path.stat().st_size < _LARGEST_WORKBOOK
    return site_files.holds_tables(path)


def export_at(path: files.StrPath) -> tuple[Path, dict[str, Any]]:
    """Returns an export's folder and description. `path` may be the run folder that holds it."""
    given = Path(path).expanduser()
    folder = given / "saved_model" if (given / "saved_model").is_dir() else given
    if not (folder / files.EXPORT_DESCRIPTION).is_file():
        raise UserError(f"{given} is not a saved_model folder that mldg_tf exported.")
    return folder, files.read_json(folder / files.EXPORT_DESCRIPTION, files.EXPORT_FORMAT)
