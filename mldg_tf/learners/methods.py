"""A Keras model class as a learner, and the settings that a search tries for it."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import keras

from mldg_tf.engine import replicas
from mldg_tf.errors import UserError, check_at_least, check_choice
from mldg_tf.learners import ladder
from mldg_tf.learners.base import USUAL_RANGE, Context, Learner, Settings
from mldg_tf.learners.fitter import Fitter
from mldg_tf.meta.objectives import get_objective
from mldg_tf.models.auxiliary import WithParts
from mldg_tf.models.erm import ERM
from mldg_tf.models.meta_learner import MetaLearner
from mldg_tf.models.mldg import MLDG, is_strong
from mldg_tf.models.stepped import SteppedModel
from mldg_tf.networks import identity
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.pipeline.sources import Sources
from mldg_tf.pipeline.starts.base import Start
from mldg_tf.pipeline.trained import Fitted

COMMON_SETTINGS = ("learning_rate", "alpha", "beta")  # Each has a flag of its own.
MLDG_OPTIONS = ("num_meta_test", "second_order", "inner_steps", "adapt", "micro_batch_size")
_MOST_FITTERS = 8


@dataclasses.dataclass(frozen=True)
class Method(Learner):
    """A way to train a network, for the `methods` of `compare`.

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

    @functools.cached_property
    def identity(self) -> list[Any]:
        variant = self.options.get("variant") if issubclass(self.model, MetaLearner) else None
        return [
            identity.described(part)
            for part in (self.model, self.options, variant and get_objective(variant))
        ]

    def default_settings(self, learning_rate: float) -> dict[str, Any]:
        """Returns the first trial's learning rate and settings. The model measures any None."""
        settings = {"learning_rate": learning_rate, **self.model.default_settings(**self.options)}
        for name, value in {**self.defaults, **self.settings}.items():
            check_choice(f"A setting of {self.model.__name__}", name, [*settings, *self._further])
            if name == ladder.SHARE and (value or 0) >= 1:
                raise UserError(f"`{name}` must be less than 1. Received: {value}")
            if value is not None:
                check_at_least(0, **{name: value})
                settings[name] = float(value)
        # A scale multiplies only what is measured.
        idle = {f"{name}_scale" for name, value in settings.items() if value is not None}
        return {name: value for name, value in settings.items() if name not in idle}

    @property
    def _further(self) -> ladder.Rung:
        """The settings that are not the model's own, at the values that change nothing."""
        splits = issubclass(self.model, MLDG) and "num_meta_test" not in self.options
        return {**ladder.TRAINING, **({ladder.SHARE: 0.0} if splits else {})}

    def rung(self, defaults: Settings, trial: int, seed: int) -> Settings:
        """Climbs the ladder, and past its end climbs it again from random settings.

        A method without a ladder gets random settings, and the ladder's lengths.
        """
        rungs = ladder.PLAIN if issubclass(self.model, ERM) else None
        if issubclass(self.model, MLDG) and not {"alpha", "beta"} & self.defaults.keys():
            rungs = ladder.BY_VARIANT.get(self.options.get("variant", "vanilla"))
        rung = (rungs or ladder.PLAIN)[trial % ladder.RUNGS]
        drawn = self.trial_settings(defaults, 0 if rungs and trial < len(rungs) else trial, seed)
        settings = {**drawn, **{n: v for n, v in self._further.items() if n not in drawn}}
        for name in rung.keys() & settings.keys() - self.settings.keys():
            if rungs or name == "least_steps":
                settings[name] = rung[name] * (settings[name] if name.endswith("_scale") else 1)
        return settings

    @property
    def least_sources(self) -> int:
        return 1 + self.options.get("num_meta_test", 1)

    @property
    def search_space(self) -> Mapping[str, tuple[float, float]]:
        return {"learning_rate": USUAL_RANGE, **self.model.search_space}

    def options_on(self, start: Start) -> Settings:
        adapt = start.defaults.adapt if self.model is MLDG else None
        return {"adapt": adapt, **self.options} if adapt else self.options

    def check(self, recipe: Recipe, regression: bool, sources: Sequence[Sequence[str]]) -> None:
        name = self.model.__name__
        if self.model.needs_classes and regression:
            raise UserError(f"{name} needs classes, so it does not suit regression.")
        if self.model.needs_flat_inputs and recipe.tune != "none":
            raise UserError(f"{name} takes a vector as input, so it needs tune=none.")
        for names in sources:
            self.model.check_domains(names)

    def fit(self, sources: Sources, settings: Settings, seed: int, context: Context) -> Fitted:
        fitters, parts = context.compiled, issubclass(self.model, WithParts)
        strong, share = is_strong(settings), settings.get(ladder.SHARE, 0)
        sizes = sources.shape, sources.task.outputs, parts and sources.domains_trained_on
        key = (*sizes, strong, share)
        if key not in fitters:
            if len(fitters) >= _MOST_FITTERS:
                del fitters[next(iter(fitters))]
            build = dataclasses.replace(self, options=self.options_on(context.start)).build
            with replicas.scope(context.strategy):
                fitters[key] = Fitter(build, context.start, sources, clips=strong)
        return fitters[key].fit(sources, settings, seed, context)
