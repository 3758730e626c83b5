"""Adaptive Risk Minimization: a network that reads a summary of its site."""

from collections.abc import Callable
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from mldg_tf.errors import UserError
from mldg_tf.models import features
from mldg_tf.models.auxiliary import Parts, WithParts
from mldg_tf.models.batch_loss import BatchLoss
from mldg_tf.models.supervised import SupervisedModel

_SUMMARY_UNITS = 64
_MOMENTUM = 0.95


@keras.saving.register_keras_serializable(package="mldg_tf")
class ARM(WithParts, SupervisedModel):
    """Descends the loss of a network whose inputs are scaled and shifted by their site's summary.

    The summary is the mean of a small network's outputs over the site's unlabelled examples. The
    paper's contextual form appends it to the inputs. Here it moves them, so that any network fits.
    Until it is `adapted`, a new site gets the sources' mean summary.

    Reference: Zhang et al., "Adaptive Risk Minimization", arXiv 2007.02931.
    """

    needs_flat_inputs: ClassVar = True

    def measure(self, batch: Any) -> dict[str, Any]:
        features.flat_width(self, x := batch[0]["x"])
        return {**super().measure(batch), "shape": list(x.shape[1:])}

    def build_parts(self, parts: Parts, **sizes: Any) -> None:
        width = int(np.prod(sizes["shape"]))
        parts.summary = keras.Sequential(
            [
                keras.Input([width]),
                keras.layers.Dense(_SUMMARY_UNITS, "relu"),
                keras.layers.Dense(2 * width, kernel_initializer="zeros"),
            ]
        )
        parts.usual = parts.add_weight(shape=(2 * width,), initializer="zeros", trainable=False)

    def call(self, inputs: Any, training: bool = False) -> Any:
        if not self.sizes:
            return self.network(inputs, training=training)
        x = tf.cast(inputs, self.compute_dtype)
        return self.network(_moved(x, tf.cast(self.parts.usual, x.dtype)), training=training)

    def predictor(self) -> keras.Model:
        return self._given(lambda: self.parts.usual)

    def adapted(self, x: Any) -> keras.Model:
        """Returns a model for the site of these unlabelled examples. It shares the network."""
        x = tf.convert_to_tensor(np.asarray(x, self.variable_dtype))
        return self._given(lambda: tf.reduce_mean(self._summaries(x), axis=0))

    def _given(self, summary: Callable[[], Any]) -> keras.Model:
        if not self.sizes:
            raise UserError("ARM has its summaries only after `fit`.")
        shape = list(self.sizes["shape"])
        gain, shift = np.reshape(np.asarray(summary()), (2, -1))
        moving = keras.layers.Rescaling((1 + gain).tolist(), shift.tolist())
        layers = [keras.layers.Flatten(), moving, keras.layers.Reshape(shape), self.network]
        return keras.Sequential([keras.Input(shape, name="inputs"), *layers])

    def _summaries(self, x: Any) -> tf.Tensor:
        return self.parts.summary(tf.reshape(x, [x.shape[0], -1]))

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        x = tf.cast(data[0]["x"], self.compute_dtype)
        with tf.GradientTape() as tape:
            summaries = tf.reduce_mean(self.by_domain(self._summaries(x)), axis=1)
            moved = _moved(x, tf.repeat(summaries, self.episodes.per_domain, axis=0))
            loss = BatchLoss(self, ({"x": moved}, *data[1:]), (), forward=self.network)
            value = loss()
        self.minimize(tape, value)
        mean = tf.cast(tf.reduce_mean(summaries, axis=0), self.parts.usual.dtype)
        self.parts.usual.assign(_MOMENTUM * self.parts.usual.value + (1 - _MOMENTUM) * mean)
        return loss.commit()


def _moved(x: tf.Tensor, summaries: tf.Tensor) -> tf.Tensor:
    gain, shift = (tf.reshape(a, [-1, *x.shape[1:]]) for a in tf.split(summaries, 2, axis=-1))
    return x * (1 + gain) + shift
