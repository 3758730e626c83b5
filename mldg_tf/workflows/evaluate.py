"""Scoring an export on labelled data."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mldg_tf import data, files, progress
from mldg_tf.data import labels, locating, names, reading
from mldg_tf.data.dataset import Dataset
from mldg_tf.data.options import ONLY_DOMAIN
from mldg_tf.data.reading import Data
from mldg_tf.errors import MissingColumnError, UserError, listing
from mldg_tf.pipeline import metrics
from mldg_tf.serving.exported import Exported
from mldg_tf.study import scoring
from mldg_tf.study.run_folder import RunFolder
from mldg_tf.workflows.evaluate_policy import evaluate_policy

_POLICY_OPTIONS = {"environment", "parameters", "episodes", "seed"}


def evaluate(
    model: files.StrPath | Exported,
    dataset: Dataset | Data | None = None,
    *,
    target: str | None = None,
    metric: str | None = None,
    allow_shift: bool = False,
    output_dir: files.StrPath | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Scores a `saved_model` folder on one domain, or on each.

    Each entry of `targets` has a `role`: "held-out", or "source" if the model trained on a
    domain of that name, or "given" if the data names none. `options` are those of
    `mldg_tf.data.load`; the columns default to those of training. A policy takes no data set,
    and the options of `evaluate_policy`.

    Args:
        model: An exported saved_model folder, or the run's folder.
        target: The one domain to score. By default each.
        allow_shift: Whether to score input that is unlike any source.
        output_dir: A folder to write the result to.
    """
    model = model if isinstance(model, Exported) else Exported(model)
    is_policy = model.description["inputs"] == "observations"
    given = {
        name
        for name, value in {"dataset": dataset, "metric": metric, **options}.items()
        if value is not None
    }
    if wrong := given - _POLICY_OPTIONS if is_policy else given & _POLICY_OPTIONS:
        raise UserError(
            f"{listing(sorted(wrong))} cannot be used with a model that takes "
            f"{model.description['inputs']}."
        )
    if is_policy:
        result = evaluate_policy(model, target, **options)
    elif (dataset := model.description.get("dataset") if dataset is None else dataset) is None:
        raise UserError("Give the `dataset` to score the model on.")
    else:
        result = _evaluate_on(model, dataset, target, metric, allow_shift, options)
    if output_dir is None:
        return result
    with RunFolder(output_dir).open(overwrite) as folder:
        return folder.finish(result)


def _evaluate_on(
    model: Exported,
    dataset: Dataset | Data,
    target: str | None,
    metric: str | None,
    allow_shift: bool,
    options: dict[str, Any],
) -> dict[str, Any]:
    about = model.description
    dataset = (
        reading.given(dataset, options)
        if isinstance(dataset, Dataset)
        else _load(model, dataset, options)
    )
    if dataset.is_regression != (model.classes is None):
        raise UserError("The model and the data differ in task: one is regression, one is not.")
    metric = metrics.checked(metric or about["metric"], dataset.is_regression)
    if model.classes and dataset.options.letter_case != "keep":
        dataset = dataclasses.replace(
            dataset, labels=labels.spelled_as(dataset.labels, model.classes)
        )
    domains = list(dataset.rows) if target is None else [dataset.find_domain(target)]
    trained_on = names.Index(about["sources"])
    sources = [name for name in dataset.rows if trained_on.find(name)]

    watch = model.watch()

    def answer(rows: np.ndarray) -> Iterator[np.ndarray]:
        with progress.bar("Scoring", len(rows), " examples") as bar:
            done = 0
            for request in model.requests(dataset.kind.take(rows)):
                yield (chunk := model.answer(request))
                if watch:
                    watch.add(request, dataset.domains[rows[done : done + len(chunk)]])
                done += len(chunk)
                bar.update(len(chunk))

    rows, task = dataset.rows_of(domains), model.task
    targets, *_ = scoring.score_domains(dataset, rows, sources, answer, task, metric)
    found = watch.conclude(allow_shift) if watch else {"shift": {}, "notes": []}
    for name, entry in targets.items():
        known = "source" if trained_on.find(name) else "held-out"
        entry["role"] = "given" if name == ONLY_DOMAIN and dataset.options.make_domains else known
    config = {"model": str(model.path), "dataset": dataset.name, "target": target}
    return {
        "config": config,
        "metric": metric,
        **metrics.summary(targets, metric),
        "shift": found["shift"],
        "notes": [
            *dataset.notes,
            *found["notes"],
            *_no_better_than_one_class(dataset, targets, metric),
        ],
    }


def _no_better_than_one_class(
    dataset: Dataset, targets: dict[str, Any], metric: str
) -> Iterator[str]:
    """Where one class is common, an accuracy can look good and be worth nothing."""
    if metric != "accuracy" or dataset.weights is not None:
        return
    shares = {
        name: pd.Series(dataset.labels[dataset.rows[name]]).value_counts(normalize=True).iloc[0]
        for name in targets
    }
    if beaten := [f"{n} ({s:.0%})" for n, s in shares.items() if targets[n]["score"] <= s < 1]:
        yield f"Always answering the domain's commonest class is as accurate in: {listing(beaten)}."


def _load(model: Exported, dataset: Data, given: dict[str, Any]) -> Dataset:
    """A new site's file need not have the groups, the weights or the domains that training had."""
    options = _read_options(model, dataset, given)
    optional = {options.get(role): role for role in ("group_column", "weight_column")}
    optional[locating.domain_column(model.description)] = "domain_column"
    while True:
        try:
            return data.load(dataset, **options)
        except MissingColumnError as error:
            if (role := optional.pop(error.column, None)) is None or role in given:
                raise
            options[role] = None
            if role == "domain_column":  # This is how a reader is told that data needs none.
                options["make_domains"] = "cluster"


def _read_options(model: Exported, dataset: Data, given: dict[str, Any]) -> dict[str, Any]:
    remembered = {
        **model.description["read"],
        "task": "classification" if model.classes else "regression",
        **model.kind.read_options(model.contract),
    }
    remembered["unknown_labels"] = labels.unknown_for(model.description["read"], model.classes)
    usable = {
        *reading.options_for(dataset, given.get("label_column") or remembered.get("label_column")),
        "column_types",
    }
    return {**{name: value for name, value in remembered.items() if name in usable}, **given}
