"""The default networks that train from scratch. They output logits or values."""

import keras
import numpy as np

from mldg_tf.errors import UserError

_HIDDEN_UNITS = 256
_FILTERS = (32, 64, 64)


def mlp(input_shape: tuple[int, ...], outputs: int) -> keras.Model:
    """One hidden layer: for tables, and as the head on a frozen trunk."""
    return keras.Sequential(
        [
            keras.Input(input_shape),
            keras.layers.Flatten(),
            keras.layers.Dense(_HIDDEN_UNITS, activation="relu", name="hidden"),
            keras.layers.Dense(outputs, name="output"),
        ],
        name="mlp",
    )


def cnn(input_shape: tuple[int, ...], outputs: int) -> keras.Model:
    """Three strided convolutions over a series [T] or [T, C], or an image [H, W, C]."""
    if len(input_shape) > 3:
        raise UserError(f"`cnn` takes series and images. Received: examples of shape {input_shape}")
    layers = [keras.Input(input_shape)]
    if len(input_shape) == 1:
        layers.append(keras.layers.Reshape((*input_shape, 1)))
    if len(input_shape) == 3:
        conv, kernel, pool = keras.layers.Conv2D, 3, keras.layers.GlobalAveragePooling2D
    else:
        conv, kernel, pool = keras.layers.Conv1D, 7, keras.layers.GlobalAveragePooling1D
    for index, filters in enumerate(_FILTERS):
        layers.append(conv(filters, kernel, 2, "same", activation="relu", name=f"conv{index + 1}"))
    hidden = keras.layers.Dense(_FILTERS[-1], activation="relu", name="hidden")
    output = keras.layers.Dense(outputs, name="output")
    return keras.Sequential([*layers, pool(), hidden, output], name="cnn")


def initial_weights(network: keras.Model) -> list[np.ndarray]:
    """Draws the weights that building one of these networks would."""
    return [
        keras.initializers.GlorotUniform()(w.shape).numpy() if w.ndim > 1 else np.zeros(w.shape)
        for w in network.weights
    ]


BUILDERS = {"mlp": mlp, "cnn": cnn}
