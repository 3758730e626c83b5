"""What a learner has to say."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from mldg_tf import files
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.pipeline.sources import Sources
from mldg_tf.pipeline.starts.base import Start
from mldg_tf.pipeline.trained import Fitted

Settings = Mapping[str, Any]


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
    """

    start: Start
    compiled: dict[Any, Any]
    strategy: tf.distribute.Strategy
    keep: int | None = None
    watchers: Sequence[keras.callbacks.Callback] = ()
    measure_alignment: bool = False


class Learner(abc.ABC):
    """A way from sources to a fitted model. It is a frozen dataclass, with `settings`."""

    settings: Settings  # Held fixed in every trial.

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

    def trial_settings(self, defaults: Settings, trial: int, seed: int) -> Settings:
        return defaults

    def options_on(self, start: Start) -> Settings:
        """Returns what a result should say of it, beside its settings."""
        return {}

    def check(self, recipe: Recipe, regression: bool, sources: Sequence[Sequence[str]]) -> None:  # noqa: B027
        """Refuses, before any slow work, a task or any fold's sources that it does not suit."""
