"""Standardising by statistics that grow with experience."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mldg_tf.engine.private import layers_of

_MOST_DEVIATIONS = 10.0


@keras.saving.register_keras_serializable(package="mldg_tf.rl")
class RunningScale(keras.layers.Layer):
    """Standardises each input value by the statistics of all that `update` has been given.

    Until the first update, it subtracts `center` and divides by `spread`.
    """

    def __init__(self, center: Any = 0.0, spread: Any = 1.0, **kwargs: Any):
        super().__init__(**kwargs)
        self._first = lambda: {"center": center, "spread": spread}

    def build(self, shape: tuple[int | None, ...]) -> None:
        self.count, self.mean, self.variance = (
            self.add_weight(shape=own, initializer="zeros", trainable=False, name=name)
            for name, own in {"count": (), "mean": shape[1:], "variance": shape[1:]}.items()
        )
        self.mean.assign(self.mean + tf.constant(self._first()["center"], self.mean.dtype))
        self.variance.assign(
            self.variance + tf.constant(self._first()["spread"], self.mean.dtype) ** 2
        )

    def call(self, x: tf.Tensor) -> tf.Tensor:
        most = tf.cast(tf.where(self.count > 0, _MOST_DEVIATIONS, float("inf")), x.dtype)
        return tf.clip_by_value((x - self.mean) * tf.math.rsqrt(self.variance + 1e-8), -most, most)

    def inverse(self, z: tf.Tensor) -> tf.Tensor:
        return self.mean + z * tf.sqrt(self.variance + 1e-8)

    def update(self, x: tf.Tensor) -> None:
        mean, variance = tf.nn.moments(tf.cast(x, self.mean.dtype), [0])
        share, gap = x.shape[0] / self.count.assign_add(x.shape[0]), mean - self.mean
        self.variance.assign((1 - share) * (self.variance + share * gap**2) + share * variance)
        self.mean.assign_add(share * gap)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._first()}


def normalising(network: keras.Model) -> keras.Model:
    """Returns a model with the same trainable layers behind a `RunningScale`.

    That takes the place of the scale by bounds in `Environments.network`. A network with any other
    scaling of its own is left as it is.
    """
    scalings = (RunningScale, keras.layers.Rescaling, keras.layers.Normalization)
    front = [type(layer) for layer in network.layers[:2]]
    if isinstance(network, keras.Sequential) and front == [keras.layers.Flatten, scalings[1]]:
        flatten, fixed, *rest = network.layers
        shape, zeros = network.input_shape[1:], np.zeros(flatten.output.shape[1])
        spread = 1 / (zeros + fixed.scale)
        scale = RunningScale(
            *(np.reshape(a, shape).tolist() for a in (-spread * fixed.offset, spread))
        )
        return keras.Sequential([keras.Input(shape), scale, flatten, *rest])
    if layers_of(network, scalings):
        return network
    inputs = [keras.Input(network.input_shape[1:])] if hasattr(network, "inputs") else []
    return keras.Sequential([*inputs, RunningScale(), network])
