"""All that fitting and selection get to see: the source domains, split and scaled."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.class_weight import compute_sample_weight

from mldg_tf.data.batching import made_domains, splits
from mldg_tf.data.batching.examples import Examples, rows_by_name
from mldg_tf.data.checks import duplicates
from mldg_tf.data.dataset import Dataset
from mldg_tf.errors import DivergedError, UserError
from mldg_tf.pipeline import calibration, metrics
from mldg_tf.pipeline.preparation import Pipeline, Scaler
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.pipeline.task import Task


@dataclasses.dataclass(frozen=True)
class Sources:
    """Training examples with their training targets, and validation examples with their truth."""

    names: Sequence[str]
    train: Examples
    validation: Examples
    task: Task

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


def prepare(
    dataset: Dataset,
    pipeline: Pipeline,
    recipe: Recipe,
    names: Sequence[str],
    seed: int,
    withheld: str | None = None,
) -> tuple[Sources, Scaler]:
    """Splits the named domains and fits the class index and scaling on them.

    A `withheld` source is the whole validation part, and none of the training part.
    """
    trained = [name for name in names if name != withheld]
    rows = dataset.rows_of(trained)
    task = pipeline.task(dataset.labels[rows])
    if dataset.validation is not None:
        held = dataset.validation[rows]
    else:
        groups = None if dataset.groups is None else dataset.groups[rows]
        held = splits.validation_mask(
            dataset.domains[rows], recipe.validation_fraction, seed, dataset.labels[rows], groups
        )
    train, validation = rows[~held], dataset.rows[withheld] if withheld else rows[held]
    copied = duplicates.copies(dataset, train, validation)
    copied |= duplicates.repeats(dataset, train, validation)
    if copied.all():
        raise UserError("Every validation example copies or repeats a training example.")
    if not withheld and dataset.groups is None:
        train = np.union1d(train, validation[copied])
    validation = validation[~copied]

    scaler, y = pipeline.scaler(train), task.training_targets(dataset.labels[train])
    weights = None
    if recipe.class_weight:
        weights = compute_sample_weight(recipe.class_weight, y).astype(np.float32)
    truth = task.truth(dataset.labels[validation])
    examples = Examples(scaler.view(train), y, weights, dataset.domains[train])
    if how := dataset.options.make_domains:
        examples = made_domains.made(examples, how, seed)
    held_back = Examples(scaler.view(validation), truth, None, dataset.domains[validation])
    return Sources(trained, examples, held_back, task), scaler
