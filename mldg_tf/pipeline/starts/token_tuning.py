"""How pretrained transformer blocks are tuned from cached tokens."""

import dataclasses
from typing import Any

import keras

from mldg_tf.learners.methods import Method
from mldg_tf.models.mldg import MLDG

_LEARNING_RATE = 2e-5
_SHARE = 0.2


def suited(method: Method) -> Method:
    """Returns the method with a low rate, and its inner step on the head, unless it has its own."""
    # An inner step through the blocks would triple the cost of a step.
    adapt = {"adapt": "output"} if method.model is MLDG else {}
    return dataclasses.replace(
        method,
        options={**adapt, **method.options},
        defaults={"learning_rate": _LEARNING_RATE, **method.defaults},
    )


class WarmUp(keras.callbacks.Callback):
    """Raises the learning rate linearly to `rate` over the first fifth of the steps.

    Adam's first steps move every weight by the full rate, which undoes much of what they know.
    """

    def __init__(self, rate: float):
        super().__init__()
        self._rate = rate

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        length = _SHARE * self.params["epochs"] * self.params["steps"]
        reached = min((self.model.steps_taken + 1) / length, 1)
        self.model.optimizer.learning_rate = reached * self._rate
