"""BatchNorm across the two passes of a meta-learning step."""

from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from mldg_tf.engine.intercepting import replaced_calls
from mldg_tf.engine.private import layers_of, moments


def live_batch_norms(network: keras.Model) -> list[keras.Layer]:
    """Returns the BatchNorm layers that use the statistics of their batch."""
    return [a for a in layers_of(network, keras.layers.BatchNormalization) if a.trainable]


class SourceStatistics:
    """Normalises the meta-test pass with the batch statistics of the meta-train pass at theta.

    An unseen domain will meet the sources' statistics. The meta-test batch's own would normalise
    away part of the very shift that the step simulates. The moving averages would lag behind the
    weights, and would hide from the outer step that the statistics depend on them.
    """

    def __init__(self, network: keras.Model):
        self._layers = live_batch_norms(network)
        self._moments: dict[int, list[Any]] = {}

    def recording(self) -> Any:
        """Wraps a meta-train pass. Only the first is recorded."""

        def record(
            layer: Any, own: Any, inputs: tf.Tensor, training: Any = None, mask: Any = None
        ) -> Any:
            if training:
                exact = tf.cast(inputs, layer.variable_dtype)
                self._moments.setdefault(id(layer), []).append(moments(layer, exact, mask))
            return own(inputs, training=training, mask=mask)

        return replaced_calls([] if self._moments else self._layers, record)

    def applying(self, scope: keras.StatelessScope) -> Any:
        """Wraps a meta-test pass. A layer that is called twice gets each call's statistics."""
        waiting: dict[int, Iterator[Any]] = {key: iter(m) for key, m in self._moments.items()}

        def apply(
            layer: Any, own: Any, inputs: tf.Tensor, training: Any = None, mask: Any = None
        ) -> Any:
            if training and id(layer) in waiting:
                statistics = (layer.moving_mean, layer.moving_variance)
                for update in zip(statistics, next(waiting[id(layer)]), strict=True):
                    scope.add_update(update)
            return own(inputs, training=False, mask=mask)

        return replaced_calls(self._layers, apply)
