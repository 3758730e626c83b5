"""A pretrained backbone: frozen under a small head, or fine-tuned from pixels or from tokens."""

import dataclasses
import functools
from typing import Any

import keras
import numpy as np

from mldg_tf import files
from mldg_tf.data.dataset import Dataset
from mldg_tf.data.kinds import Array, Kind
from mldg_tf.engine import bfloat16
from mldg_tf.networks import backbones
from mldg_tf.networks.pixels import Framing
from mldg_tf.pipeline import frozen
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.pipeline.sources import Sources
from mldg_tf.pipeline.starts import probing
from mldg_tf.pipeline.starts.base import Defaults, Start, sized
from mldg_tf.pipeline.starts.small import Small
from mldg_tf.pipeline.task import Task

# A pretrained stage starts out trained, and validating it costs as much as dozens of steps.
_LAST_STAGE = Defaults(5e-5, per_domain=16, passes=1.5, least_steps=200, checkpoints=2)


class Pretrained(Start):
    def __init__(self, recipe: Recipe, trunk: Any, tuned: Any):
        super().__init__(recipe)
        self.trunk, self.tuned, self.origin = trunk, tuned, f"pretrained {recipe.backbone}"
        self.fingerprint = "".join(frozen.fingerprint(p) for p in (trunk, tuned) if p is not None)

    @classmethod
    def chosen(cls, recipe: Recipe, dataset: Dataset) -> Any:
        if not recipe.pretrained:
            return None
        trunk, tuned = _parts(recipe := sized(recipe, dataset, backbones.IMAGE_SIZE))
        precision = recipe.precision or bfloat16.best_precision(trunk if tuned is None else tuned)
        recipe = dataclasses.replace(recipe, precision=precision)
        kind = FrozenTrunk if tuned is None else Tuned if trunk is None else TunedOnTokens
        return kind(recipe, trunk, tuned)

    @functools.cached_property
    def framing(self) -> Framing:
        return backbones.framing(str(self.recipe.backbone), self.recipe.image_size or 0)

    def _outputs(self, part: keras.Model, dataset: Dataset) -> np.ndarray:
        return frozen.of_images(part, dataset, self.framing, str(self.recipe.precision))

    def stored(self, dataset: Dataset) -> Kind:
        if self.trunk is None:
            return super().stored(dataset)
        return Array(self._outputs(self.trunk, dataset), tame=True)


class FrozenTrunk(Pretrained, Small):
    defaults = Defaults(1e-3)


class Tuned(Pretrained):
    takes_raw_values = True

    @functools.cached_property
    def defaults(self) -> Defaults:  # type: ignore[override]
        return _LAST_STAGE if self.recipe.tune == "last" else Defaults(5e-5, per_domain=16)

    def network(self, shape: tuple[int, ...], task: Task) -> keras.Model:
        head = keras.layers.Dense(task.outputs, name="output")
        return keras.Sequential([keras.Input(shape), _parts(self.recipe)[1], head])

    def weights(self, network: keras.Model, sources: Sources, seed: int) -> list[np.ndarray]:
        features = sources.features
        assert features is not None
        head = probing.linear_head(features.x[:], features.y, sources.task)
        return [*self.tuned.get_weights(), *head]

    def features(self, dataset: Dataset, stored: Kind) -> np.ndarray:
        return self._outputs(self.tuned.layers[-1], dataset)


class TunedOnTokens(Tuned):
    # An inner step through the blocks would triple the cost of a step.
    defaults = dataclasses.replace(_LAST_STAGE, learning_rate=2e-5, warm_up=0.2, adapt="output")

    def features(self, dataset: Dataset, stored: Kind) -> np.ndarray:
        key = files.fingerprint(
            dataset.digests.tobytes(), self.fingerprint, self.framing.key, self.recipe.precision
        )
        return frozen.of_tokens(self.tuned.layers[-1], stored.values, key)


def _parts(recipe: Recipe) -> tuple[keras.Model | None, keras.Model | None]:
    return backbones.parts(str(recipe.backbone), recipe.image_size or 0, recipe.tune)
