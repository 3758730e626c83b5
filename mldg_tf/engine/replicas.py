"""One step on several devices: each gets an equal part of every domain in the batch."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from mldg_tf.data.batching.episodes import Episodes, map_arrays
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


def on_each(strategy: tf.distribute.Strategy, step: Callable[[Any], Any], batch: Any) -> None:
    """Runs `step` on every replica's part of a `Sharded` batch."""

    def own_part(context: Any) -> Any:
        return map_arrays(lambda a: a[context.replica_id_in_sync_group], batch)

    strategy.run(step, args=(strategy.experimental_distribute_values_from_function(own_part),))


def count() -> int:
    """Returns how many replicas share the step that is being traced or run."""
    return tf.distribute.get_strategy().num_replicas_in_sync


def index() -> tf.Tensor | int:
    context = tf.distribute.get_replica_context()
    return 0 if context is None else tf.cast(context.replica_id_in_sync_group, tf.int64)


def mean(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    """Averages over replicas, in a way that tapes differentiate exactly."""
    context = tf.distribute.get_replica_context()
    if context is None or count() == 1:
        return tensors
    return [total / count() for total in context.all_reduce("SUM", tensors)]


def scope(strategy: tf.distribute.Strategy) -> Any:
    return strategy.scope() if strategy.num_replicas_in_sync > 1 else contextlib.nullcontext()


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Whether this process is the one that writes files."""
    return strategy.num_replicas_in_sync == 1 or strategy.extended.should_checkpoint
