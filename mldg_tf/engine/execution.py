"""How steps run: XLA or graph mode, and how many to a call. Fixed rules, never timings."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from mldg_tf.engine import convolution
from mldg_tf.engine.intercepting import replaced_calls
from mldg_tf.engine.private import layers_of, profiles

_LIMITS = ((64, 32 * 2**20), (256, 8 * 2**20))  # Steps and bytes of a call: either pair will do.
_MOST_WORK = 2e9  # Weights times examples in a call: keeps progress and Ctrl-C responsive.
_MAPPINGS, _MOST_MAPPINGS = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
_BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
_SLOW_UNDER_CPU_XLA = (
    keras.layers.RNN,
    *(layer for name, layer in vars(keras.layers).items() if "Conv" in name),
    keras.layers.MaxPooling2D,
    keras.layers.MaxPooling3D,
)


def fast_convolutions(model: keras.Model) -> Any:
    """Returns a context in which a CPU convolves by matrix products, where those are faster."""
    on_gpu = tf.config.get_visible_devices("GPU")
    layers = [] if on_gpu else list(filter(convolution.method_for, layers_of(model)))
    return replaced_calls(layers, convolution.call)


def prefers_xla(network: keras.Model) -> bool:
    """XLA on a GPU; on a CPU, unless the network has recurrence, pooling or heavy convolutions."""
    layers = layers_of(network)
    if not all(layer.supports_jit for layer in layers):
        return False
    if tf.config.get_visible_devices("GPU"):
        return True
    slow = (layer for layer in layers if isinstance(layer, _SLOW_UNDER_CPU_XLA))
    return all(convolution.method_for(layer) is convolution.by_patches for layer in slow)


def has_room_to_compile() -> bool:
    """TensorFlow never unloads a CPU's XLA program, and each takes hundreds of memory mappings.

    Linux limits those, so a process that fits some hundreds of models would fail to load the next.
    """
    if not _MOST_MAPPINGS.exists() or tf.config.get_visible_devices("GPU"):
        return True
    return _MAPPINGS.read_bytes().count(b"\n") < 0.8 * int(_MOST_MAPPINGS.read_text())


def steps_per_call(
    batch: Any, batch_size: int, num_weights: int, callbacks: Sequence[keras.callbacks.Callback]
) -> int:
    """Returns how many steps to group, so that Python's overhead is paid once for them all."""
    if any(map(_needs_every_batch, callbacks)):
        return 1
    batch_bytes = sum(a.nbytes for a in keras.tree.flatten(batch) if a is not None)
    most = max(min(steps, size / batch_bytes) for steps, size in _LIMITS)
    return max(1, int(min(most, _MOST_WORK / (num_weights * batch_size))))


def _needs_every_batch(callback: keras.callbacks.Callback) -> bool:
    stock = keras.callbacks
    if type(callback) in (stock.ModelCheckpoint, stock.BackupAndRestore):
        return callback.save_freq != "epoch"
    if type(callback) is stock.TensorBoard:
        return callback.update_freq != "epoch" or profiles(callback)
    if type(callback) in (stock.ProgbarLogger, stock.TerminateOnNaN):
        return False
    overrides = any(
        getattr(getattr(callback, hook), "__func__", None) is not getattr(stock.Callback, hook)
        for hook in _BATCH_HOOKS
    )
    return getattr(callback, "needs_every_batch", overrides)
