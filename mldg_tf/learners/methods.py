"""The methods by name, and the settings that a search tries for each."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import keras

from mldg_tf import baselines, files, seeds
from mldg_tf.errors import UserError, check_at_least, check_choice, listing
from mldg_tf.models.erm import ERM
from mldg_tf.models.mldg import MLDG
from mldg_tf.models.stepped import SteppedModel

COMMON_SETTINGS = ("learning_rate", "alpha", "beta")  # Each has a flag of its own.
MLDG_OPTIONS = ("num_meta_test", "second_order", "inner_steps", "adapt", "micro_batch_size")
LEARNING_RATE_RANGE = (0.1, 10.0)  # Multiples of the default, the same for every method.


@dataclasses.dataclass(frozen=True)
class Method:
    """A way to train.

    Attributes:
        model: The model class.
        options: Its arguments that shape the compiled step.
        settings: The learning rate or the model's settings, held fixed in every trial.
        defaults: The same, but only as the first trial and the centre of the others.
    """

    model: type[SteppedModel]
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    settings: Mapping[str, float] = dataclasses.field(default_factory=dict)
    defaults: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def build(self, network: keras.Model, **more: Any) -> Any:
        return self.model(network, seed=0, **self.options, **more)

    def describe(self) -> list[Any]:
        return [self.model.__name__, dict(self.options)]

    @property
    def key(self) -> str:
        """Equal for methods that can share one compiled model."""
        return files.fingerprint(self.describe())

    def default_settings(self, learning_rate: float) -> dict[str, Any]:
        """Returns the first trial's learning rate and settings. The model measures any None."""
        settings = {"learning_rate": learning_rate, **self.model.default_settings(**self.options)}
        for name, value in {**self.defaults, **self.settings}.items():
            check_choice(f"A setting of {self.model.__name__}", name, settings)
            if value is not None:
                check_at_least(0, **{name: value})
                settings[name] = float(value)
        # A scale multiplies only what is measured.
        idle = {f"{name}_scale" for name, value in settings.items() if value is not None}
        return {name: value for name, value in settings.items() if name not in idle}


METHODS = {
    "erm": Method(ERM),
    "mldg": Method(MLDG),
    "mldg-gc": Method(MLDG, {"variant": "gc"}),
    "mldg-gn": Method(MLDG, {"variant": "gn"}),
    **{name: Method(model) for name, model in baselines.BY_NAME.items()},
}


def resolve(name: str, variant: str | None = None, **options: Any) -> tuple[str, Method]:
    """Returns a method and its full name. `options` are further arguments of `MLDG`."""
    name = name.strip().lower().replace("_", "-")
    check_choice("`method`", name, METHODS)
    method = METHODS[name]
    options = {k: v for k, v in {"variant": variant, **options}.items() if v is not None}
    if options and method.model is not MLDG:
        raise UserError(f"{listing(options)} can be set only for method mldg. Received: {name}")
    if variant and method.options.get("variant", variant) != variant:
        raise UserError(f"Method {name} conflicts with variant={variant}.")
    method = Method(method.model, {**method.options, **options})
    method.build(keras.Sequential())  # Refuses meaningless options before any slow work.
    return (f"mldg-{variant}" if variant not in (None, "vanilla") else name), method


def apply_settings(model: Any, settings: Mapping[str, float | None]) -> None:
    model.measured = frozenset(name for name, value in settings.items() if value is None)
    for name, value in settings.items():
        if value is not None:
            setattr(model.optimizer if name == "learning_rate" else model, name, value)


def trial_settings(
    method: Method, defaults: Mapping[str, float], trial: int, seed: int
) -> dict[str, float]:
    """Trial 0 is the defaults. Later ones are random, with one learning rate for all methods."""
    ranges = {"learning_rate": LEARNING_RATE_RANGE, **method.model.search_space}

    def drawn(name: str) -> float:
        low, high = map(math.log, ranges[name])
        factor = math.exp(seeds.generator(seed, "trial", trial, name).uniform(low, high))
        return float(f"{defaults[name] * factor:.2g}")

    return {
        name: drawn(name) if trial and value and name not in method.settings else value
        for name, value in defaults.items()
    }
