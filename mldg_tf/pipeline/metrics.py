"""The scores that select checkpoints and judge domains."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import stats
from sklearn import metrics as sk

from mldg_tf.errors import check_choice
from mldg_tf.pipeline.task import Task


@dataclasses.dataclass(frozen=True)
class Metric:
    """A function of the truth [N], the answers and any weights [N]. NaN means undefined.

    The answers are the predicted classes [N] or, if it `needs_outputs`, the outputs [N, K]. A true
    class of K or more is one that the model has no output for.
    """

    compute: Callable[[np.ndarray, np.ndarray, np.ndarray | None], float]
    regression: bool = False
    needs_outputs: bool = False

    @property
    def sign(self) -> int:
        """1 if higher is better, and -1 if lower is."""
        return -1 if self.regression else 1

    def reads(self, outputs: np.ndarray, task: Task) -> np.ndarray:
        return outputs if self.needs_outputs else task.decide(outputs)


def _balanced_accuracy(truth: np.ndarray, found: np.ndarray, weights: Any) -> float:
    return sk.recall_score(
        truth, found, labels=np.unique(truth), average="macro", sample_weight=weights
    )


def _macro_f1(truth: np.ndarray, found: np.ndarray, weights: Any) -> float:
    return sk.f1_score(truth, found, average="macro", sample_weight=weights)


def _auroc(truth: np.ndarray, outputs: np.ndarray, weights: Any) -> float:
    """Each class that is present against the rest, averaged. An unknown class scores 0."""
    present = np.unique(truth)
    if len(present) < 2:
        return np.nan
    known = present[present < outputs.shape[1]]
    areas = (sk.roc_auc_score(truth == c, outputs[:, c], sample_weight=weights) for c in known)
    return sum(areas) / len(present)


def _error(power: int) -> Metric:
    def compute(truth: np.ndarray, outputs: np.ndarray, weights: Any) -> float:
        return np.average(np.abs(truth - outputs[:, 0]) ** power, weights=weights) ** (1 / power)

    return Metric(compute, regression=True, needs_outputs=True)


METRICS = {
    "accuracy": Metric(lambda truth, found, weights: np.average(truth == found, weights=weights)),
    "balanced_accuracy": Metric(_balanced_accuracy),
    "auroc": Metric(_auroc, needs_outputs=True),
    "macro_f1": Metric(_macro_f1),
    "mae": _error(1),
    "rmse": _error(2),
}


def checked(name: str | None, regression: bool) -> str:
    """Returns the metric to use for a task, refusing one that belongs to the other task."""
    spelled = (name or "").lower().replace("-", "_").replace(" ", "_")
    spelled = spelled or ("rmse" if regression else "accuracy")
    task = "regression" if regression else "classification"
    choices = [key for key, metric in METRICS.items() if metric.regression == regression]
    check_choice(f"With task={task}, `metric`", spelled, choices)
    return spelled


def sign(name: str) -> int:
    return METRICS[name].sign if name in METRICS else 1  # A policy's return.


def domain_scores(
    truth: np.ndarray,
    answers: np.ndarray,
    rows: Mapping[str, np.ndarray],
    metric: str,
    weights: np.ndarray | None = None,
) -> dict[str, dict[str, Any]]:
    """Scores each domain on which the metric is defined, from the answers that it `reads`."""
    compute = METRICS[metric].compute
    scores = {
        name: float(compute(truth[r], answers[r], None if weights is None else weights[r]))
        for name, r in rows.items()
    }
    return {
        name: {"score": score, "examples": len(rows[name])}
        for name, score in scores.items()
        if not np.isnan(score)
    }


def errors(
    truth: np.ndarray, answers: np.ndarray, task: Task, metric: str, weights: np.ndarray | None
) -> np.ndarray:
    """Maps answers [options, N, outputs] to each option's error. Lower is better.

    Where scikit-learn would take milliseconds for each option, all are scored at once.
    """
    own = METRICS[metric]
    read = [own.reads(each, task) for each in answers]
    present, counts = np.unique(truth, return_counts=True)
    members = truth[:, None] == present
    if metric in ("balanced_accuracy", "macro_f1"):  # The first stands in for the second.
        shares = members * (1 if weights is None else weights[:, None])
        return np.mean((read != truth) @ (shares / shares.sum(axis=0)), axis=1)
    if metric == "auroc" and weights is None and len(present) > 1:
        ranks = np.sum(stats.rankdata(answers[..., present], axis=1) * members, axis=1)
        return 1 - np.mean((ranks / counts - (counts + 1) / 2) / (len(truth) - counts), axis=1)
    scores = np.array([own.compute(truth, each, weights) for each in read])
    return scores if own.regression else 1 - scores


def summary(targets: dict[str, dict[str, Any]], metric: str) -> dict[str, Any]:
    """Returns the unweighted `mean` and the `worst` of the domains' scores, with the `targets`.

    Sources would flatter both, so they count only if there is nothing else.
    """
    unseen = [target for target in targets.values() if target.get("role") != "source"]
    scores = [target["score"] for target in unseen or targets.values()]
    worst = min(scores, key=lambda score: sign(metric) * score, default=None)
    return {"mean": float(np.mean(scores)) if scores else None, "worst": worst, "targets": targets}
