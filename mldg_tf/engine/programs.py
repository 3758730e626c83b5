"""Tracing and calling compiled programs, so that each call rounds alike."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.rewriter_config_pb2 import RewriterConfig
from tensorflow.python.eager import context as eager_context

from mldg_tf import turns
from mldg_tf.engine.private import is_distributed


def map_arrays(function: Any, *nests: Any) -> Any:
    """Applies a function to the arrays of a batch, leaving its absent parts absent."""
    return keras.tree.map_structure(lambda *a: None if a[0] is None else function(*a), *nests)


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
    # One thread keeps one order anyway. That executor would block it, while a call inside a loop,
    # as in an LSTM's second derivative, waited for another.
    return _in_one_order if one_cpu and _threads_for_operations() != 1 else contextlib.nullcontext


def _threads_for_operations() -> int | None:
    asked = tf.config.threading.get_inter_op_parallelism_threads()
    return asked or int(os.environ.get("TF_NUM_INTEROP_THREADS") or 0) or os.process_cpu_count()


def signature(tensors: Any) -> str:
    """Names the types and shapes that a trace is good for."""
    return repr(map_arrays(lambda a: f"{a.dtype.name}{a.shape}", tensors))


def repeatable(function: Any, model: keras.Model, *examples: Any) -> Any:
    """Returns a function traced for arguments like these, which rounds alike on every call."""
    if model.run_eagerly:
        return function
    specs = map_arrays(lambda a: tf.TensorSpec(a.shape, a.dtype), examples)
    order = _order(is_distributed(model.distribute_strategy))
    with order():
        traced = tf.function(function, autograph=False).get_concrete_function(*specs)

    def call(*arguments: Any) -> Any:
        with order(), turns.given_up():
            return traced(*arguments)

    return call


@dataclasses.dataclass(frozen=True)
class Pooled:
    """Batches as `rows` [K, batch] of the tensors in `pool`, which are nested as a batch is."""

    pool: Any
    rows: np.ndarray

    @classmethod
    def of(cls, block: Any, most: int) -> Self:
        """Takes stacked batches, and leaves room for `most` of them."""
        count, size = next(a for a in keras.tree.flatten(block) if a is not None).shape[:2]
        flat = map_arrays(lambda a: a.reshape(count * size, *a.shape[2:]), block)
        return cls(cls.filled(flat, most * size), np.arange(count * size).reshape(count, size))

    @staticmethod
    def filled(arrays: Any, room: int) -> Any:
        return map_arrays(lambda array: _padded(array, room), arrays)


def _padded(array: np.ndarray, length: int) -> tf.Tensor:
    tensor = tf.convert_to_tensor(array)
    if len(array) == length:
        return tensor
    widths = [[0, length - len(array)], *[[0, 0]] * (array.ndim - 1)]
    return tf.pad(tensor, widths, constant_values=tf.zeros([], tensor.dtype))


class StepRunner:
    """Runs up to `size` steps in one call of one compiled program.

    The number of steps is an argument and the pool is padded, so the end of an epoch takes exactly
    its steps, and neither it nor other data compiles anything new.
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

        def run(pool: Any, rows: tf.Tensor, count: tf.Tensor) -> dict[str, tf.Tensor]:
            def one_step(index: tf.Tensor) -> list[tf.Tensor]:
                own = tf.gather(rows, index)
                step(map_arrays(lambda a: tf.gather(a, own), pool))
                return [index + 1]

            if on_replicas:
                step(pool)
            elif size == 1:
                one_step(tf.constant(0))
            else:
                tf.while_loop(lambda index: index < count, one_step, [0], parallel_iterations=1)
            return results()

        self._run, self._eager = run, eager
        self._function = tf.function(run, jit_compile=xla, autograph=False)
        self._context = _order(xla or on_replicas)
        self._traced: dict[str, Any] = {}

    def __call__(self, batches: Pooled) -> dict[str, Any]:
        rows = _padded(batches.rows.astype(np.int32), self.size)
        arguments = batches.pool, rows, tf.constant(len(batches.rows))
        with self._context():  # Tracing too: it decides there how loops are run.
            program = self._run if self._eager else self._program(*arguments)
            with contextlib.nullcontext() if self._eager else turns.given_up():
                logs = program(*arguments)
        return {name: value.numpy().tolist() for name, value in logs.items()}

    def _program(self, *arguments: Any) -> Any:
        # Calling `tf.function` itself would count every model's first trace as a retrace, and warn.
        if (shapes := signature(arguments)) not in self._traced:
            self._traced[shapes] = self._function.get_concrete_function(*arguments)
        return self._traced[shapes]
