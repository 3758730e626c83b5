"""Exact second derivatives for operations whose own are missing or rounded in TensorFlow."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import ops
from tensorflow.python.ops import control_flow_util


def _resizing_gradient(kind: str, settings: tuple[str, str]) -> Callable[..., Any]:
    """Resizing is linear, so the derivative of its gradient is the resizing itself."""
    own = ops._gradient_registry.lookup(kind)

    def gradient(op: tf.Operation, upstream: tf.Tensor) -> list[Any]:
        arguments = {name: op.get_attr(name) for name in settings}
        if kind == "ScaleAndTranslate":
            arguments |= {"scale": op.inputs[2], "translation": op.inputs[3]}

        @tf.custom_gradient
        def transposed(grads: tf.Tensor) -> Any:
            def resized(images: tf.Tensor) -> tf.Tensor:
                result = getattr(tf.raw_ops, kind)(
                    images=images, size=tf.shape(grads)[1:3], **arguments
                )
                return tf.cast(result, grads.dtype)

            return tf.cast(own(op, grads)[0], op.inputs[0].dtype), resized

        return [transposed(upstream), *[None] * (len(op.inputs) - 1)]

    return gradient


def _through_max_pool(op: tf.Operation, upstream: tf.Tensor) -> list[Any]:
    """Reads `upstream` at each window's first maximum. XLA's own compares in bfloat16."""
    if not control_flow_util.GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph()):
        return _stock[op.type]["type"](op, upstream)
    x, pooled, _ = op.inputs
    window, strides, sizes = op.get_attr("ksize"), op.get_attr("strides"), pooled.shape.as_list()
    padding = []
    for size, full, width, stride in zip(sizes, x.shape, window, strides, strict=True):
        padded = op.get_attr("padding") == b"SAME" and width > 1
        total = max((size - 1) * stride + width - full, 0) if padded else 0
        padding.append([total // 2, total - total // 2])
    x, upstream = tf.pad(x, padding, constant_values=x.dtype.min), tf.pad(upstream, padding)
    best = picked = None
    for offsets in itertools.product(*map(range, window)):
        axes = zip(offsets, window, strides, strict=True)
        at = tuple(
            slice(start, (start - width + 1) or None, stride) for start, width, stride in axes
        )
        if best is None:
            best, picked = x[at], upstream[at]
        else:
            picked, best = tf.where(x[at] > best, upstream[at], picked), tf.maximum(x[at], best)
    return [None, None, picked]


def _through_slice(op: tf.Operation, upstream: tf.Tensor) -> list[Any]:
    """Pads with zeros. Under XLA, TensorFlow's own uses an operation that has no gradient."""
    x, begin, _ = op.inputs
    after = tf.shape(x, begin.dtype) - tf.shape(upstream, begin.dtype) - begin
    return [tf.pad(upstream, tf.stack([begin, after], axis=1)), None, None]


_GRADIENTS = {
    **{
        kind: _resizing_gradient(kind, ("align_corners", "half_pixel_centers"))
        for kind in ("ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor")
    },
    "ScaleAndTranslate": _resizing_gradient("ScaleAndTranslate", ("kernel_type", "antialias")),
    "Slice": _through_slice,
    "MaxPoolGrad": _through_max_pool,
    "MaxPool3DGrad": _through_max_pool,
}
# Replicas take turns in the middle of a step, so their entries and exits interleave.
_users: set[object] = set()
_stock: dict[str, Any] = {}


@contextlib.contextmanager
def in_force() -> Iterator[None]:
    """Uses these gradients inside, and then puts TensorFlow's back.

    Tapes ignore `gradient_override_map`, so the entries of the private registry are swapped. This
    reaches the operations wherever they are called, in a layer or not.
    """
    registry, entry = ops._gradient_registry._registry, object()
    if not _users:
        _stock.update({name: registry[name] for name in _GRADIENTS})
        registry.update({name: {"type": f, "location": None} for name, f in _GRADIENTS.items()})
    _users.add(entry)
    try:
        yield
    finally:
        _users.remove(entry)
        if not _users:
            registry.update(_stock)
