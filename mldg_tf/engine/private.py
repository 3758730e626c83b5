"""Every private name of Keras and Gymnasium that the library uses."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf
from keras.src.saving.serialization_lib import DeferredBuildScope


def layers_of(layer: keras.Layer, kind: type | tuple[type, ...] = keras.Layer) -> list[keras.Layer]:
    """Returns those of a layer and the layers inside it that are of this kind, outermost first."""
    return [inner for inner in layer._flatten_layers() if isinstance(inner, kind)]


@contextlib.contextmanager
def building_at_once() -> Iterator[None]:
    """While it loads a model, Keras would build those inside it only after that one is made."""
    outer = DeferredBuildScope.get_state()
    DeferredBuildScope.set_state(None)
    try:
        yield
    finally:
        DeferredBuildScope.set_state(outer)


def direction(metric: keras.Metric) -> str | None:
    """Returns "up" or "down": what Keras's own callbacks read for `mode="auto"`."""
    return getattr(metric, "_direction", None)


def moments(batch_norm: keras.Layer, inputs: tf.Tensor, mask: Any) -> Any:
    return batch_norm._moments(inputs, mask)


def profiles(board: keras.callbacks.TensorBoard) -> bool:
    return board._should_trace


def step_counter(optimizer: keras.Optimizer) -> keras.Variable:
    return getattr(optimizer, "inner_optimizer", optimizer)._iterations


def is_distributed(strategy: tf.distribute.Strategy) -> bool:
    """Whether its variables are distributed, as they are even with one device."""
    return not type(strategy).__name__.startswith("_Default")


def time_limit(env: Any) -> int | None:
    """Returns the shortest `TimeLimit` around a Gymnasium environment, which may have no spec."""
    limits = []
    while env is not None:
        limits.append(vars(env).get("_max_episode_steps"))
        env = vars(env).get("env")
    return min(filter(None, limits), default=None)


class Model(keras.Model):
    """The private steps of Keras's `fit`, under names that our own loop can use."""

    is_prepared = False  # Whether the loss and the metrics are built.

    def check_compiled(self) -> None:
        self._assert_compile_called("fit")

    def restored_epoch(self) -> int | None:
        """Returns the epoch that Keras's own BackupAndRestore has come back to."""
        return self._initial_epoch

    def validates_after(self, epoch: int, frequency: int | list[int]) -> bool:
        return self._should_eval(epoch, frequency)

    def in_metric_order(self, logs: dict[str, Any]) -> Any:
        return self._flatten_metrics_in_order(logs)

    def build_metrics(self, y: Any, predictions: Any) -> None:
        if self._compile_metrics is not None and not self._compile_metrics.built:
            self._compile_metrics.build(y, predictions)

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        if not self.is_prepared:  # Keras's own attempt fails on several workers.
            super()._maybe_symbolic_build(*args, **kwargs)
