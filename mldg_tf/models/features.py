"""A network as features and a head: the head is the last dense layer that it calls."""

import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from mldg_tf.engine.intercepting import tapped
from mldg_tf.engine.private import layers_of
from mldg_tf.errors import UserError
from mldg_tf.models.auxiliary import WithParts
from mldg_tf.models.batch_loss import BatchLoss
from mldg_tf.models.supervised import SupervisedModel, few_examples

MOST_FLAT_INPUTS = 20_000


def find_head(model: SupervisedModel, x: Any) -> tuple[keras.Layer, int]:
    """Returns the network's head and the width of its features, or says why there are none."""
    calls: list[tuple[keras.Layer, Any]] = []

    def note(layer: keras.Layer, inputs: tf.Tensor) -> tf.Tensor:
        calls.append((layer, inputs.shape))
        return inputs

    with tapped(layers_of(model.network, keras.layers.Dense), note):
        model.network(x)
    head, shape = calls[-1] if calls else (None, tf.TensorShape([]))
    if (
        head is None
        or len(shape) != 2
        or len(head.trainable_weights) == len(model.network.trainable_weights)
    ):
        raise UserError(
            f"{type(model).__name__} needs a network that ends in a Dense layer over one vector "
            "of features, with trainable layers before it."
        )
    return head, shape[1]


def flat_width(model: SupervisedModel, x: Any) -> int:
    """Returns the size of one example, for a method that treats it as one vector."""
    shape = getattr(x, "shape", None)
    if shape is None or math.prod(shape[1:]) > MOST_FLAT_INPUTS:
        raise UserError(
            f"{type(model).__name__} needs one input of at most {MOST_FLAT_INPUTS:,} values, such "
            f"as a frozen backbone's features. Received: {shape or 'several inputs'}"
        )
    return math.prod(shape[1:])


class FeatureModel(WithParts, SupervisedModel):
    """A method that acts on the network's features."""

    least_domains = 2

    def measure(self, batch: Any) -> dict[str, Any]:
        return {
            **super().measure(batch),
            "features": find_head(self, few_examples(batch)[0]["x"])[1],
        }

    def check_network(self, batch: Any) -> None:
        head = find_head(self, few_examples(batch)[0]["x"])[0]
        self._head = lambda: head  # As an attribute, Keras would save the layer twice.

    def run_with_features(
        self, run: Callable[[], Any], detach: bool = False
    ) -> tuple[Any, tf.Tensor]:
        """Returns what `run` does, and the features [domains, examples, F] that it computed.

        With `detach`, no gradient flows from the head into the features.
        """
        seen = []

        def tap(_: keras.Layer, features: tf.Tensor) -> tf.Tensor:
            seen.append(features)
            return tf.stop_gradient(features) if detach else features

        with tapped([self._head()], tap):
            result = run()
        return result, self.by_domain(tf.cast(seen[-1], self.variable_dtype))

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        loss = BatchLoss(self, data, variables=())
        with tf.GradientTape() as tape:
            value, features = self.run_with_features(loss)
            value += self.penalty(features, data)
        self.minimize(tape, value)
        return loss.commit()

    def penalty(self, features: tf.Tensor, batch: Any) -> tf.Tensor:
        """Returns what the method adds to the task's loss."""
        raise NotImplementedError
