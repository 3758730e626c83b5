"""Augmentation for fine-tuning: of photographs, and of a transformer's tokens."""

import math
from typing import Any

import keras
import tensorflow as tf

_LEAST_AREA = 0.7
_JITTER = 0.3
_GREY_SHARE = 0.1
_LUMA = (0.299, 0.587, 0.114)


@keras.saving.register_keras_serializable(package="mldg_tf")
class Augmentation(keras.layers.Layer):
    """Random crop, flip, colour jitter and greyscale on RGB values (0 to 255), in training only.

    Keras's own crop and zoom layers use operations that XLA lacks. Here a crop and its resizing
    are two matrix products.
    """

    def __init__(self, **kwargs: Any):
        super().__init__(**kwargs)
        self.generator = keras.random.SeedGenerator()

    def call(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training:
            return images
        draws = keras.random.uniform((8, tf.shape(images)[0]), seed=self.generator)
        area, top, left, flip, brightness, contrast, saturation, grey = tf.unstack(draws)
        side = tf.sqrt(_LEAST_AREA + (1 - _LEAST_AREA) * area)
        rows = _crop_matrix(images.shape[1], side, top)
        columns = _crop_matrix(images.shape[2], side, left)
        columns = tf.where(flip[:, None, None] < 0.5, columns, columns[:, ::-1])
        x = tf.einsum("nih,nhwc->niwc", rows, tf.cast(images, tf.float32))
        x = tf.einsum("njw,niwc->nijc", columns, x) * _factor(brightness)
        luma = tf.reduce_sum(x * _LUMA, axis=-1, keepdims=True)
        colour = tf.where(grey[:, None, None, None] < _GREY_SHARE, 0.0, _factor(saturation))
        mean = tf.reduce_mean(luma, axis=[1, 2], keepdims=True)
        x = mean + _factor(contrast) * (luma + colour * (x - luma) - mean)
        return tf.cast(tf.clip_by_value(x, 0, 255), images.dtype)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape


@keras.saving.register_keras_serializable(package="mldg_tf")
class TokenSampling(keras.layers.Layer):
    """Keeps the first `special` tokens and a random `share` of the others, in training only.

    A step then costs that share, and no few patches can be relied on (PatchDropout, arXiv
    2208.07220).
    """

    def __init__(self, special: int, share: float, **kwargs: Any):
        super().__init__(**kwargs)
        self.special, self.share = special, share
        self.generator = keras.random.SeedGenerator()

    def call(self, tokens: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training:
            return tokens
        patches = tokens.shape[1] - self.special
        draws = keras.random.uniform((tf.shape(tokens)[0], patches), seed=self.generator)
        kept = tf.math.top_k(draws, math.ceil(self.share * patches)).indices + self.special
        return tf.concat([tokens[:, : self.special], tf.gather(tokens, kept, batch_dims=1)], 1)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape[0], None, input_shape[2]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "special": self.special, "share": self.share}


def _factor(draw: tf.Tensor) -> tf.Tensor:
    return (1 + _JITTER * (2 * draw - 1))[:, None, None, None]


def _crop_matrix(size: int, side: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    """Returns [N, size, size] weights that stretch a window of each image linearly."""
    grid = tf.range(size, dtype=tf.float32)
    source = (start * (1 - side) * (size - 1))[:, None] + side[:, None] * grid
    return tf.nn.relu(1 - tf.abs(source[..., None] - grid))
