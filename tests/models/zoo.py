"""Small smooth models and losses, for checking second derivatives."""

import dataclasses
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

N = 8


@dataclasses.dataclass
class Case:
    middle: Any  # A function that returns layers, or a whole model.
    shape: tuple = (4,)
    loss: Any = "mse"
    outputs: Any = None
    tolerance: float = 1e-5  # TensorFlow resizes in float32, which blurs finite differences.
    refused: str | None = None
    tokens: bool = False
    weighted: bool = False

    def network(self):
        keras.utils.set_random_seed(0)
        built = self.middle()
        if isinstance(built, keras.Model):
            return built
        inputs = keras.Input(self.shape, dtype="int32" if self.tokens else None)
        return keras.Sequential([inputs, *built, layers.Flatten(), layers.Dense(3, self.outputs)])

    def data(self):
        random = np.random.default_rng(0)
        x = (
            random.integers(0, 6, (N, *self.shape))
            if self.tokens
            else random.normal(size=(N, *self.shape))
        )
        y = random.integers(0, 3, N)
        y = y if "sparse" in str(self.loss).lower() else np.eye(3)[y]
        return x, y, random.uniform(0, 2, N) if self.weighted else None


def dense(units=5, activation="tanh", **options):
    return layers.Dense(units, activation, **options)


def conv(filters=2, **options):
    return layers.Conv2D(filters, 2, activation="tanh", **options)


def image(middle, **options):
    return Case(lambda: [conv(), *middle(), layers.Activation("tanh")], (6, 6, 2), **options)


def series(middle, **options):
    return Case(middle, (5, 2), **options)


def unet():
    inputs = keras.Input((4, 4, 1))
    skip = conv(padding="same")(inputs)
    bottom = conv(padding="same")(layers.MaxPooling2D()(skip))
    joined = layers.Concatenate()(
        [skip, layers.UpSampling2D(interpolation="bilinear", dtype="float32")(bottom)]
    )
    return keras.Model(inputs, layers.GlobalAveragePooling2D()(conv(3)(joined)))


def shared_frozen_and_unused():
    inputs, twice = keras.Input([4]), dense(4)
    model = keras.Model(inputs, dense(3, None)(dense(trainable=False)(twice(twice(inputs)))))
    twice._tracker.unlock()
    twice.add_weight(shape=(2,), name="unused")
    return model


class Attention(keras.Model):
    def __init__(self):
        super().__init__()
        self.attend, self.norm, self.head = (
            layers.MultiHeadAttention(2, 2),
            layers.LayerNormalization(),
            dense(3, None),
        )

    def call(self, x):
        hidden = self.norm(x + self.attend(x, x))
        self.add_loss(0.1 * keras.ops.mean(hidden**4))
        return self.head(hidden[:, 0])


class Applying(layers.Layer):
    def __init__(self, function, **options):
        super().__init__(**options)
        self.function = function

    def call(self, x):
        return tf.cast(self.function(tf.convert_to_tensor(x)), x.dtype)


def sine_with(backward):
    @tf.custom_gradient
    def sine(x):
        return tf.sin(x), lambda upstream: upstream * backward(tf.cos(x))

    return Applying(sine, name="sine")


def resized(method, **options):
    return image(
        lambda: [
            Applying(lambda x: tf.image.resize(tf.cast(x, tf.float32), (7, 3), method, **options))
        ],
        tolerance=5e-3,
    )


CASES = {
    **{name: Case(lambda name=name: [dense(5, name)]) for name in ("tanh", "relu", "gelu", "silu")},
    "sparse cross-entropy": Case(
        lambda: [dense()], loss=keras.losses.SparseCategoricalCrossentropy(True, dtype="float64")
    ),
    "softmax cross-entropy": Case(
        lambda: [dense()], loss="categorical_crossentropy", outputs="softmax"
    ),
    "binary cross-entropy": Case(lambda: [dense()], loss="binary_crossentropy", outputs="sigmoid"),
    "huber with sample weights": Case(lambda: [dense()], loss="huber", weighted=True),
    "cosine loss": Case(lambda: [dense()], loss="cosine_similarity"),
    "regularizers": Case(lambda: [dense(kernel_regularizer="l2", activity_regularizer="l2")]),
    "shared, frozen and unused": Case(shared_frozen_and_unused),
    "batch norm": Case(lambda: [dense(), layers.BatchNormalization(), dense()]),
    "frozen batch norm": Case(
        lambda: [dense(), layers.BatchNormalization(trainable=False), dense()]
    ),
    "layer norm": Case(lambda: [dense(), layers.LayerNormalization(), dense()]),
    "group norm": image(lambda: [layers.GroupNormalization(2)]),
    "strided conv1d": series(lambda: [layers.Conv1D(3, 2, 2, activation="tanh")]),
    "depthwise": image(lambda: [layers.DepthwiseConv2D(2)]),
    "separable": image(lambda: [layers.SeparableConv2D(2, 2)]),
    "transposed": image(lambda: [layers.Conv2DTranspose(2, 2, 2)]),
    "average pooling": image(lambda: [layers.AveragePooling2D(2)], tolerance=5e-3),
    "slicing": series(
        lambda: [dense(), layers.Lambda(lambda x: tf.slice(x, [0, 1, 0], [-1, 2, 3]))]
    ),
    "max pooling": image(lambda: [layers.MaxPooling2D()]),
    "overlapping max pooling": image(lambda: [layers.MaxPooling2D(3, 2, "same")]),
    "max pooling 1d": series(lambda: [dense(), layers.MaxPooling1D(2)]),
    "global max pooling": image(lambda: [layers.GlobalMaxPooling2D()]),
    "nearest upsampling": image(lambda: [layers.UpSampling2D()]),
    "u-net": Case(unet, (4, 4, 1), tolerance=5e-3),
    "bilinear resize": resized("bilinear"),
    "bicubic resize": resized("bicubic"),
    "nearest resize": resized("nearest"),
    "antialiased resize": resized("lanczos3", antialias=True),
    "lstm": series(lambda: [layers.LSTM(3)]),
    "gru": series(lambda: [layers.GRU(3)]),
    "masked embedding and bidirectional rnn": Case(
        lambda: [layers.Embedding(6, 3, mask_zero=True), layers.Bidirectional(layers.SimpleRNN(2))],
        tokens=True,
    ),
    "subclassed attention with add_loss": Case(Attention, (5, 4)),
    "custom gradient": Case(lambda: [dense(), sine_with(tf.identity)]),
    "custom gradient that stops": Case(
        lambda: [dense(), sine_with(tf.stop_gradient)], refused="layer sine"
    ),
    "recomputed": Case(
        lambda: [dense(), Applying(tf.recompute_grad(tf.sin), name="again")], refused="layer again"
    ),
    "response normalisation": image(
        lambda: [Applying(lambda x: tf.nn.lrn(tf.cast(x, tf.float32)), name="lrn")],
        refused="layer lrn",
    ),
}
