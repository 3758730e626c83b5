"""From a data set to the `Sources` of one fold."""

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
        self, names: Sequence[str], seed: int, withheld: str | None = None
    ) -> tuple[Sources, Encoder]:
        """Splits the named domains and fits the class index and scaling on them.

        A `withheld` source is the whole validation part, and none of the training part.
        """
        dataset, recipe = self.dataset, self.start.recipe
        trained = [name for name in names if name != withheld]
        rows = dataset.rows_of(trained)
        task = self.start.task(dataset.labels[rows])
        if dataset.validation is not None:
            held = dataset.validation[rows]
        else:
            groups = None if dataset.groups is None else dataset.groups[rows]
            held = splits.validation_mask(
                dataset.domains[rows],
                recipe.validation_fraction,
                seed,
                dataset.labels[rows],
                groups,
            )
        train, validation = rows[~held], dataset.rows[withheld] if withheld else rows[held]
        copied = duplicates.copies(dataset, train, validation)
        copied |= duplicates.repeats(dataset, train, validation)
        if copied.all():
            raise UserError("Every validation example copies or repeats a training example.")
        if not withheld and dataset.groups is None:
            train = np.union1d(train, validation[copied])
        validation = validation[~copied]
        if (stride := -(-len(validation) * task.outputs // _MOST_VALIDATION_OUTPUTS)) > 1:
            validation = np.sort(
                np.concatenate(
                    [
                        validation[r[::stride]]
                        for r in rows_by_name(dataset.domains[validation]).values()
                    ]
                )
            )

        encoder = self.stored.encoder(train, standardize=not self.start.takes_raw_values)
        y = task.training_targets(dataset.labels[train])
        weights = None
        if recipe.class_weight:
            weights = compute_sample_weight(recipe.class_weight, y).astype(np.float32)
        truth = task.truth(dataset.labels[validation])
        examples = Examples(self._view(encoder, train), y, weights, dataset.domains[train])
        if how := dataset.options.make_domains:
            examples = made_domains.made(examples, how, seed)
        held_back = Examples(
            self._view(encoder, validation), truth, None, dataset.domains[validation]
        )
        features = None
        if self._features is not None:
            features = Examples(
                Rows(self._features.__getitem__, train), y, None, dataset.domains[train]
            )
        return Sources(trained, examples, held_back, task, encoder.shape, features), encoder

    def _view(self, encoder: Encoder, rows: np.ndarray) -> Any:
        """Returns the encoded rows: an array if that is small, and otherwise fetched on demand."""
        fetch = functools.partial(encoder.apply, self.stored)
        if len(rows) * np.prod(encoder.shape) > _MOST_VALUES_IN_MEMORY:
            return Rows(fetch, rows)
        return np.concatenate([fetch(part) for part in chunked(rows, encoder.shape)])
