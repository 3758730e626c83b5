"""A batch as a function from weights to a loss."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from mldg_tf.engine import replicas
from mldg_tf.engine.intercepting import replaced_calls
from mldg_tf.engine.private import layers_of
from mldg_tf.meta.derivatives import Weights
from mldg_tf.meta.low_rank import Kernel

_STREAMS_PER_ROLE = 4096  # Random layers that one pass can have.


def scratch_scope(model: keras.Model, mapping: Sequence[Any] = ()) -> keras.StatelessScope:
    """Returns a scope in which variables take the mapped values, and updates only accumulate."""
    # In such a scope Keras evaluates a regularizer only on a variable that is mapped.
    regularized = [(v, tf.identity(v.value)) for v in model.trainable_weights if v.regularizer]
    return keras.StatelessScope([*regularized, *mapping], collect_losses=True)


def plain_dense_layers(model: keras.Model) -> dict[int, keras.Layer]:
    """Returns the layers that only multiply, add and activate, by the id of their kernel."""
    return {
        id(layer.kernel): layer
        for layer in layers_of(model, keras.layers.Dense)
        if type(layer) is keras.layers.Dense
        and layer.built
        and not (layer.lora_enabled or layer.quantization_mode)
        and layer.compute_dtype == layer.variable_dtype
    }


def _multiplying_by(model: keras.Model, kernels: Mapping[int, Kernel]) -> Any:
    """Returns a context in which dense layers use these in place of their own kernels."""

    def call(layer: Any, _: Any, inputs: tf.Tensor, training: Any = None) -> tf.Tensor:
        y = kernels[id(layer.kernel)].times(inputs)
        return layer.activation(y if layer.bias is None else y + layer.bias)

    layers = plain_dense_layers(model) if kernels else {}
    return replaced_calls([layers[key] for key in kernels], call)


class BatchLoss:
    """The task's loss on one batch, as a function of some of the network's weights.

    Calling it changes nothing in the model. `commit` keeps the effects of the first call.
    """

    def __init__(
        self,
        model: Any,
        batch: Any,
        variables: Sequence[keras.Variable],
        role: int | tf.Tensor = 0,
        forward: keras.Model | None = None,
        around: Callable[[keras.StatelessScope], Any] = contextlib.nullcontext,
    ):
        """`role` keeps one step's passes apart in their dropout. `forward` replaces the model.

        `around` makes a context for each pass, given the pass's scope.
        """
        self._around = around
        inputs, self.y, self.sample_weight = keras.utils.unpack_x_y_sample_weight(batch)
        self.x, self.model, self.variables = inputs["x"], model, variables
        self._forward = model if forward is None else forward
        self._first: tuple[tf.Tensor, Any, keras.StatelessScope] | None = None
        weights = set(map(id, [*self._forward.weights, *self._forward.metrics_variables]))
        generators = [v for v in self._forward.variables if id(v) not in weights]
        self._seeds = [
            (state, tf.cast(model.noise_seed(role * _STREAMS_PER_ROLE + index), state.dtype))
            for index, state in enumerate(generators)
        ]

    def __call__(self, weights: Weights = ()) -> tf.Tensor:
        pairs = list(zip(self.variables, weights, strict=True))
        mapping = [*((v, getattr(w, "formed", w)) for v, w in pairs), *self._seeds]
        factored = _multiplying_by(
            self._forward, {id(v): w for v, w in pairs if isinstance(w, Kernel)}
        )
        # `stateless_call` would skip `__call__`, and with it casting and the training flag.
        with scratch_scope(self.model, mapping) as scope, self._around(scope), factored:
            predictions = self._forward(self.x, training=True)
            loss = self.model.compute_loss(self.x, self.y, predictions, self.sample_weight)
        # Keras divides a loss by the number of replicas, which must not reach the inner step.
        loss = tf.cast(tf.reduce_mean(loss), self.model.variable_dtype) * replicas.count()
        self._first = self._first or (loss, predictions, scope)
        return loss

    def by_domain(self) -> tf.Tensor:
        """Returns the loss on each of the batch's domains, from one pass."""
        self()
        assert self._first is not None
        _, predictions, first_scope = self._first
        with scratch_scope(self.model) as scope:  # Discards what the loss adds to metrics.
            scope.losses = first_scope.losses
            parts = self.model.domain_batches((self.x, self.y, predictions, self.sample_weight))
            losses = [tf.reduce_mean(self.model.compute_loss(*part)) for part in parts]
        return tf.cast(tf.stack(losses), self.model.variable_dtype)

    def commit(self) -> dict[str, tf.Tensor]:
        """Updates BatchNorm statistics and the metrics from the first call, and returns logs."""
        assert self._first is not None
        loss, predictions, scope = self._first
        for variable in [*self._forward.non_trainable_weights, *self.model.metrics_variables]:
            if (value := scope.get_current_value(variable)) is not None:
                variable.assign(value)
        self.model.loss_mean.update_state(loss)
        return self.model.compute_metrics(self.x, self.y, predictions, self.sample_weight)
