"""Adapting an export to one new site, with or without labels."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mldg_tf import files
from mldg_tf.adaptation import adapter
from mldg_tf.adaptation.sample import check_one_site
from mldg_tf.data import labels as label_reading
from mldg_tf.data import locating, names
from mldg_tf.data.columns import Number
from mldg_tf.data.formats import arrays, site_files, table_files
from mldg_tf.data.kinds import Images, Windows
from mldg_tf.data.kinds.base import Contract
from mldg_tf.data.options import ReadOptions
from mldg_tf.errors import UserError, listing
from mldg_tf.serving import export
from mldg_tf.serving.exported import Description, InMemory
from mldg_tf.study import run_folder
from mldg_tf.study.run_folder import RunFolder

_OUTPUTS = ("saved_model", "model.keras")


def adapt(
    model: files.StrPath,
    input: files.StrPath | pd.DataFrame | np.ndarray,
    output_dir: files.StrPath | None = None,
    *,
    labels: Any = None,
    suggest: int | None = None,
    overwrite: bool = False,
    allow_shift: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Writes an export for one site. It needs no source data, and leaves `model` as it is.

    Args:
        model: A run that was trained to be adaptable, or its saved_model folder.
        input: Rows of the new site, in any form that the predict command reads. Any of them may
            have a label.
        output_dir: Where the adapted export goes. By default a new folder under runs/.
        labels: One for each row, with None or NaN for unknown, in place of the input's own.
        suggest: In place of adapting, name this many rows that are most worth labelling.
        overwrite: Whether a finished run in that folder may be replaced.
        allow_shift: Whether to adapt to input that is unlike any source.
        label_column (str): The column or array of labels. By default that of training, if any.
        **options: How to read a table, as for `data.load`.

    Returns:
        The numbers of `rows` and `labels`, what was `done`, and the `expected_gain`, which is the
        share of the error that went when the sources rehearsed it. With `suggest`, only a frame
        of the `suggested` rows.
    """
    original, read = Description(model), ReadOptions(**options)
    if "adapted" in original.description:
        raise UserError(
            f"{model} is adapted already. Adapt the original, with all the site's rows."
        )
    if not (original.path / adapter.PLAN).exists():
        raise UserError(f"{model} has no plan for adapting. Train it again with `adaptable`.")
    source: Any = (
        input if isinstance(input, pd.DataFrame | np.ndarray) else Path(input).expanduser()
    )
    name = run_folder.stem(str(source)) if isinstance(source, Path) else "site"
    folder = RunFolder(
        output_dir or run_folder.default_path("adapted", name, fresh=not overwrite), _OUTPUTS
    )
    there, here = folder.path.resolve(), original.path.resolve()
    if there.is_relative_to(here) or here.is_relative_to(there / "saved_model"):
        raise UserError(f"`output_dir` must not be the model's own folder. Received: {folder.path}")
    loaded = adapter.Adapter.load(original.path)
    contract = InMemory(loaded.models, original.description).contract
    requests = original.kind.requests_at(source, contract, read)
    about, notes = original.description, list[str]()
    if labels is None and original.kind is Windows and not isinstance(source, np.ndarray):
        labels = _window_labels(source, contract, read)
    elif labels is None:
        labels, read = _own_labels(source, about, read)
    if labels is None and original.kind.has_pixels:
        labels = _folder_labels(source, about)
    truth = None if labels is None else truth_of(labels, about, read, notes)
    if suggest is not None:
        return {"suggested": loaded.suggest(about, requests, truth, suggest)}
    with folder.open(overwrite):
        adapted = loaded.adapt(about, requests, truth, allow_shift)
        folder.replace(
            {
                "model.keras": adapted.model.save,
                "saved_model": functools.partial(export.export, adapted.model, adapted.description),
            }
        )
        report = {**adapted.report, "notes": notes + adapted.report["notes"]}
        return folder.finish({"config": {"model": str(original.path)}, **report})


def _own_labels(
    source: Any, about: Mapping[str, Any], options: ReadOptions
) -> tuple[Any, ReadOptions]:
    """Returns the labels of a table or an .npz file, if it has any, and how it spells numbers."""
    asked, trained = options.label_column, about["read"].get("label_column")
    domain = locating.domain_column(about)
    if isinstance(source, Path) and source.is_file() and source.suffix.lower() == ".npz":
        name = asked or trained or "y"
        found = arrays.open_npz(source, [name] * bool(asked), [name, domain])
        check_one_site(names.texts(np.ravel(found.get(domain, ()))))
        return found.get(name), options
    if isinstance(source, np.ndarray) or not site_files.holds_tables(source):
        if asked:
            raise UserError("`label_column` needs a table or an .npz file.")
        return None, options
    inputs = [
        *about.get("columns", {}).values(),
        options.image_column or about["read"].get("image_column"),
    ]
    file = site_files.opened(source, list(filter(None, inputs)), options)
    if "columns" not in about and (site := file.index.find(domain)):  # A table of image paths.
        check_one_site(name for chunk in file.chunks([site]) for name in names.texts(chunk[site]))
    if not (column := file.find(asked) if asked else file.index.find(trained or "label")):
        return None, options
    file.settle_decimal([column, *filter(None, map(file.index.find, _numeric(about)))])
    parts = [chunk[column] for chunk in file.chunks([column])]
    return pd.concat(parts) if parts else None, file.options


def _window_labels(source: Any, export: Contract, options: ReadOptions) -> Any:
    if not (found := Windows.cut_at(source, export, options)[2]):
        return None
    cells, rows, options = found
    if export.description["classes"]:
        return cells.iloc[rows[:, 0]]
    return truth_of(cells, export.description, options, [])[rows].mean(axis=1)


def _numeric(about: Mapping[str, Any]) -> list[str]:
    types = about.get("types", {})
    return [about["columns"][name] for name in types if types[name]["type"] == Number.key]


def _folder_labels(source: Any, about: Mapping[str, Any]) -> list[str | None] | None:
    """An image has a label if its folder is named as a class is."""
    if not isinstance(source, Path) or table_files.is_table(source) or not about["classes"]:
        return None
    classes = names.Index(about["classes"])
    return [classes.find(Path(path).parent.name) for path in Images.matching(source).names]


def truth_of(
    labels: Any, about: Mapping[str, Any], options: ReadOptions, notes: list[str]
) -> np.ndarray:
    """Returns class indices or values, with NaN for unknown, reading labels as training did."""
    if np.ndim(labels) != 1 and np.shape(labels)[1:] != (1,):
        raise UserError(f"`labels` needs one entry for each row. Received: {np.shape(labels)}")
    classes = about["classes"]
    cells = (
        labels
        if isinstance(labels, pd.Series)
        else pd.Series(np.asarray(labels, object).ravel(), name="labels")
    )
    remembered: dict[str, Any] = {
        "unknown_labels": options.unknown_labels
        or label_reading.unknown_for(about["read"], classes)
    }
    remembered["letter_case"] = about["read"].get("letter_case", "ignore")
    options = dataclasses.replace(
        options, task="classification" if classes else "regression", **remembered
    )
    parsed = label_reading.from_cells(cells.infer_objects(), options)
    values, found = label_reading.typed(parsed, np.zeros(len(cells), int), options)
    notes += found
    if not (classes or options.unknown_labels) and np.mean(values == -1) > 0.25:
        raise UserError(
            "Many labels are -1. Pass unknown_labels=-1 if that means unknown, or "
            "unknown_labels=none if it is a value."
        )
    return label_indices(values, classes) if classes else values


def label_indices(values: np.ndarray, classes: list[str]) -> np.ndarray:
    values = label_reading.spelled_as(values, classes)
    if unknown := {*values} - {"", *classes}:
        raise UserError(
            f"The model has no class {listing(map(repr, sorted(unknown)))}. Its classes are: "
            f"{listing(classes)}. Clear those labels, or train again with this site as a source."
        )
    return np.where(values == "", np.nan, pd.Index(classes).get_indexer(values))
