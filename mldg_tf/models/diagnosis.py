"""Refusing a network whose second derivatives would be wrong, and naming the layer."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from mldg_tf.engine import devices, exact_gradients
from mldg_tf.engine.intercepting import replaced_calls
from mldg_tf.engine.private import layers_of
from mldg_tf.errors import UserError, listing
from mldg_tf.meta import checks
from mldg_tf.meta.derivatives import Weights
from mldg_tf.models.batch_loss import BatchLoss

# The share of the gradient that may be lost to rounding, by the type that layers compute in.
_ROUNDING = {"float16": 2e-2, "bfloat16": 5e-2}
_FULL_PRECISION_ROUNDING = 1e-3


def check_second_order(model: keras.Model, batch: Any, variables: Sequence[keras.Variable]) -> None:
    layers = layers_of(model.network)
    rounding = max(_ROUNDING.get(layer.compute_dtype, _FULL_PRECISION_ROUNDING) for layer in layers)
    loss, weights = BatchLoss(model, batch, variables), [tf.identity(v.value) for v in variables]
    with exact_gradients.in_force(), devices.in_full_float32():
        if (fault := checks.second_order_fault(loss, weights, rounding)) is None:
            return
        calls = []

        def note(layer: keras.Layer, own: Any, *arguments: Any, **options: Any) -> Any:
            calls.append((layer, arguments, options))
            return own(*arguments, **options)

        with replaced_calls(layers[1:], note):
            loss(weights)
        faulty = [call[0] for call in calls if _is_faulty(*call, rounding)]
    innermost = [a.name for a in faulty if not any(inner in faulty for inner in layers_of(a)[1:])]
    place = (
        f"layer {listing(dict.fromkeys(innermost))}"
        if innermost
        else "the loss, or code between layers"
    )
    raise UserError(
        f"TensorFlow has no exact second derivative for {place}: {fault}. Replace that part, name "
        "only the layers after it in `adapt`, or use variant=vanilla with second_order=False."
    )


def _is_faulty(layer: keras.Layer, arguments: Any, options: Any, rounding: float) -> bool:
    flat = keras.tree.flatten(arguments)
    moving = [i for i, a in enumerate(flat) if tf.is_tensor(a) and a.dtype.is_floating]

    def loss(at: Weights) -> tf.Tensor:
        inputs = [dict(zip(moving, at, strict=True)).get(i, a) for i, a in enumerate(flat)]
        with keras.StatelessScope():
            outputs = layer(
                *keras.tree.pack_sequence_as(arguments, inputs),
                **{k: v for k, v in options.items() if k != "mask"},
            )
        return tf.reduce_mean(tf.sin(keras.tree.flatten(outputs)[0]))

    return bool(moving and checks.second_order_fault(loss, [flat[i] for i in moving], rounding))
