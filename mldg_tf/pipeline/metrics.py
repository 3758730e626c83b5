"""The scores that select checkpoints and judge domains."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from sklearn import metrics as sk

from mldg_tf.errors import check_choice


@dataclasses.dataclass(frozen=True)
class Metric:
    """A function of the truth [N] and the outputs [N, K]. NaN means undefined.

    A true class of K or more is one that the model has no output for. Unless it
    `needs_outputs`, the predicted classes [N] can stand for the outputs.
    """

    compute: Callable[[np.ndarray, np.ndarray], float]
    regression: bool = False
    needs_outputs: bool = False

    @property
    def sign(self) -> int:
        """1 if higher is better, and -1 if lower is."""
        return -1 if self.regression else 1


def predicted(outputs: np.ndarray) -> np.ndarray:
    return outputs if outputs.ndim == 1 else outputs.argmax(axis=1)


def _balanced_accuracy(truth: np.ndarray, outputs: np.ndarray) -> float:
    return sk.recall_score(truth, predicted(outputs), labels=np.unique(truth), average="macro")


def _auroc(truth: np.ndarray, outputs: np.ndarray) -> float:
    """Each class that is present against the rest, averaged. An unknown class scores 0."""
    present = np.unique(truth)
    if len(present) < 2:
        return np.nan
    known = present[present < outputs.shape[1]]
    return sum(sk.roc_auc_score(truth == c, outputs[:, c]) for c in known) / len(present)


METRICS = {
    "accuracy": Metric(lambda truth, outputs: np.mean(truth == predicted(outputs))),
    "balanced_accuracy": Metric(_balanced_accuracy),
    "auroc": Metric(_auroc, needs_outputs=True),
    "macro_f1": Metric(
        lambda truth, outputs: sk.f1_score(truth, predicted(outputs), average="macro")
    ),
    "mae": Metric(lambda y, out: np.abs(y - out[:, 0]).mean(), regression=True, needs_outputs=True),
    "rmse": Metric(
        lambda y, out: np.square(y - out[:, 0]).mean() ** 0.5, regression=True, needs_outputs=True
    ),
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
    truth: np.ndarray, answers: np.ndarray, rows: Mapping[str, np.ndarray], metric: str
) -> dict[str, dict[str, Any]]:
    """Scores each domain on which the metric is defined."""
    compute = METRICS[metric].compute
    scores = {name: float(compute(truth[r], answers[r])) for name, r in rows.items()}
    return {
        name: {"score": score, "examples": len(rows[name])}
        for name, score in scores.items()
        if not np.isnan(score)
    }


def summary(targets: dict[str, dict[str, Any]], metric: str) -> dict[str, Any]:
    """Returns the unweighted `mean` and the `worst` of the domains' scores, with the `targets`.

    Sources would flatter both, so they count only if there is nothing else.
    """
    unseen = [target for target in targets.values() if target.get("role") != "source"]
    scores = [target["score"] for target in unseen or targets.values()]
    worst = min(scores, key=lambda score: sign(metric) * score, default=None)
    return {"mean": float(np.mean(scores)) if scores else None, "worst": worst, "targets": targets}
