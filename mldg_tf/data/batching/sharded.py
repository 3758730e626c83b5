"""Batches for several devices: each gets an equal part of every domain."""

from typing import Any

import numpy as np

from mldg_tf.data.batching.episodes import Episodes
from mldg_tf.engine.programs import map_arrays
from mldg_tf.errors import UserError


class Sharded(Episodes):
    """The same global batches, as one replica sees them. A block gains an axis over replicas."""

    def __init__(self, episodes: Episodes, replicas: int):
        if episodes.per_domain % replicas:
            fitting = episodes.domains_per_batch * replicas * (episodes.per_domain // replicas + 1)
            raise UserError(
                f"The {replicas} replicas must share each domain's examples equally. Received: "
                f"{episodes.per_domain} for each domain; try batch_size={fitting}"
            )
        super().__init__(
            episodes.names, episodes.domains_per_batch, episodes.per_domain // replicas, None
        )
        self.steps_per_epoch = episodes.steps_per_epoch
        self.whole, self._replicas = episodes, replicas

    def block(self, seed: int, first_step: int, count: int) -> Any:
        return map_arrays(self._shard, self.whole.block(seed, first_step, count))

    def sample(self, seed: int, count: int) -> Any:
        return map_arrays(lambda a: self._shard(a)[:, 0], self.whole.sample(seed, count))

    def fingerprint(self) -> str:
        return self.whole.fingerprint()

    def _shard(self, array: np.ndarray) -> np.ndarray:
        count, _, *rest = array.shape
        split = array.reshape(count, self.domains_per_batch, self._replicas, self.per_domain, *rest)
        return split.swapaxes(1, 2).reshape(count, self._replicas, self.batch_size, *rest)
