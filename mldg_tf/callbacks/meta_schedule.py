"""A schedule for alpha and beta."""

from collections.abc import Callable
from typing import Any

from mldg_tf.engine.hooks import Callback
from mldg_tf.errors import UserError

Schedule = Callable[[int], float]


class MetaSchedule(Callback):
    """Sets alpha and beta at the start of each epoch, and logs them. Nothing recompiles.

    Args:
        alpha: A function of the epoch, counted from 0. A Keras learning-rate schedule will do.
        beta: The same for beta.
    """

    def __init__(self, alpha: Schedule | None = None, beta: Schedule | None = None):
        super().__init__()
        given = {"alpha": alpha, "beta": beta}
        self.schedules = {name: f for name, f in given.items() if f is not None}
        if not self.schedules or not all(map(callable, self.schedules.values())):
            raise UserError(f"Give `alpha` or `beta` as a function of the epoch. Received: {given}")

    def on_train_begin(self, logs: Any = None) -> None:
        if not self.schedules.keys() <= self.model.settings.keys():
            raise UserError(f"{type(self.model).__name__} has no alpha and beta to schedule.")

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        for name, schedule in self.schedules.items():
            setattr(self.model, name, float(schedule(epoch)))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs.update(self.model.settings)
