"""The mean of the weights over training steps."""

from typing import Any

import keras
import tensorflow as tf

from mldg_tf.engine.hooks import Callback
from mldg_tf.engine.private import layers_of
from mldg_tf.errors import UserError


class WeightAveraging(Callback):
    """Keeps an equal-weight mean of the network's weights after every step from `start` on.

    Validation, other callbacks at the end of an epoch, and the finished model all get the mean,
    while training goes on from the last step's weights. BatchNorm statistics are averaged too.

    Args:
        start: The fraction of the planned steps to leave out, while weights are still poor.
    """

    runs_in_step = True

    def __init__(self, start: float = 0.2):
        super().__init__()
        if not 0 <= start < 1:
            raise UserError(f"`start` must be a fraction from 0 up to 1. Received: start={start}")
        self.start = start
        self._count = tf.Variable(0, dtype=tf.int64, trainable=False)  # Negative until `start`.
        self._variables: list[keras.Variable] = []
        self._means: list[tf.Variable] = []
        self._last_step: list[tf.Tensor] = []

    def on_train_begin(self, logs: Any = None) -> None:
        norms = layers_of(self.model.network, keras.layers.BatchNormalization)
        statistics = [v for norm in norms if norm.trainable for v in norm.non_trainable_weights]
        variables = self.model.trainable_weights + statistics
        # Keeping the same variables keeps the compiled step.
        if list(map(id, variables)) != list(map(id, self._variables)):
            self._variables = variables
            self._means = [tf.Variable(v.value, trainable=False) for v in variables]
        for mean in self._means:
            mean.assign(tf.zeros_like(mean))
        self._last_step, self._started = [], False

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if not self._started:  # Only now is the first epoch known, which resuming moves.
            left = (self.params["epochs"] - epoch) * self.params["steps"]
            self._count.assign(-int(self.start * left))
            self._started = True
        for variable, value in zip(self._variables, self._last_step, strict=False):
            variable.assign(value)
        self._last_step = []

    def after_step(self) -> None:
        count = tf.maximum(self._count.assign_add(1), 1)
        for mean, variable in zip(self._means, self._variables, strict=True):
            mean.assign_add((variable.value - mean) * (1 / tf.cast(count, mean.dtype)))

    def on_epoch_trained(self, epoch: int) -> None:
        if self._count > 1:
            self._last_step = [tf.identity(variable.value) for variable in self._variables]
            for variable, mean in zip(self._variables, self._means, strict=True):
                variable.assign(mean)

    def get_state(self) -> dict[str, Any]:
        return {"count": int(self._count), "means": self._means, "last_step": self._last_step}

    def set_state(self, state: dict[str, Any]) -> None:
        self._count.assign(state["count"])
        for mean, value in zip(self._means, state["means"], strict=True):
            mean.assign(value)
        self._last_step, self._started = state["last_step"], True
