"""Images that a file lists: lines of `path label`, or a table of metadata beside them."""

import contextlib
import dataclasses
import itertools
import os
import re
from pathlib import Path, PurePosixPath

import pandas as pd

from mldg_tf.data import labels as label_reading
from mldg_tf.data import names
from mldg_tf.data.dataset import Dataset, assemble
from mldg_tf.data.formats import site_files, table_files, walking
from mldg_tf.data.kinds import Images
from mldg_tf.data.options import ReadOptions
from mldg_tf.data.readers import tables
from mldg_tf.errors import UserError, listing

_NOT_OF_A_DOMAIN = ("kfold", "list", "split", "labels", "images")


def _entry(line: str) -> tuple[str, str] | None:
    path, _, label = line.strip().replace("\t", " ").replace("\\", "/").rpartition(" ")
    return (path.strip(), label) if walking.is_image_name(path.strip()) else None


def lists_at(source: Path) -> list[Path]:
    """Returns the lists that a file is or a pattern finds, or those in a folder without images."""
    paths = [source] if source.is_file() else site_files.matching(source)

    def is_list(path: Path) -> bool:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            first = list(itertools.islice(filter(str.strip, file), 3))
        return bool(first) and all(map(_entry, first))

    return paths if paths and all(p.suffix.lower() == ".txt" and is_list(p) for p in paths) else []


def read_lists(source: Path, options: ReadOptions) -> Dataset:
    """The domain is a list's name less its split or, if that is all one, a path's first folder."""
    lists, entries = [Path(os.path.abspath(path)) for path in lists_at(source)], []
    root = Path(options.data_dir or os.path.commonpath([path.parent for path in lists]))
    for path in lists:
        start = Path() if options.data_dir else path.parent.relative_to(root)
        name = names.without_splits(path.stem, _NOT_OF_A_DOMAIN)
        lines = path.read_text(options.encoding or "utf-8-sig").split("\n")
        for number, line in enumerate(lines, start=1):
            if entry := _entry(line):
                entries.append(
                    ((start / entry[0]).as_posix(), entry[1], re.sub(r"[_. -]+", "_", name))
                )
            elif line.strip():
                raise UserError(f"Line {number} of {path} is not an image's path and then a label.")
    table = pd.DataFrame(entries, columns=["path", "label", "list"])
    table = table.drop_duplicates(["path", "label"])
    named = {name.lower() for name in table["list"]} - {""}
    domains = (
        table["list"] if len(named) > 1 else [PurePosixPath(p).parts[0] for p in table["path"]]
    )
    if not any((root / path).is_file() for path in table["path"][:100]):
        raise UserError(f"{root} does not hold {table['path'].iloc[0]}. Pass data_dir.")
    labels = label_reading.from_cells(table["label"], options)
    return assemble(str(source), Images.at(list(table["path"]), root), labels, domains, options)


def metadata_in(root: Path, options: ReadOptions) -> list[table_files.TableFile]:
    """Returns the tables at the top of a folder that have the label column."""
    label, found = options.label_column or "label", []
    for path in sorted(root.glob("[!.~]*")):
        with contextlib.suppress(UserError):  # Notes may lie there too.
            if path.is_file() and table_files.is_table(path):
                found.append(table_files.TableFile(path, [label], options))
    return [file for file in found if file.index.find(label)]


def read_with_metadata(root: Path, options: ReadOptions) -> Dataset:
    """Reads the one table at the top of a folder of images. Its column of paths is found."""
    files, label = metadata_in(root, options), options.label_column
    if len(files) != 1:
        raise UserError(
            f"{root} needs one table with the column {label!r} beside its images, or give the "
            f"table itself. It has: {listing(f.path.name for f in files) or 'none'}"
        )
    if not (column := options.image_column):
        rows = next(files[0].chunks(files[0].columns), pd.DataFrame()).head(100)
        paths = [
            n
            for n in rows
            if rows[n].astype(str).str.strip().map(walking.is_image_name, "ignore").any()
        ]
        if len(paths) != 1:
            raise UserError(
                f"Pass image_column, to say which column of {files[0].path} has the paths."
            )
        column = paths[0]
    dataset = tables.read(files[0].path, dataclasses.replace(options, image_column=column))
    return dataclasses.replace(dataset, name=str(root))
