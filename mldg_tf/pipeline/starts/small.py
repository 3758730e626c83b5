"""A small network that trains from scratch."""

from typing import Self

import keras
import numpy as np

from mldg_tf import seeds
from mldg_tf.data.dataset import Dataset
from mldg_tf.networks import small
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.pipeline.sources import Sources
from mldg_tf.pipeline.starts.base import Defaults, Start, sized
from mldg_tf.pipeline.task import Task


class Small(Start):
    defaults, is_light = Defaults(5e-3), True

    @classmethod
    def chosen(cls, recipe: Recipe, dataset: Dataset) -> Self | None:
        return cls(sized(recipe, dataset)) if recipe.backbone in small.BUILDERS else None

    def network(self, shape: tuple[int, ...], task: Task) -> keras.Model:
        build = small.BUILDERS.get(str(self.recipe.backbone), small.mlp)
        return build(shape, task.outputs)

    def weights(self, network: keras.Model, sources: Sources, seed: int) -> list[np.ndarray]:
        with seeds.initializers(seed):
            return small.initial_weights(network)
