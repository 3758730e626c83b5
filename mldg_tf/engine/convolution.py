"""Convolutions as matrix products, which a CPU differentiates twice faster than its own kernels.

Every function here gives what `tf.nn.convolution` gives, up to rounding.
"""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view

# Winograd's F(4, 3): a 4 x 4 tile of outputs takes 36 products for each pair of channels, not 144.
# Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", arXiv 1509.09308.
_TILE = 4
_OF_INPUTS = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_OF_KERNEL = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
_OF_OUTPUTS = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)
_LEAST_WINOGRAD_CHANNELS = 32  # With fewer, the transforms cost more than they save.
# Patches repeat each input value. Past this many times, they cost more than the product saves.
_MOST_REPEATS = 4

Method = Callable[[keras.Layer, tf.Tensor], tf.Tensor]


def method_for(layer: keras.Layer) -> Method | None:
    """Returns the faster way to convolve for this layer, if there is one."""
    if not (
        type(layer) in (keras.layers.Conv1D, keras.layers.Conv2D)
        and layer.built
        and layer.groups == 1
        and layer.data_format == "channels_last"
        and layer.compute_dtype in ("float32", "float64")
    ):
        return None
    *window, channels, filters = layer.kernel.shape
    dense = {*layer.strides, *layer.dilation_rate} == {1}
    if window == [3, 3] and dense and min(channels, filters) >= _LEAST_WINOGRAD_CHANNELS:
        return _by_winograd
    taps = math.prod(window)
    small = taps <= _MOST_REPEATS * math.prod(layer.strides) or taps * channels <= filters
    return by_patches if small else None


def call(layer: keras.Layer, own: Callable[[tf.Tensor], tf.Tensor], inputs: tf.Tensor) -> tf.Tensor:
    """Stands in for the `call` of a layer that has a `method_for` it."""
    method = method_for(layer)
    if method is None or not inputs.shape.is_fully_defined():
        return own(inputs)
    y = method(layer, inputs)
    return layer.activation(tf.nn.bias_add(y, layer.bias) if layer.use_bias else y)


def by_patches(layer: keras.Layer, x: tf.Tensor) -> tf.Tensor:
    x = tf.pad(x, _padding(layer, x.shape))
    rows = _windows(x.shape, _spans(layer), layer.strides)
    taps: Any = (..., *(slice(None, None, rate) for rate in layer.dilation_rate))
    rows = rows[taps]
    kernel = tf.reshape(layer.kernel, [-1, layer.filters])
    pointwise = {*layer.kernel_size, *layer.strides} == {1}
    patches = x if pointwise else _take(x, rows.reshape(1, -1))
    y = tf.reshape(patches, [-1, kernel.shape[0]]) @ kernel
    return tf.reshape(y, [x.shape[0], *rows.shape[: layer.rank], layer.filters])


def _by_winograd(layer: keras.Layer, x: tf.Tensor) -> tf.Tensor:
    padding, count = _padding(layer, x.shape), x.shape[0]
    sizes = np.add(x.shape[1:3], padding[1:3].sum(axis=1)) - 2
    padding[1:3, 1] += -sizes % _TILE
    x = tf.pad(x, padding)
    rows = _windows(x.shape, (_TILE + 2,) * 2, (_TILE,) * 2)
    down, across = rows.shape[:2]
    by_place = rows.reshape(down * across, 1, -1).T  # [36, 1, tiles]
    tiles = tf.reshape(_take(x, by_place), [36, -1, x.shape[-1]])
    kernel = tf.reshape(layer.kernel, [9, -1, layer.filters])
    y = _transform(_OF_OUTPUTS, _transform(_OF_INPUTS, tiles) @ _transform(_OF_KERNEL, kernel))
    y = tf.transpose(tf.reshape(y, [_TILE, _TILE, count, down, across, -1]), [2, 3, 0, 4, 1, 5])
    y = tf.reshape(y, [count, _TILE * down, _TILE * across, -1])
    return tf.slice(y, [0, 0, 0, 0], [count, *sizes.tolist(), layer.filters])


def _transform(matrix: np.ndarray, x: tf.Tensor) -> tf.Tensor:
    """Applies a matrix down and across the squares that the first axis of `x` lists."""
    both = tf.constant(np.kron(matrix, matrix), x.dtype)
    return tf.reshape(both @ tf.reshape(x, [x.shape[0], -1]), [-1, *x.shape[1:]])


def _spans(layer: keras.Layer) -> np.ndarray:
    return (np.array(layer.kernel_size) - 1) * layer.dilation_rate + 1


def _padding(layer: keras.Layer, shape: tf.TensorShape) -> np.ndarray:
    padding, sizes = np.zeros((len(shape), 2), np.int32), np.array(shape[1:-1])
    if layer.padding == "causal":
        padding[1:-1, 0] = _spans(layer) - 1
    elif layer.padding == "same":
        total = np.maximum(_spans(layer) - 1 - (sizes - 1) % layer.strides, 0)
        padding[1:-1] = np.stack([total // 2, total - total // 2], axis=1)
    return padding


def _windows(shape: tf.TensorShape, spans: Any, strides: Any) -> np.ndarray:
    """Numbers an example's positions, and returns those in each window: [*outputs, *spans]."""
    positions = np.arange(math.prod(shape[1:-1])).reshape(shape[1:-1])
    return sliding_window_view(positions, tuple(spans))[tuple(slice(0, None, s) for s in strides)]


def _take(x: tf.Tensor, positions: np.ndarray) -> tf.Tensor:
    """Returns the channel vectors at positions [..., 1, P] of each example, as [... * N * P, C].

    Taking and adding back are each other's derivative. TensorFlow's own pair checks each index.
    """
    each = math.prod(x.shape[1:-1])
    starts = tf.range(x.shape[0])[:, None] * each
    index = tf.reshape(starts + tf.constant(positions, tf.int32), [-1])

    @tf.custom_gradient
    def take(vectors: tf.Tensor) -> Any:
        return tf.gather(vectors, index), add_back

    @tf.custom_gradient
    def add_back(taken: tf.Tensor) -> Any:
        return tf.math.unsorted_segment_sum(taken, index, x.shape[0] * each), take

    return take(tf.reshape(x, [-1, x.shape[-1]]))
