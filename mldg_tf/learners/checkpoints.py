"""Choosing a checkpoint by its score on the sources."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mldg_tf.engine.hooks import Callback
from mldg_tf.pipeline import metrics

Scores = dict[str, dict[str, Any]]


class KeepBest(Callback):
    """Ends training at the checkpoint with the best mean score over sources; of equals, the last.

    Args:
        score: Scores the current weights on each source.
        metric: The name of that score.
        keep: The index of a checkpoint to keep in place of the best. Training stops there.
    """

    def __init__(self, score: Callable[[], Scores], metric: str, keep: int | None = None):
        super().__init__()
        self._score, self._metric, self._keep = score, metric, keep
        self.curve: list[dict[str, float]] = []
        self.by_source: list[list[float]] = []
        self._best = 0
        self.scores: Scores = {}
        self.weights: list[np.ndarray] = []

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        scores = self._score()
        mean = logs[f"val_{self._metric}"] = float(np.mean([s["score"] for s in scores.values()]))
        logged = {name: logs[name] for name in ("loss", *sorted(self.model.measured))}
        self.curve.append({"step": self.model.steps_taken, **logged, "validation": mean})
        self.by_source.append([entry["score"] for entry in scores.values()])
        if self._keep is None:
            chosen = metrics.sign(self._metric) * (mean - self.curve[self._best]["validation"]) >= 0
        else:
            chosen = epoch == self._keep % self.params["epochs"]
            self.model.stop_training |= chosen
        if chosen:
            self._best, self.scores, self.weights = epoch, scores, self.model.get_weights()

    def on_train_end(self, logs: Any = None) -> None:
        self.model.set_weights(self.weights)

    def get_state(self) -> list[Any]:
        return [self.curve, self._best, self.scores, self.weights]

    def set_state(self, state: list[Any]) -> None:
        self.curve, self._best, self.scores, self.weights = state

    @property
    def step(self) -> int:
        return int(self.curve[self._best]["step"])
