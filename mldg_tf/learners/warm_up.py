"""A learning rate that starts low."""

from typing import Any

import keras


class WarmUp(keras.callbacks.Callback):
    """Raises the learning rate linearly to `rate` over a `share` of the steps.

    Adam's first steps move every weight by the full rate, which undoes much of what they know.
    """

    def __init__(self, rate: float, share: float):
        super().__init__()
        self._rate, self._share = rate, share

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        length = self._share * self.params["epochs"] * self.params["steps"]
        reached = min((self.model.steps_taken + 1) / length, 1)
        self.model.optimizer.learning_rate = reached * self._rate
