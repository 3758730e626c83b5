"""All that fitting and selection get to see: the source domains, split and scaled."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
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
    Values are `tame` if they are pixels or a trunk's features.
    """

    names: Sequence[str]
    train: Examples
    validation: Examples | None
    task: Task
    shape: tuple[int, ...]
    features: Examples | None = None
    tame: bool = False
    views: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)  # The encoder's.

    @functools.cached_property
    def domains_trained_on(self) -> int:
        return len(pd.unique(self.train.domains))

    def validation_scores(self, outputs: np.ndarray, metric: str) -> dict[str, dict[str, Any]]:
        """Scores a model's outputs on each source's validation part."""
        assert self.validation is not None
        if not np.isfinite(answers := np.asarray(self.task.answer(outputs))).all():
            raise DivergedError("The network's outputs are not finite. Lower learning_rate.")
        if scores := scores_on(self.validation, answers, self.task, metric):
            return scores
        raise UserError(f"{metric} needs two classes in some source's validation part.")

    def calibrated(self, outputs: np.ndarray) -> Task:
        """Returns the task with the temperature that suits these outputs on the validation part."""
        if self.task.classes is None or self.validation is None:
            return self.task
        found = calibration.temperature(outputs, self.validation.y, self.validation.domains)
        return dataclasses.replace(self.task, temperature=found)


def scores_on(
    examples: Examples, answers: np.ndarray, task: Task, metric: str
) -> dict[str, dict[str, Any]]:
    """Scores probabilities or values on each domain of examples that have their truth."""
    read, rows = metrics.METRICS[metric].reads(answers, task), rows_by_name(examples.domains)
    return metrics.domain_scores(examples.y, read, rows, metric, examples.sample_weight)
