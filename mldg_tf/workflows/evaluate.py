"""Scoring an export on labelled data."""

import contextlib
import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from mldg_tf import data, files, progress
from mldg_tf.data import names, reading
from mldg_tf.data.dataset import Dataset
from mldg_tf.data.options import ONLY_DOMAIN
from mldg_tf.errors import MissingColumnError, UserError, listing
from mldg_tf.pipeline import metrics
from mldg_tf.pipeline.task import Task
from mldg_tf.serving.exported import Exported
from mldg_tf.study import scoring
from mldg_tf.study.run_folder import RunFolder
from mldg_tf.workflows.evaluate_policy import evaluate_policy

_POLICY_OPTIONS = {"environment", "parameters", "episodes", "seed"}


def evaluate(
    model: files.StrPath | Exported,
    dataset: Dataset | files.StrPath | None = None,
    *,
    target: str | None = None,
    metric: str | None = None,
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
        result = _evaluate_on(model, dataset, target, metric, options)
    if output_dir is None:
        return result
    with RunFolder(output_dir).open(overwrite) as folder:
        return folder.finish(result)


def _evaluate_on(
    model: Exported,
    dataset: Dataset | files.StrPath,
    target: str | None,
    metric: str | None,
    options: dict[str, Any],
) -> dict[str, Any]:
    about = model.description
    if not isinstance(dataset, Dataset):
        dataset = _load(model, dataset, options)
    elif options:
        raise UserError(f"The data set is already read. Give {listing(options)} to `data.load`.")
    if dataset.is_regression != (model.classes is None):
        raise UserError("The model and the data differ in task: one is regression, one is not.")
    metric = metrics.checked(metric or about["metric"], dataset.is_regression)
    if model.classes and dataset.options.letter_case != "keep":
        dataset = _spelled_as(dataset, model.classes)
    domains = list(dataset.rows) if target is None else [dataset.find_domain(target)]
    trained_on = names.Index(about["sources"])
    sources = [name for name in dataset.rows if trained_on.find(name)]

    def answer(rows: np.ndarray) -> np.ndarray:
        chunks = []
        with progress.bar("Scoring", len(rows), " examples") as bar:
            for chunk in model.outputs(dataset.kind.take(rows)):
                chunks.append(chunk)
                bar.update(len(chunk))
        return np.concatenate(chunks)

    rows, task = dataset.rows_of(domains), Task(model.classes)
    targets, _ = scoring.score_domains(dataset, rows, sources, answer, task, metric)
    for name, entry in targets.items():
        known = "source" if name in sources else "held-out"
        entry["role"] = "given" if name == ONLY_DOMAIN and dataset.options.make_domains else known
    config = {"model": str(model.path), "dataset": dataset.name, "target": target}
    return {
        "config": config,
        "metric": metric,
        **metrics.summary(targets, metric),
        "notes": list(dataset.notes),
    }


def _load(model: Exported, dataset: files.StrPath, given: dict[str, Any]) -> Dataset:
    """A new site's file need not have the groups that training had."""
    options = _read_options(model, dataset, given)
    with contextlib.suppress(MissingColumnError):
        return data.load(dataset, **options)
    return data.load(dataset, **options | {"group_column": given.get("group_column")})


def _read_options(model: Exported, dataset: files.StrPath, given: dict[str, Any]) -> dict[str, Any]:
    remembered = {
        **model.description["read"],
        "task": "classification" if model.classes else "regression",
        **model.kind.read_options(model.contract),
    }
    usable = reading.options_for(dataset)
    return {**{name: value for name, value in remembered.items() if name in usable}, **given}


def _spelled_as(dataset: Dataset, classes: list[str]) -> Dataset:
    """Spells the labels as the model does, where they differ only in letter case."""
    index = names.Index(classes)
    codes, distinct = pd.factorize(dataset.labels)
    spelled = [index.find(name) or name for name in distinct]
    return dataclasses.replace(dataset, labels=np.array(spelled, object)[codes])
