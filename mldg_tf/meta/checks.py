"""Finding out whether TensorFlow can differentiate a loss twice."""

import tensorflow as tf

from mldg_tf.errors import cause_of
from mldg_tf.meta.derivatives import Loss, Weights, dot, value_and_grad

_OPAQUE = ("StopGradient", "PyFunc", "PyFuncStateless")
_SHAPE_ONLY = ("Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike")


def second_order_fault(loss: Loss, weights: Weights, rounding: float) -> str | None:
    """Returns why the loss's second derivatives would be wrong, or None if they seem right."""
    try:
        gap = float(second_order_gap(loss, weights))
    except (LookupError, NotImplementedError, tf.errors.NotFoundError) as error:
        return cause_of(error)
    if gap > rounding:
        return f"{gap:.1%} of the gradient is treated as a constant"
    if cuts_its_gradient(loss, weights):
        return "a custom gradient uses stop_gradient or NumPy"
    return None


def second_order_gap(loss: Loss, weights: Weights) -> tf.Tensor:
    """Returns how much of the gradient an outer tape cannot see through: about 0 if none.

    The gradient of s * loss is linear in s, so the derivative of <gradient, v> in s must equal
    <gradient, v>. An operation whose own gradient is marked as not differentiable breaks that.
    Unlike finite differences, this needs no step size and holds for ReLU networks.
    """
    scale = tf.ones([], weights[0].dtype)

    def scaled_loss(at: Weights) -> tf.Tensor:
        return scale * tf.cast(loss(at), scale.dtype)

    with tf.GradientTape(watch_accessed_variables=False) as outer:
        outer.watch([scale, *weights])
        _, grads = value_and_grad(scaled_loss, weights)
        along = dot(grads, [tf.stop_gradient(g) for g in grads])
    seen, *curvature = outer.gradient(along, [scale, *weights], unconnected_gradients="zero")
    # A finite gradient whose derivative is not finite is as good as unseen.
    if tf.math.is_finite(along) and not all(
        tf.reduce_all(tf.math.is_finite(tf.convert_to_tensor(c))) for c in [seen, *curvature]
    ):
        return tf.ones_like(along)
    return tf.math.divide_no_nan(tf.abs(seen - along), along)


def cuts_its_gradient(loss: Loss, weights: Weights) -> bool:
    """Whether the backward pass hides, from an outer tape, a value that depends on the weights.

    Such a gradient is still linear in the loss's scale, so only the graph shows it.
    """
    found = []

    def trace(*at: tf.Tensor) -> None:
        graph, forward = at[0].graph, []

        def noting(inner: Weights) -> tf.Tensor:
            value = loss(inner)
            forward.append(len(graph.get_operations()))
            return value

        value_and_grad(noting, list(at))
        varying = {tensor.op for tensor in at}
        for index, op in enumerate(graph.get_operations()):
            if op.type not in _SHAPE_ONLY and any(
                t.op in varying and not t.dtype.is_integer and not t.dtype.is_bool
                for t in op.inputs
            ):
                varying.add(op)
                found.append(index >= forward[0] and op.type in _OPAQUE)

    tf.function(trace, autograph=False).get_concrete_function(*weights)
    return any(found)
