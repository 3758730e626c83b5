"""How steps run: XLA or graph mode, and how many to a call. Fixed rules, never timings."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.rewriter_config_pb2 import RewriterConfig
from tensorflow.python.eager import context as eager_context

from mldg_tf import turns
from mldg_tf.data.batches import map_arrays
from mldg_tf.models.intercepting import replaced_calls
from mldg_tf.networks import convolution

_MOST_STEPS = 64
_MOST_BYTES = 32 * 2**20
_MOST_WORK = 2e9  # Weights times examples in a call: keeps progress and Ctrl-C responsive.
_BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
_SLOW_UNDER_CPU_XLA = (
    keras.layers.RNN,
    *(layer for name, layer in vars(keras.layers).items() if "Conv" in name),
    keras.layers.MaxPooling2D,
    keras.layers.MaxPooling3D,
)


def layers_of(layer: keras.Layer) -> list[keras.Layer]:
    """Returns a layer and all the layers inside it. Keras has no public way to list them."""
    return list(layer._flatten_layers())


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


def steps_per_call(
    batch: Any, batch_size: int, num_weights: int, callbacks: Sequence[keras.callbacks.Callback]
) -> int:
    """Returns how many steps to group, so that Python's overhead is paid once for them all."""
    if any(map(_needs_every_batch, callbacks)):
        return 1
    batch_bytes = sum(a.nbytes for a in keras.tree.flatten(batch) if a is not None)
    most = min(_MOST_STEPS, _MOST_BYTES / batch_bytes, _MOST_WORK / (num_weights * batch_size))
    return max(1, int(most))


def _needs_every_batch(callback: keras.callbacks.Callback) -> bool:
    stock = keras.callbacks
    if type(callback) in (stock.ModelCheckpoint, stock.BackupAndRestore):
        return callback.save_freq != "epoch"
    if type(callback) is stock.TensorBoard:
        return callback.update_freq != "epoch" or callback._should_trace
    if type(callback) in (stock.ProgbarLogger, stock.TerminateOnNaN):
        return False
    overrides = any(
        getattr(getattr(callback, hook), "__func__", None) is not getattr(stock.Callback, hook)
        for hook in _BATCH_HOOKS
    )
    return getattr(callback, "needs_every_batch", overrides)


@contextlib.contextmanager
def _in_one_order() -> Iterator[None]:
    """Runs a graph's operations in one order, each still on every core, so that runs repeat.

    TensorFlow's sum of several tensors starts from whichever buffer is free, so operations that
    race change its rounding. In a large graph its memory optimizer rewrites such sums into a form
    that this executor refuses, and only a private option turns that off for one function.
    """
    context = eager_context.context()
    config, before = context.config, context.function_call_options
    config.graph_options.rewrite_options.memory_optimization = RewriterConfig.NO_MEM_OPT
    context.function_call_options = eager_context.FunctionCallOptions(
        "SINGLE_THREADED_EXECUTOR", config
    )
    try:
        yield
    finally:
        context.function_call_options = before


def _order(several_devices_or_xla: bool) -> Callable[[], Any]:
    one_cpu = not (several_devices_or_xla or tf.config.get_visible_devices("GPU"))
    return _in_one_order if one_cpu else contextlib.nullcontext


def repeatable(function: Any, model: keras.Model, *examples: Any) -> Any:
    """Returns a function traced for arguments like these, which rounds alike on every call."""
    if model.run_eagerly:
        return function
    specs = map_arrays(lambda a: tf.TensorSpec(a.shape, a.dtype), examples)
    order = _order(model.distribute_strategy.num_replicas_in_sync > 1)
    with order():
        traced = tf.function(function, autograph=False).get_concrete_function(*specs)

    def call(*arguments: Any) -> Any:
        with order(), turns.given_up():
            return traced(*arguments)

    return call


class StepRunner:
    """Runs up to `size` steps in one call of one compiled program.

    The number of steps is an argument and a short block is padded, so the end of an epoch takes
    exactly its steps and compiles nothing new.
    """

    def __init__(
        self,
        step: Callable[[Any], Any],
        results: Callable[[], dict[str, tf.Tensor]],
        size: int,
        *,
        xla: bool,
        eager: bool,
        on_replicas: bool,
    ):
        self.size = size

        def run(block: Any, count: tf.Tensor) -> dict[str, tf.Tensor]:
            def one_step(index: tf.Tensor) -> list[tf.Tensor]:
                step(map_arrays(lambda a: tf.gather(a, index), block))
                return [index + 1]

            if size == 1:
                step(map_arrays(lambda a: a[0], block))
            else:
                tf.while_loop(lambda index: index < count, one_step, [0], parallel_iterations=1)
            return results()

        self._run, self._eager = run, eager
        self._function = tf.function(run, jit_compile=xla, autograph=False)
        self._context = _order(xla or on_replicas)
        self._traced: dict[str, Any] = {}

    def __call__(self, block: Any, count: int) -> dict[str, Any]:
        def padded(array: np.ndarray) -> tf.Tensor:
            if count < self.size:
                array = np.resize(array, (self.size, *array.shape[1:]))
            return tf.convert_to_tensor(array)

        arguments = map_arrays(padded, block), tf.constant(count)
        with self._context():  # Tracing too: it decides there how loops are run.
            program = self._run if self._eager else self._program(*arguments)
            with contextlib.nullcontext() if self._eager else turns.given_up():
                logs = program(*arguments)
        return {name: value.numpy().tolist() for name, value in logs.items()}

    def _program(self, block: Any, count: tf.Tensor) -> Any:
        # Calling `tf.function` itself would count every model's first trace as a retrace, and warn.
        shapes = repr(map_arrays(lambda a: f"{a.dtype.name}{a.shape}", block))
        if shapes not in self._traced:
            self._traced[shapes] = self._function.get_concrete_function(block, count)
        return self._traced[shapes]
