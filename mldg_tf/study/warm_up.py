"""A gentle start for pretrained transformer blocks.

Adam's first steps move every weight by the full rate at once, which undoes much of what they know.
"""

from typing import Any

import keras

LEARNING_RATE = 2e-5
_SHARE = 0.2


class WarmUp(keras.callbacks.Callback):
    """Raises the learning rate linearly to `rate` over the first fifth of the steps."""

    def __init__(self, rate: float):
        super().__init__()
        self._rate = rate

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        length = _SHARE * self.params["epochs"] * self.params["steps"]
        reached = min((self.model.steps_taken + 1) / length, 1)
        self.model.optimizer.learning_rate = reached * self._rate
