"""Layers that hold what a learner without gradients has fitted."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

_NODES_AT_ONCE = 2**19  # Examples times trees. So few stay in the processor's cache.


class ArrayLayer(keras.layers.Layer):
    """A function of its input and of named arrays, which `layout` gives a shape and a type each."""

    def __init__(self, layout: Mapping[str, Any], **kwargs: Any):
        super().__init__(**kwargs)
        self.layout, self.supports_jit = lambda: layout, False
        self.arrays = {
            name: self.add_weight(
                shape=shape, initializer="zeros", dtype=dtype, trainable=False, name=name
            )
            for name, (shape, dtype) in layout.items()
        }

    @classmethod
    def holding(cls, arrays: Mapping[str, np.ndarray], **kwargs: Any) -> ArrayLayer:
        layer = cls({name: [list(a.shape), a.dtype.name] for name, a in arrays.items()}, **kwargs)
        for name, array in arrays.items():
            layer.arrays[name].assign(array)
        return layer

    @staticmethod
    def apply(x: tf.Tensor, **arrays: Any) -> tf.Tensor:
        raise NotImplementedError

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return self.apply(x, **{name: tf.identity(v.value) for name, v in self.arrays.items()})

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "layout": self.layout()}


@keras.saving.register_keras_serializable(package="mldg_tf")
class Affine(ArrayLayer):
    """Sums in float64, since nearly equal columns get large weights that cancel."""

    @staticmethod
    def apply(x: tf.Tensor, kernel: Any = None, bias: Any = None, **_: Any) -> tf.Tensor:
        return tf.cast(tf.cast(x, tf.float64) @ kernel + bias, tf.float32)


@keras.saving.register_keras_serializable(package="mldg_tf")
class Piecewise(ArrayLayer):
    """Interpolates each feature between its rising `knots` [F, Q], which map to `values` [F, Q]."""

    @staticmethod
    def apply(x: tf.Tensor, knots: Any = None, values: Any = None, **_: Any) -> tf.Tensor:
        x = tf.clip_by_value(tf.transpose(x), knots[:, :1], knots[:, -1:])
        after = tf.clip_by_value(tf.searchsorted(knots, x), 1, knots.shape[1] - 1)
        x0, x1, y0, y1 = (
            tf.gather(array, index, batch_dims=1)
            for array in (knots, values)
            for index in (after - 1, after)
        )
        return tf.transpose(y0 + (y1 - y0) * tf.math.divide_no_nan(x - x0, x1 - x0))


@keras.saving.register_keras_serializable(package="mldg_tf")
class Trees(ArrayLayer):
    """Sums the `values` [nodes, width] of the leaves that an example reaches.

    An example starts at each of the `roots` [groups, trees], and goes to a node's `first` child,
    or to the next if its `feature` is over the `threshold`. A leaf is its own first child. Each
    group gives `width` outputs. `levels` has an entry for each step down.
    """

    @staticmethod
    def apply(x: tf.Tensor, **arrays: Any) -> tf.Tensor:
        roots, values, count = arrays["roots"], arrays["values"], tf.shape(x)[0]
        size = max(1, _NODES_AT_ONCE // (int(np.prod(roots.shape)) * values.shape[1]))
        width = roots.shape[0] * values.shape[1]

        def block(start: tf.Tensor, sums: tf.TensorArray) -> Any:
            part = x[start : start + size]
            rows, flat = tf.range(tf.shape(part)[0]), tf.reshape(part, [-1])
            offsets = rows[:, None, None] * x.shape[1]
            node = tf.zeros_like(offsets) + roots
            for _ in range(arrays["levels"].shape[0]):
                seen = tf.gather(flat, offsets + tf.gather(arrays["feature"], node))
                over = seen > tf.gather(arrays["threshold"], node)
                node = tf.gather(arrays["first"], node) + tf.cast(over, tf.int32)
            total = tf.reshape(tf.reduce_sum(tf.gather(values, node), axis=2), [-1, width])
            return start + size, sums.write(start // size, total)

        blocks = tf.TensorArray(tf.float32, tf.maximum(-(-count // size), 1), infer_shape=False)
        more = lambda start, _: (start < count) | (start == 0)  # noqa: E731
        return tf.reshape(tf.while_loop(more, block, (0, blocks))[1].concat(), [-1, width])


@keras.saving.register_keras_serializable(package="mldg_tf")
class Logarithm(ArrayLayer):
    """Maps shares of votes to logits. The `floor` leaves no class impossible."""

    @staticmethod
    def apply(x: tf.Tensor, floor: Any = None, **_: Any) -> tf.Tensor:
        return tf.math.log(x + floor)


@keras.saving.register_keras_serializable(package="mldg_tf")
class Exponential(ArrayLayer):
    @staticmethod
    def apply(x: tf.Tensor, offset: Any = None, **_: Any) -> tf.Tensor:
        return tf.exp(x) - offset


@keras.saving.register_keras_serializable(package="mldg_tf")
class UnitLength(ArrayLayer):
    """Keeps each example's direction, and gives its features a mean square of 1."""

    @staticmethod
    def apply(x: tf.Tensor, **_: Any) -> tf.Tensor:
        return x * tf.math.rsqrt(tf.reduce_mean(x * x, axis=1, keepdims=True) + 1e-3)


@keras.saving.register_keras_serializable(package="mldg_tf")
class Widening(ArrayLayer):
    """Appends `zeros` to every example."""

    @staticmethod
    def apply(x: tf.Tensor, zeros: Any = None, **_: Any) -> tf.Tensor:
        return tf.pad(x, [[0, 0], [0, zeros.shape[0]]])


@keras.saving.register_keras_serializable(package="mldg_tf")
class Selecting(ArrayLayer):
    """Keeps the features at `indices`."""

    @staticmethod
    def apply(x: tf.Tensor, indices: Any = None, **_: Any) -> tf.Tensor:
        return tf.gather(x, indices, axis=1)
