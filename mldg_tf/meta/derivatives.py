"""The inner tape, and vector algebra over lists of weights."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from mldg_tf.meta.low_rank import Kernel, Product

Weights = Sequence[tf.Tensor]
Loss = Callable[[Weights], tf.Tensor]


def value_and_grad(
    loss: Loss, weights: Weights, *, second_order: bool = True, scale: tf.Tensor | float = 1.0
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Returns a loss and its gradient, both differentiable by an enclosing tape.

    Args:
        loss: A function from a list of weights to a scalar.
        weights: Where to evaluate it. The gradient for a `Kernel` among them is a `Product`.
        second_order: If false, an enclosing tape sees the gradient as a constant.
        scale: A loss scale that keeps float16 gradients from underflowing. It is divided out.

    >>> _, (slope,) = value_and_grad(lambda w: w[0] ** 2, [tf.constant(3.0)])
    >>> float(slope)
    6.0
    """
    if hasattr(loss, "value_and_grad"):  # A micro-batched loss sums its own, part by part.
        return loss.value_and_grad(weights, second_order)
    with tf.GradientTape(watch_accessed_variables=False) as inner:
        watched = [_Watched(weight, inner) for weight in weights]
        value = loss([each.weight for each in watched])
    scaled = inner.gradient(value, [each.sources for each in watched], tf.cast(scale, value.dtype))

    def finished(grad: Any) -> tf.Tensor:
        # An embedding's gradient arrives as sparse slices.
        grad = tf.convert_to_tensor(grad) / tf.cast(scale, grad.dtype)
        return grad if second_order else tf.stop_gradient(grad)

    found = tf.nest.map_structure(lambda g: g if g is None else finished(g), scaled)
    pairs = zip(watched, found, strict=True)
    return value, [each.gradient(*grads, second_order=second_order) for each, grads in pairs]


class _Watched:
    """One weight under a tape. Of a `Kernel`, the tape also watches each product."""

    def __init__(self, weight: Any, tape: tf.GradientTape):
        self.weight, self._tape, self._inputs = weight, tape, list[tf.Tensor]()
        if isinstance(weight, Kernel):
            self.weight = Kernel(weight.base, weight.steps, self._note)
        self.sources = [getattr(self.weight, "formed", weight)]
        tape.watch(self.sources)

    def _note(self, x: tf.Tensor, y: tf.Tensor) -> None:
        self._tape.watch(y)
        self._inputs.append(x)
        self.sources.append(y)

    def gradient(self, direct: Any, *at_products: Any, second_order: bool) -> Any:
        pairs = [(x, g) for x, g in zip(self._inputs, at_products, strict=True) if g is not None]
        if not pairs:
            return tf.zeros_like(self.sources[0]) if direct is None else direct
        left, right = (tf.concat(side, axis=0) for side in zip(*pairs, strict=True))
        product = Product(left if second_order else tf.stop_gradient(left), right)
        return product if direct is None else direct + product.formed()


def descend(weights: Weights, grads: Weights, rate: tf.Tensor) -> list[tf.Tensor]:
    """Returns weights - rate * grads as new tensors."""

    def moved(weight: Any, grad: Any) -> Any:
        if isinstance(grad, Product):
            step = Product(grad.left, -tf.cast(rate, grad.right.dtype) * grad.right)
            return Kernel(weight.base, (*weight.steps, step))
        return getattr(weight, "formed", weight) - tf.cast(rate, grad.dtype) * grad

    return [moved(w, g) for w, g in zip(weights, grads, strict=True)]


def dot(first: Weights, second: Weights) -> tf.Tensor:
    """Returns the inner product over all weights together."""

    def one(a: Any, b: Any) -> tf.Tensor:
        if isinstance(a, Product) and isinstance(b, Product):
            return a.dot(b)
        a, b = (g.formed() if isinstance(g, Product) else g for g in (a, b))
        return tf.reduce_sum(a * b)

    return tf.add_n([one(a, b) for a, b in zip(first, second, strict=True)])


def cosine(first: Weights, second: Weights) -> tf.Tensor:
    """Returns the cosine of two gradients: 0, with a finite derivative, if either vanishes."""
    tiny = 1e-20  # Its power -1.5, in the derivative, still fits in float32.
    return (
        dot(first, second)
        * tf.math.rsqrt(dot(first, first) + tiny)
        * tf.math.rsqrt(dot(second, second) + tiny)
    )
