"""The agents as methods of a study, and the settings that a search tries for them."""

import dataclasses
from typing import Any

from mldg_tf import rl
from mldg_tf.learners import ladder
from mldg_tf.learners.base import Settings
from mldg_tf.learners.methods import Method

BASELINE = "rl-all"
_RATES = (1.0, 3.0, 1 / 3)  # Multiples of the learning rate, which every method tries.
# Each rate is tried again with these multiples of a method's own settings.
_STRONGER = {"alpha": 5.0, "penalty": 10.0}
_SHARES = (1 / 3, 1 / 2)  # Of the sources that are meta-test domains, in the two rounds.
RUNGS = 2 * len(_RATES)


@dataclasses.dataclass(frozen=True)
class PolicyMethod(Method):
    @property
    def _further(self) -> ladder.Rung:
        return {ladder.SHARE: _SHARES[0]} if issubclass(self.model, rl.MLDG) else {}

    def default_settings(self, learning_rate: float) -> dict[str, Any]:
        return {**self._further, **super().default_settings(learning_rate)}

    def rung(self, defaults: Settings, trial: int, seed: int) -> Settings:
        """A method with no setting of its own spends its second round on the rates in between."""
        if trial >= RUNGS:
            shares = {name: defaults[name] for name in self._further}
            return {**self.trial_settings(defaults, trial, seed), **shares}
        again, rate = trial >= len(_RATES), _RATES[trial % len(_RATES)]
        own = {name: _STRONGER[name] for name in defaults.keys() & _STRONGER.keys()}
        factors = {
            "learning_rate": rate * (3**0.5 if again and not own else 1),
            **(own if again else {}),
        }
        settings = {name: float(f"{defaults[name] * f:.2g}") for name, f in factors.items()}
        settings |= dict.fromkeys(self._further if again else (), _SHARES[1])
        return {**defaults, **settings, **self.settings} if trial else defaults


BY_NAME = {
    "rl-random-source": PolicyMethod(rl.RandomSource),
    BASELINE: PolicyMethod(rl.All),
    "rl-undo-bias": PolicyMethod(rl.UndoBias),
    "mldg": PolicyMethod(rl.MLDG),
    "mldg-gc": PolicyMethod(rl.MLDG, {"variant": "gc"}),
    "mldg-gn": PolicyMethod(rl.MLDG, {"variant": "gn"}),
}
