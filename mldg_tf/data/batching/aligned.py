"""Batches in which each position has the same class in every domain."""

from typing import Any

import numpy as np

from mldg_tf import seeds
from mldg_tf.data.batching.episodes import ArrayEpisodes
from mldg_tf.data.batching.examples import Examples, rows_by_name, strata_of
from mldg_tf.errors import UserError


def class_indices(y: Any, method: str) -> np.ndarray:
    """Numbers the classes of whole-number or one-hot targets, and refuses any others."""
    if (classes := strata_of(y)) is None or (y % 1 != 0).any():
        raise UserError(f"{method} needs one class for each example, as a number or one-hot.")
    return np.unique(classes, return_inverse=True)[1]


class AlignedEpisodes(ArrayEpisodes):
    """Draws each position's class by its frequency, then one such example from every domain.

    A domain that lacks the class gives any example. The inputs gain `class`, to tell which.
    """

    def __init__(
        self,
        examples: Examples,
        classes: np.ndarray,
        batch_size: int,
        domains_per_batch: int | None,
    ):
        super().__init__(examples, batch_size, domains_per_batch)
        self._classes = classes
        by_domain = list(rows_by_name(examples.domains).values())
        self._by_class = np.concatenate(
            [r[np.argsort(classes[r], kind="stable")] for r in by_domain]
        )
        counts = np.array([np.bincount(classes[r], minlength=classes.max() + 1) for r in by_domain])
        starts = np.cumsum(counts).reshape(counts.shape) - counts
        self._class_starts = np.where(counts > 0, starts, starts[:, :1])
        self._class_sizes = np.where(counts > 0, counts, self._sizes[:, None]).astype(np.uint64)

    def draw_rows(self, seed: int, steps: np.ndarray, ahead: bool = False) -> np.ndarray:
        domains = self._draw_domains(seed, steps[0], len(steps))[..., None]
        keys = seeds.mix(seed, "aligned", steps[:, None, None], np.arange(self.per_domain))
        cell = domains, self._classes[keys % np.uint64(len(self._classes))]
        within = (seeds.mix(keys, domains) % self._class_sizes[cell]).astype(np.int64)
        return self._by_class[self._class_starts[cell] + within].reshape(len(steps), -1)

    def at(self, rows: np.ndarray) -> Any:
        inputs, y, weight = super().at(rows)
        return {**inputs, "class": self._classes[rows]}, y, weight
