"""From a data set to the `Sources` of one fold."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_sample_weight

from mldg_tf.data.batching import made_domains, splits
from mldg_tf.data.batching.examples import Examples, Rows, chunked, rows_by_name
from mldg_tf.data.checks import duplicates
from mldg_tf.data.dataset import Dataset
from mldg_tf.data.kinds.base import Encoder, Kind
from mldg_tf.errors import UserError
from mldg_tf.pipeline.sources import Sources
from mldg_tf.pipeline.starts.base import Start
from mldg_tf.pipeline.task import Task

_MOST_VALUES_IN_MEMORY = 2**26
_MOST_VALIDATION_OUTPUTS = 2**23  # Examples times classes.


class Preparation:
    """Does the frozen work on a data set once, when it is first needed."""

    def __init__(self, dataset: Dataset, start: Start):
        self.dataset, self.start = dataset, start

    @functools.cached_property
    def stored(self) -> Kind:
        return self.start.stored(self.dataset)

    @functools.cached_property
    def _features(self) -> np.ndarray | None:
        return self.start.features(self.dataset, self.stored)

    def sources(
        self, names: Sequence[str], seed: int, withheld: Sequence[str] = ()
    ) -> tuple[Sources, Encoder]:
        """Splits the named domains and fits the class index and scaling on them.

        The `withheld` sources are the whole validation part, and none of the training part.
        """
        dataset, trained = self.dataset, [name for name in names if name not in withheld]
        rows = dataset.rows_of(trained)
        if dataset.validation is not None:
            held = dataset.validation[rows]
        else:
            groups = None if dataset.groups is None else dataset.groups[rows]
            fraction = self.start.recipe.validation_fraction
            held = splits.validation_mask(
                dataset.domains[rows], fraction, seed, dataset.labels[rows], groups
            )
        train, validation = rows[~held], dataset.rows_of(withheld) if withheld else rows[held]
        if (copied := duplicates.known(dataset, train, validation)).all():
            raise UserError("Every validation example copies or repeats a training example.")
        if not withheld and dataset.groups is None:
            train = np.union1d(train, validation[copied])
        task, validation = self.task(rows), validation[~copied]
        if (stride := -(-len(validation) * task.outputs // _MOST_VALIDATION_OUTPUTS)) > 1:
            by_domain = rows_by_name(dataset.domains[validation]).values()
            validation = np.sort(np.concatenate([validation[own[::stride]] for own in by_domain]))
        sources, encoder = self._prepared(trained, train, task, seed)
        held_back = dataclasses.replace(
            self.truth(validation, task), x=self.view(encoder, validation)
        )
        return dataclasses.replace(sources, validation=held_back), encoder

    def unsplit(
        self,
        names: Sequence[str],
        seed: int,
        most: int | None = None,
        encoder: Encoder | None = None,
    ) -> tuple[Sources, Encoder]:
        """Trains on all examples of the named domains, or on a sample of the `most`.

        It fits an encoder on them, unless it is given one.
        """
        rows = self.sample(names, seed, most)
        return self._prepared(names, rows, self.task(rows), seed, encoder)

    def sample(self, names: Sequence[str], seed: int, most: int | None) -> np.ndarray:
        rows = self.dataset.rows_of(names)
        return rows[splits.evenly(self.dataset.domains[rows], most, seed)]

    def truth(self, rows: np.ndarray, task: Task) -> Examples:
        """Returns what scoring needs of these rows, without their inputs."""
        dataset = self.dataset
        return Examples(
            None, task.truth(dataset.labels[rows]), dataset.weights_of(rows), dataset.domains[rows]
        )

    def task(self, rows: np.ndarray) -> Task:
        task = self.start.task(self.dataset.labels[rows])
        return dataclasses.replace(task, threshold=self.start.recipe.threshold)

    def _prepared(
        self,
        names: Sequence[str],
        rows: np.ndarray,
        task: Task,
        seed: int,
        encoder: Encoder | None = None,
    ) -> tuple[Sources, Encoder]:
        dataset, features = self.dataset, None
        encoder = encoder or self.stored.encoder(rows, standardize=not self.start.takes_raw_values)
        y, weights = task.training_targets(dataset.labels[rows]), dataset.weights_of(rows)
        if balance := self.start.recipe.class_weight:
            weights = compute_sample_weight(balance, y).astype(np.float32) * (
                1 if weights is None else weights
            )
        examples = Examples(self.view(encoder, rows), y, weights, dataset.domains[rows])
        if self._features is not None:
            features = dataclasses.replace(examples, x=Rows(self._features.__getitem__, rows))
        if how := dataset.options.make_domains:
            examples = made_domains.made(examples, how, seed)
        tame = dataset.kind.has_pixels
        sources = Sources(names, examples, None, task, encoder.shape, features, tame, encoder.views)
        return sources, encoder

    def view(self, encoder: Encoder, rows: np.ndarray) -> Any:
        """Returns the encoded rows: an array if that is small, and otherwise fetched on demand."""
        fetch = functools.partial(encoder.apply, self.stored)
        if len(rows) * np.prod(encoder.shape) > _MOST_VALUES_IN_MEMORY:
            return Rows(fetch, rows)
        return np.concatenate([fetch(part) for part in chunked(rows, encoder.shape)])
