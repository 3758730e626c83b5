"""The one place where held-out domains are scored."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mldg_tf.data import names
from mldg_tf.data.batching import splits
from mldg_tf.data.batching.examples import rows_by_name
from mldg_tf.data.checks import duplicates
from mldg_tf.data.dataset import Dataset
from mldg_tf.errors import UserError
from mldg_tf.pipeline import calibration
from mldg_tf.pipeline.metrics import METRICS, domain_scores
from mldg_tf.pipeline.task import Task

_MOST_CLASSES_IN_CONFUSION = 40
_MOST_OUTPUTS = 2**29


def score_domains(
    dataset: Dataset,
    rows: np.ndarray,
    sources: Sequence[str],
    answer: Callable[[np.ndarray], Iterable[np.ndarray]],
    task: Task,
    metric: str,
) -> tuple[dict[str, dict[str, Any]], list[list[Any]], list[list[float]]]:
    """Scores a model on `rows`, less those of other domains that copy or repeat a source example.

    `answer` yields chunks, of which only what the metric needs is kept.

    Returns:
        Each domain's entry for `targets`, counts as [true class, predicted class, count], and
        those of `calibration.bins`.
    """
    asked, rows = rows, new_rows(dataset, rows, sources)
    counts = pd.Series(dataset.domains[asked]).value_counts()
    positions = rows_by_name(dataset.domains[rows])
    whole = METRICS[metric].needs_outputs
    if whole and len(rows) * task.outputs > _MOST_OUTPUTS:
        raise UserError(
            f"{metric} can take {_MOST_OUTPUTS:,} examples times classes. Choose another."
        )
    parts = (_kept(chunk, task, whole) for chunk in answer(rows))
    answers, guesses, confidence = map(np.concatenate, zip(*parts, strict=True))
    truth = task.truth(labels := dataset.labels[rows])
    in_order = {name: positions[name] for name in names.in_order(list(positions))}
    scores = domain_scores(truth, answers, in_order, metric, dataset.weights_of(rows))
    if undefined := positions.keys() - scores.keys():
        raise _one_class(metric, min(undefined))
    for name, entry in scores.items():
        if count := int(counts[name]) - len(positions[name]):
            entry["duplicates_left_out"] = count
        if task.classes and (unknown := truth[positions[name]] >= task.outputs).any():
            entry["unknown_classes"] = names.in_order(labels[positions[name]][unknown])
        if task.classes:
            own = positions[name]
            entry["calibration_error"] = calibration.error(
                confidence[own], guesses[own] == truth[own]
            )
    bins = calibration.bins(confidence, guesses == truth).tolist() if task.classes else []
    if not task.classes or task.outputs > _MOST_CLASSES_IN_CONFUSION:
        return scores, [], bins
    guessed = np.array(task.classes, object)[guesses]
    pairs = pd.DataFrame({"true": labels, "predicted": guessed}).value_counts().sort_index()
    return scores, [[*pair, int(count)] for pair, count in pairs.items()], bins


def _kept(chunk: np.ndarray, task: Task, whole: bool) -> tuple[np.ndarray, ...]:
    """Returns what the metric reads, the answers, and their probabilities."""
    guesses = task.decide(chunk)
    return chunk if whole else guesses, guesses, chunk[np.arange(len(chunk)), guesses]


def check_scorable(
    dataset: Dataset, held_out: Sequence[str], sources: Sequence[str], metric: str
) -> None:
    """Refuses, before training, a held-out domain that could not be scored."""
    rows = new_rows(dataset, dataset.rows_of(held_out), sources)
    for name, own in rows_by_name(dataset.domains[rows]).items() if metric == "auroc" else ():
        if len(pd.unique(dataset.labels[rows[own]])) < 2:
            raise _one_class(metric, name)


def new_rows(dataset: Dataset, rows: np.ndarray, sources: Sequence[str]) -> np.ndarray:
    """Returns `rows`, less those outside the sources that a model could know from them."""
    if not sources:
        return rows
    seen = dataset.rows_of(sources)
    tests = {
        duplicates.copies: "is a copy of a source example.",
        duplicates.repeats: (
            "looks like a source's image, or is of a group that a source has too. If that is "
            "meant, read the data with score_repeats. If each domain numbers its groups anew, "
            "make them distinct."
        ),
    }
    for is_known, fault in tests.items():
        asked = set(pd.unique(dataset.domains[rows]))
        rows = rows[~is_known(dataset, seen, rows) | np.isin(rows, seen, kind="table")]
        if emptied := asked - set(pd.unique(dataset.domains[rows])):
            raise UserError(f"Every example of domain {min(emptied)!r} {fault}")
    return rows


def oracle_rows(
    dataset: Dataset, rows: np.ndarray, sources: Sequence[str], seed: int
) -> np.ndarray:
    """Returns the fifth of each held-out domain that the oracle selects on."""
    new = new_rows(dataset, rows, sources)
    return new[splits.validation_mask(dataset.domains[new], 0.2, seed, dataset.labels[new])]


def _one_class(metric: str, domain: str) -> UserError:
    return UserError(f"{metric} is undefined on domain {domain!r}, which has only one class.")
