"""What runs the steps, and what a GPU must not do to a network."""

import contextlib
import os
import shutil
from collections.abc import Iterator

import keras
import tensorflow as tf

from mldg_tf.engine.private import layers_of


def described() -> str:
    if gpus := tf.config.get_visible_devices("GPU"):
        name = tf.config.experimental.get_device_details(gpus[0]).get("device_name", gpus[0].name)
        return f"the GPU ({name})"
    cores = os.process_cpu_count()
    unused = ", since TensorFlow finds no usable GPU" if shutil.which("nvidia-smi") else ""
    return f"the CPU ({cores} core{'s' * (cores != 1)}){unused}"


def avoid_cudnn(network: keras.Model) -> None:
    """cuDNN's recurrent kernel has no second derivative, and a CPU cannot serve it."""
    for layer in layers_of(network, (keras.layers.LSTM, keras.layers.GRU)):
        layer.use_cudnn = False


@contextlib.contextmanager
def in_full_float32() -> Iterator[None]:
    """By default, a recent GPU multiplies float32 matrices with 10 bits of mantissa."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)
