"""Layers that describe a flattened series by a vector, wherever in it things happen."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mldg_tf.networks.fitted import ArrayLayer

_QUANTILES = np.array([0, 0.1, 0.25, 0.5, 0.75, 0.9, 1])
_MOST_CORRELATED = 16  # Channels.
_TINY = 1e-6


@keras.saving.register_keras_serializable(package="mldg_tf")
class Summary(ArrayLayer):
    """Each channel's level, spread, shape, spectrum and autocorrelation, and their correlations.

    `bands` and `lags` weigh the frequencies of a power spectrum. `channels` has an entry for each.
    Given `taps`, it adds the same for the series' moving average over as many samples.
    """

    @staticmethod
    def apply(x: tf.Tensor, **arrays: Any) -> tf.Tensor:
        count = arrays["channels"].shape[0]
        views = [tf.reshape(x, [-1, x.shape[1] // count, count])]
        if "taps" in arrays:
            views.append(tf.nn.avg_pool1d(views[0], arrays["taps"].shape[0], 1, "SAME"))
        return tf.concat([Summary._of(tf.transpose(v, [0, 2, 1]), arrays) for v in views], axis=1)

    @staticmethod
    def _of(x: tf.Tensor, arrays: Any) -> tf.Tensor:
        count, length = x.shape[1:]
        mean, variance = tf.nn.moments(x, [2], keepdims=True)
        z = (x - mean) * tf.math.rsqrt(variance + _TINY)
        spectrum = tf.signal.rfft(z, [length])
        power = (tf.math.real(spectrum) ** 2 + tf.math.imag(spectrum) ** 2) / length**2
        parts = [
            mean,
            tf.math.log(variance + _TINY),
            *(tf.reduce_mean(z**order, axis=2, keepdims=True) for order in (3, 4)),
            tf.gather(tf.sort(z), np.int32(_QUANTILES * (length - 1)), axis=2),
            tf.math.log(power @ arrays["bands"] + 1e-4),
            power @ arrays["lags"],
        ]
        parts = [tf.reshape(part, [-1, count * part.shape[2]]) for part in parts]
        z = z[:, :_MOST_CORRELATED]
        pairs = np.flatnonzero(np.triu(np.ones([z.shape[1]] * 2), 1))
        together = tf.reshape(tf.matmul(z, z, transpose_b=True), [-1, z.shape[1] ** 2]) / length
        return tf.concat([*parts, tf.gather(together, pairs, axis=1)], axis=1)


@keras.saving.register_keras_serializable(package="mldg_tf")
class RandomFilters(ArrayLayer):
    """How strongly, and to which side, the `kernels` [dilations, taps, channels, filters] fire.

    `times` [dilations, positions, taps] has the samples that a filter reads at each position.
    """

    @staticmethod
    def apply(x: tf.Tensor, **arrays: Any) -> tf.Tensor:
        dilations, taps, channels, filters = arrays["kernels"].shape
        length = x.shape[1] // channels
        series, found = tf.reshape(x, [-1, length, channels]), []
        for index in range(dilations):
            patches = tf.gather(series, arrays["times"][index], axis=1)
            kernel = tf.reshape(arrays["kernels"][index], [taps * channels, filters])
            fired = tf.reshape(patches, [-1, patches.shape[1], taps * channels]) @ kernel
            strength = tf.reduce_mean(tf.abs(fired), axis=1, keepdims=True) + 1e-3
            found += [
                tf.math.log(strength[:, 0]),
                tf.reduce_mean(tf.tanh(fired / strength), axis=1),
            ]
        return tf.concat(found, axis=1)
