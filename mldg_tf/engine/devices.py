"""The `tf.distribute` strategy that `bin/train --strategy` names."""

import os

import tensorflow as tf

from mldg_tf.errors import UserError, check_choice


def make_strategy(name: str | tf.distribute.Strategy | None) -> tf.distribute.Strategy:
    """Returns "mirrored" over this machine's GPUs, or "multi_worker" over those in TF_CONFIG.

    A multi-worker strategy must be made before TensorFlow runs any operation.
    """
    if name is None or isinstance(name, tf.distribute.Strategy):
        return name or tf.distribute.get_strategy()
    check_choice("`strategy`", name, ("mirrored", "multi_worker"))
    if name == "mirrored":
        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        return tf.distribute.MirroredStrategy([device.name for device in devices])
    if not os.environ.get("TF_CONFIG"):
        raise UserError("strategy=multi_worker needs the cluster in the TF_CONFIG variable.")
    return tf.distribute.MultiWorkerMirroredStrategy()
