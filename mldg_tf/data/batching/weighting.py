"""Keras's `class_weight`, for episodes."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from mldg_tf.data.batching.episodes import Episodes
from mldg_tf.errors import UserError


class ClassWeighted(Episodes):
    """The same batches, with each example weighted by its class. Unlisted classes weigh 1."""

    def __init__(self, episodes: Episodes, class_weight: Mapping[int, float]):
        super().__init__(episodes.names, episodes.domains_per_batch, episodes.per_domain, None)
        self.steps_per_epoch = episodes.steps_per_epoch
        self._episodes = episodes
        self._table = np.ones(max(map(int, class_weight), default=0) + 2, keras.config.floatx())
        self._table[list(map(int, class_weight))] = list(class_weight.values())

    def block(self, seed: int, first_step: int, count: int) -> Any:
        return self._weigh(*self._episodes.block(seed, first_step, count))

    def sample(self, seed: int, count: int) -> Any:
        return self._weigh(*self._episodes.sample(seed, count))

    def fingerprint(self) -> str:
        return f"{self._episodes.fingerprint()}{self._table.tolist()}"

    def _weigh(self, inputs: Any, y: Any, weight: Any) -> Any:
        if not isinstance(y, np.ndarray) or weight is not None:
            raise UserError("`class_weight` needs a single output, and no other weights.")
        classes = y
        if y.ndim > 2:  # After the axes of step and example: one-hot, or a single column.
            classes = y.argmax(axis=-1) if y.shape[-1] > 1 else y[..., 0]
        return inputs, y, self._table.take(np.round(classes).astype(int), mode="clip")
