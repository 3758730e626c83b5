"""A user's own network, made to follow the conventions of the default ones."""

import inspect
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mldg_tf.engine.private import layers_of
from mldg_tf.errors import UserError, cause_of
from mldg_tf.files import StrPath

Builder = Callable[..., keras.Model]


@keras.saving.register_keras_serializable(package="mldg_tf")
class ToLogits(keras.layers.Layer):
    """Maps scores or probabilities, in one column or several, to one logit for each class."""

    def __init__(self, classes: int, from_probabilities: bool, **kwargs: Any):
        super().__init__(**kwargs)
        self.classes, self.from_probabilities = classes, from_probabilities

    def call(self, outputs: Any) -> Any:
        if outputs.shape[-1] == 1:
            negative = 1 - outputs if self.from_probabilities else 0 * outputs
            outputs = keras.ops.concatenate([negative, outputs], axis=-1)
        outputs = outputs[:, : self.classes]
        return keras.ops.log(outputs + 1e-12) if self.from_probabilities else outputs

    def get_config(self) -> dict[str, Any]:
        own = {"classes": self.classes, "from_probabilities": self.from_probabilities}
        return {**super().get_config(), **own}


def load(path: StrPath) -> keras.Model:
    """Loads a `.keras` file without running any code in it."""
    path = Path(path).expanduser()
    if not (path.suffix == ".keras" and zipfile.is_zipfile(path)):
        raise UserError(f"The network must be a .keras file saved by Keras 3. Received: {path}")
    try:
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
    except (ValueError, TypeError, KeyError, OSError) as error:
        raise UserError(
            f"Could not load {path}: {cause_of(error)} For custom layers, pass "
            "a function that builds the network to `mldg_tf.train` or `mldg_tf.compare`."
        ) from error
    return getattr(model, "network", model)


def cloned(network: keras.Model) -> keras.Model:
    """Returns the same architecture with new weights."""
    return keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(network))


def reinitialised(network: keras.Model) -> keras.Model:
    """Returns the same architecture with new weights, all trainable."""
    fresh = cloned(network)
    fresh.trainable = True  # A frozen layer would stay random.
    return fresh


def built_by(builder: Builder, input_shape: tuple[int, ...], outputs: int) -> keras.Model:
    """Calls `builder(input_shape, outputs)`, or `builder()` if it takes no arguments."""
    network = builder(input_shape, outputs) if inspect.signature(builder).parameters else builder()
    if not isinstance(network, keras.Model):
        raise UserError(f"The network function must return a Keras model. Received: {network!r}")
    return network


def checked_builder(builder: Builder, input_shape: tuple[int, ...], outputs: int) -> keras.Model:
    """Returns what `builder` builds, having checked that each call gives new weights."""
    first, second = (built_by(builder, input_shape, outputs) for _ in range(2))
    for network in (first, second):
        probe(network, input_shape)
    if set(map(id, first.trainable_weights)) & set(map(id, second.trainable_weights)):
        raise UserError(
            "The network function must build new layers on each call. Shared ones would carry "
            "what one fold learned into the fold that holds it out."
        )
    return first


def probe(network: keras.Model, input_shape: tuple[int, ...]) -> np.ndarray:
    try:
        return np.asarray(network(np.random.default_rng(0).random((8, *input_shape), np.float32)))
    except (ValueError, TypeError, tf.errors.InvalidArgumentError) as error:
        cause = " ".join(str(error).split())[:300]
        raise UserError(
            f"The network cannot take examples of shape {input_shape}: {cause}"
        ) from error


def last_activation(layer: keras.Layer) -> Any:
    while getattr(layer, "layers", None):
        layer = layer.layers[-1]
    if isinstance(layer, keras.layers.ReLU):
        return layer
    return getattr(layer, "activation", keras.activations.linear)


def output_range(network: keras.Model) -> tuple[float, float]:
    """Returns the lowest and highest output that the last activation allows."""
    activation = last_activation(network)
    if activation in (keras.activations.linear, keras.activations.softmax):
        return -np.inf, np.inf
    ends = np.ravel(activation(np.array([[-1e4], [1e4]], np.float32))).round(3)
    low, high = np.where(np.abs(ends) < 10, ends, np.copysign(np.inf, ends)).tolist()
    return low, high


def bias_for(activation: Any, output: float) -> float:
    """Returns what the activation maps to this output."""
    tried = np.linspace(-5, 5 + max(output, 0), 1000, dtype=np.float32)
    return float(tried[np.argmin(np.abs(np.ravel(activation(tried[:, None])) - output))])


def neutralise_normalization(network: keras.Model) -> None:
    """Makes Normalization layers pass values through.

    The inputs arrive standardised on the sources, and a layer's own statistics may include the
    held-out domain.
    """
    for layer in layers_of(network, keras.layers.Normalization):
        if layer.built:
            layer.mean, layer.variance = tf.zeros_like(layer.mean), tf.ones_like(layer.variance)
            if layer.input_mean is None:
                layer.set_weights(
                    [np.full(w.shape, w is layer.adapt_variance) for w in layer.weights]
                )
            else:
                layer.input_mean, layer.input_variance = 0.0, 1.0


def scales_its_input(network: keras.Model) -> bool:
    """Whether the network expects raw values: it rescales them, looks them up or masks them."""
    layers = keras.layers
    return bool(layers_of(network, (layers.Rescaling, layers.Embedding, layers.Masking)))


def adapted(
    network: keras.Model, input_shape: tuple[int, ...], classes: int | None, trained: bool
) -> keras.Model:
    """Checks a network against the data, and makes a classifier give `classes` logits.

    Args:
        network: The user's network.
        input_shape: The shape of one example after preprocessing.
        classes: The number of classes in the sources, or None for regression.
        trained: Whether the outputs already stand for particular classes.
    """
    answers, inputs = probe(network, input_shape), keras.Input(input_shape)
    outputs = network(inputs)
    width, needed = answers.shape[-1], classes or 1
    # Untrained spare outputs are harmless: the held-out domain may have had classes of its own.
    spare = classes and not trained and width > needed
    if answers.ndim != 2 or not (width == needed or spare or (width, classes) == (1, 2)):
        raise UserError(
            f"The sources need {needed} outputs for each example. Received: a network with "
            f"outputs of shape {answers.shape[1:]}"
        )
    if classes is None:
        return keras.Model(inputs, outputs, name="network")
    squashed = last_activation(network) is keras.activations.sigmoid
    normalised = width > 1 and answers.min() >= 0 and np.allclose(answers.sum(axis=1), 1, atol=1e-2)
    logits = ToLogits(classes, from_probabilities=bool(squashed or normalised))(outputs)
    return keras.Model(inputs, logits, name="network")
