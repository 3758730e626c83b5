"""One step on several devices."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from mldg_tf.engine.private import is_distributed
from mldg_tf.engine.programs import map_arrays
from mldg_tf.errors import UserError, check_choice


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
    return strategy.scope() if is_distributed(strategy) else contextlib.nullcontext()


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Whether this process is the one that writes files."""
    return strategy.num_replicas_in_sync == 1 or strategy.extended.should_checkpoint


def make_strategy(name: str | tf.distribute.Strategy | None) -> tf.distribute.Strategy:
    """Returns "mirrored" over this machine's GPUs, or "multi_worker" over those in TF_CONFIG.

    A multi-worker strategy must be made before TensorFlow runs any operation.
    """
    if name is None or isinstance(name, tf.distribute.Strategy):
        return name or tf.distribute.get_strategy()
    check_choice("`strategy`", name, ("mirrored", "multi_worker"))
    if name == "mirrored":
        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        names = [device.name for device in devices]
        return tf.distribute.MirroredStrategy(names) if names[1:] else tf.distribute.get_strategy()
    if not os.environ.get("TF_CONFIG"):
        raise UserError("strategy=multi_worker needs the cluster in the TF_CONFIG variable.")
    return tf.distribute.MultiWorkerMirroredStrategy()
