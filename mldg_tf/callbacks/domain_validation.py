"""Validation scores for each domain."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mldg_tf.data.batching.examples import rows_by_name
from mldg_tf.engine import private
from mldg_tf.engine.hooks import Callback
from mldg_tf.errors import UserError, check_choice


class DomainValidation(Callback):
    """Logs `val_<metric>/<domain>` and `val_worst_<metric>` for the loss and every metric.

    `fit` needs `validation_split`, or `validation_data` with `validation_domains`.

    Args:
        modes: "max" or "min" for each metric of your own, by name. A metric whose better
            direction is unknown gets no worst value.
    """

    def __init__(self, modes: Mapping[str, str] | None = None):
        super().__init__()
        self.modes = dict(modes or {})
        for mode in self.modes.values():
            check_choice("Each of `modes`", mode, ["max", "min"])

    def on_train_begin(self, logs: Any = None) -> None:
        if getattr(self.model, "validation", None) is None:
            raise UserError(
                "DomainValidation needs `validation_split`, or `validation_data` with "
                "`validation_domains`."
            )

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if "val_loss" not in logs:
            return
        validation, scores = self.model.validation, {}
        for domain, rows in rows_by_name(validation.domains).items():
            x, y, weight = validation.arrays(rows)
            size = self.model.episodes.batch_size
            scores[domain] = self.model.evaluate(
                x, y, sample_weight=weight, batch_size=size, verbose=0, return_dict=True
            )
        modes = self._modes()
        for name in scores[domain]:
            values = {f"val_{name}/{domain}": s[name] for domain, s in scores.items()}
            logs.update(values)
            if name in modes:
                worst = np.min if modes[name] == "max" else np.max
                logs[f"val_worst_{name}"] = float(worst(list(values.values())))

    def _modes(self) -> dict[str, str]:
        modes = {}
        for group in self.model.metrics:
            for metric in getattr(group, "metrics", None) or [group]:
                by_name = "down" if metric.name.endswith("loss") else None
                if direction := private.direction(metric) or by_name:
                    modes[metric.name] = "max" if direction == "up" else "min"
        return {**modes, **self.modes}
