"""A dense layer's gradient and inner step, kept as factors.

With inputs X and gradients D at the layer's outputs, the kernel's gradient is X^T D. So
x (W - alpha X^T D) = x W - alpha (x X^T) D, whose right side is less work for a small batch.
"""

import dataclasses
from collections.abc import Callable

import tensorflow as tf


@dataclasses.dataclass(frozen=True, eq=False)
class Product:
    """The matrix left^T right."""

    left: tf.Tensor
    right: tf.Tensor

    def formed(self) -> tf.Tensor:
        return tf.matmul(self.left, self.right, transpose_a=True)

    def dot(self, other: Product) -> tf.Tensor:
        lefts = tf.matmul(self.left, other.left, transpose_b=True)
        return tf.reduce_sum(lefts * tf.matmul(self.right, other.right, transpose_b=True))


class Kernel:
    """The matrix `base` plus some `steps`. A loss may multiply by it, or use it `formed`.

    `on_product` is told of the two ends of each multiplication.
    """

    def __init__(
        self,
        base: tf.Tensor,
        steps: tuple[Product, ...] = (),
        on_product: Callable[[tf.Tensor, tf.Tensor], None] = lambda x, y: None,
    ):
        self.base, self.steps, self._on_product = base, steps, on_product
        self._graph = tf.compat.v1.get_default_graph()
        # A compiled program drops this, unless a regularizer or a tied layer reads it.
        self.formed = tf.identity(sum((step.formed() for step in steps), base))

    def times(self, x: tf.Tensor) -> tf.Tensor:
        x = tf.cast(x, self.base.dtype)
        rows = tf.reshape(x, [-1, x.shape[-1]])
        if tf.compat.v1.get_default_graph() is self._graph:
            y = rows @ self.base
            for step in self.steps:
                y += tf.matmul(rows, step.left, transpose_b=True) @ step.right
            self._on_product(rows, y)
        else:  # A tape cannot watch a product inside a loop or a branch.
            y = rows @ self.formed
        return (
            y if x.shape.rank == 2 else tf.reshape(y, [*tf.unstack(tf.shape(x))[:-1], y.shape[-1]])
        )


def pays(shape: tuple[int, int], train: int, test: int, variant: str) -> bool:
    """Whether factors take fewer multiplications, given the examples in the two losses."""
    inputs, outputs = shape
    # The pairs of examples that the factors must compare, and those whose gradient is not formed.
    pairs, spared = {
        "vanilla": (train * test, train),
        "gn": ((train + test) * test, train + test),
        "gc": (train**2 + train * test + test**2, train + test),
    }.get(variant, (0, 0))
    return 3 * pairs * (inputs + outputs) < 2 * spared * inputs * outputs
