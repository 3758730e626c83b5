"""Tracing and calling compiled programs, so that each call rounds alike."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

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
    return _in_one_order if one_cpu else contextlib.nullcontext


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
        if (shapes := signature(block)) not in self._traced:
            self._traced[shapes] = self._function.get_concrete_function(block, count)
        return self._traced[shapes]
