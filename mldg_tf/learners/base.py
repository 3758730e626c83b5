"""What a learner has to say."""

import abc
import copy
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol, Self

import keras
import numpy as np
import tensorflow as tf

from mldg_tf import files, seeds
from mldg_tf.data.batching.examples import Examples
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.pipeline.sources import Sources
from mldg_tf.pipeline.starts.base import Start
from mldg_tf.pipeline.trained import Fitted

Settings = Mapping[str, Any]
USUAL_RANGE = (0.1, 10.0)


@dataclasses.dataclass(frozen=True)
class HeldOut(Examples):
    """Encoded examples with their truth, and a number for each one's group, or -1."""

    groups: Any = None

    @classmethod
    def at(cls, truth: Examples, x: Any, groups: np.ndarray) -> Self:
        return cls(x, truth.y, truth.sample_weight, truth.domains, groups)


class Rehearsal(Protocol):
    """Tries learners as a new site would: on sources that they did not train on."""

    def answers(
        self, candidates: Mapping[str, Learner]
    ) -> tuple[HeldOut | None, dict[str, np.ndarray]]:
        """Returns some source examples, and each usable candidate's outputs."""

    def fit(self, candidates: Mapping[str, Learner]) -> dict[str, Fitted]:
        """Fits these candidates on all the sources."""


@dataclasses.dataclass(frozen=True)
class Context:
    """What a fit may use, beside its sources.

    Attributes:
        start: Gives networks, and holds the recipe.
        compiled: Whatever this learner has put here in earlier fits.
        strategy: The devices to train on.
        keep: The index of the checkpoint to keep. By default the best in validation.
        watchers: Callbacks that show progress and keep backups.
        measure_alignment: Whether to measure the cosines between the sources' gradients.
        rehearsal: For a learner that chooses among others.
    """

    start: Start
    compiled: dict[Any, Any]
    strategy: tf.distribute.Strategy
    keep: int | None = None
    watchers: Sequence[keras.callbacks.Callback] = ()
    measure_alignment: bool = False
    rehearsal: Rehearsal | None = None

    def training_with(self, **changes: Any) -> Self:
        """Returns the same context with these changes to its recipe."""
        start = copy.copy(self.start)
        start.recipe = dataclasses.replace(start.recipe, **changes)
        return dataclasses.replace(self, start=start)


class Learner(abc.ABC):
    """A way from sources to a fitted model. It is a frozen dataclass, with `settings`."""

    settings: Settings  # Held fixed in every trial.
    # Whether it is given a rehearsal and all examples, in place of a validation part.
    rehearses: ClassVar[bool] = False
    most_examples: int | None = None  # If it rehearses, past this many it gets a sample.

    @property
    @abc.abstractmethod
    def identity(self) -> Any:
        """All that its results depend on, beside its settings, as JSON can hold it."""

    @abc.abstractmethod
    def fit(self, sources: Sources, settings: Settings, seed: int, context: Context) -> Fitted: ...

    @property
    def key(self) -> str:
        """Equal for learners that can share what is compiled."""
        return files.fingerprint(self.identity)

    def default_settings(self, learning_rate: float) -> dict[str, Any]:
        """Returns the first trial's settings, given the rate that suits the network."""
        return dict(self.settings)

    @property
    def search_space(self) -> Mapping[str, tuple[float, float]]:
        """The multiples of a setting's default that a search tries, if not the usual ones."""
        return {}

    def trial_settings(self, defaults: Settings, trial: int, seed: int) -> Settings:
        """Trial 0 is the defaults. Later ones are random, with one rate for all methods."""

        def drawn(name: str) -> float:
            low, high = map(math.log, self.search_space.get(name, USUAL_RANGE))
            factor = math.exp(seeds.generator(seed, "trial", trial, name).uniform(low, high))
            return float(f"{defaults[name] * factor:.2g}")

        return {
            name: drawn(name) if trial and value and name not in self.settings else value
            for name, value in defaults.items()
        }

    def rung(self, defaults: Settings, trial: int, seed: int) -> Settings:
        """Returns a trial's settings, for a search that judges them on held-out sources."""
        return self.trial_settings(defaults, trial, seed)

    @property
    def least_sources(self) -> int:
        """How many sources a search must leave it to train on."""
        return 2

    def for_estimates(self) -> Self:
        """Returns the learner that stands in for this one in folds whose models are not kept."""
        return self

    def options_on(self, start: Start) -> Settings:
        """Returns what a result should say of it, beside its settings."""
        return {}

    def check(self, recipe: Recipe, regression: bool, sources: Sequence[Sequence[str]]) -> None:  # noqa: B027
        """Refuses, before any slow work, a task or any fold's sources that it does not suit."""


@dataclasses.dataclass(frozen=True)
class Wrapping(Learner):
    """Changes what another `learner` is fed. It has that one's settings and compiled steps."""

    learner: Learner

    @property
    def key(self) -> str:
        return self.learner.key

    def default_settings(self, learning_rate: float) -> dict[str, Any]:
        return self.learner.default_settings(learning_rate)
