"""The one place where held-out domains are scored."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mldg_tf.data import duplicates, names
from mldg_tf.data.dataset import Dataset
from mldg_tf.data.examples import rows_by_name
from mldg_tf.errors import UserError
from mldg_tf.study import calibration
from mldg_tf.study.metrics import domain_scores
from mldg_tf.study.task import Task

_MOST_CLASSES_IN_CONFUSION = 40


def score_domains(
    dataset: Dataset,
    rows: np.ndarray,
    sources: Sequence[str],
    answer: Callable[[np.ndarray], np.ndarray],
    task: Task,
    metric: str,
) -> tuple[dict[str, dict[str, Any]], list[list[Any]]]:
    """Scores a model on `rows`, less those of other domains that copy a source example.

    Returns:
        Each domain's entry for `targets`, and counts as [true class, predicted class, count].
    """
    is_source = pd.Series(dataset.domains).isin(sources).to_numpy()
    copied = np.zeros(len(dataset), bool)
    if is_source.any():
        copied[rows] = (
            duplicates.copies(dataset, np.flatnonzero(is_source), rows) & ~is_source[rows]
        )
    asked, rows = set(pd.unique(dataset.domains[rows])), rows[~copied[rows]]
    positions = rows_by_name(dataset.domains[rows])
    if emptied := asked - positions.keys():
        raise UserError(f"Every example of domain {min(emptied)!r} is a copy of a source example.")
    answers, labels = answer(rows), dataset.labels[rows]
    truth = task.truth(labels)
    scores = domain_scores(
        truth, answers, {n: positions[n] for n in names.in_order(list(asked))}, metric
    )
    if undefined := asked - scores.keys():
        raise _one_class(metric, min(undefined))
    for name, entry in scores.items():
        if count := int(copied[dataset.rows[name]].sum()):
            entry["duplicates_left_out"] = count
        if task.classes and (unknown := truth[positions[name]] >= task.outputs).any():
            entry["unknown_classes"] = names.in_order(labels[positions[name]][unknown])
        if task.classes:
            own = positions[name]
            entry["calibration_error"] = calibration.error(answers[own], truth[own])
    if not task.classes or task.outputs > _MOST_CLASSES_IN_CONFUSION:
        return scores, []
    predicted = np.array(task.classes, object)[answers.argmax(axis=1)]
    pairs = pd.DataFrame({"true": labels, "predicted": predicted}).value_counts().sort_index()
    return scores, [[*pair, int(count)] for pair, count in pairs.items()]


def check_scorable(dataset: Dataset, domains: Sequence[str], metric: str) -> None:
    """Refuses, before training, a metric that some held-out domain could not be scored by."""
    for name in domains if metric == "auroc" else ():
        if len(pd.unique(dataset.labels[dataset.rows[name]])) < 2:
            raise _one_class(metric, name)


def _one_class(metric: str, domain: str) -> UserError:
    return UserError(f"{metric} is undefined on domain {domain!r}, which has only one class.")
