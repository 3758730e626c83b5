"""All that fitting and selection get to see: the source domains, split and scaled."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mldg_tf.data.batching.examples import Examples, rows_by_name
from mldg_tf.errors import DivergedError, UserError
from mldg_tf.pipeline import calibration, metrics
from mldg_tf.pipeline.task import Task


@dataclasses.dataclass(frozen=True)
class Sources:
    """Training examples with their training targets, and validation examples with their truth.

    `features` has the training examples as a pretrained network sees them before it trains.
    """

    names: Sequence[str]
    train: Examples
    validation: Examples
    task: Task
    shape: tuple[int, ...]
    features: Examples | None = None

    @functools.cached_property
    def domains_trained_on(self) -> int:
        return len(pd.unique(self.train.domains))

    def validation_scores(self, outputs: np.ndarray, metric: str) -> dict[str, dict[str, Any]]:
        """Scores a network's outputs on each source's validation part."""
        answers, rows = np.asarray(self.task.answer(outputs)), rows_by_name(self.validation.domains)
        if not np.isfinite(answers).all():
            raise DivergedError("The network's outputs are not finite. Lower learning_rate.")
        if scores := metrics.domain_scores(self.validation.y, answers, rows, metric):
            return scores
        raise UserError(f"{metric} needs two classes in some source's validation part.")

    def calibrated(self, outputs: np.ndarray) -> Task:
        """Returns the task with the temperature that suits these outputs on the validation part."""
        if self.task.classes is None:
            return self.task
        found = calibration.temperature(outputs, self.validation.y, self.validation.domains)
        return dataclasses.replace(self.task, temperature=found)
