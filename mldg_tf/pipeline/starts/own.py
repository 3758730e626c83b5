"""The user's own network, from a .keras file or a function."""

import functools
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from mldg_tf import files, seeds
from mldg_tf.data.dataset import Dataset
from mldg_tf.engine.private import layers_of
from mldg_tf.errors import UserError
from mldg_tf.networks import identity, user
from mldg_tf.pipeline.recipe import MOST_MEMBERS, Recipe
from mldg_tf.pipeline.sources import Sources
from mldg_tf.pipeline.starts.base import Defaults, Start, sized
from mldg_tf.pipeline.task import Task


class Own(Start):
    def __init__(self, recipe: Recipe, dataset: Dataset):
        kept = recipe.keep_weights
        self._saved = None if callable(recipe.network) else user.load(recipe.network)
        shape: Any = getattr(self._saved, "input_shape", ())
        super().__init__(sized(recipe, dataset, shape[1] if len(shape) == 4 else None))
        if (example := self._saved) is None:
            example, answers = self._example(dataset)
            parts = [
                identity.weights_digest(example),
                identity.architecture(example),
                answers.tobytes(),
            ]
            self.origin = "those that the network function gives"
        else:
            parts = [Path(recipe.network).expanduser().read_bytes()]
        if kept:
            self.origin = "the network file's own, which may have seen the held-out domains"
        if dataset.options.make_domains == "augment" and layers_of(example, keras.layers.Embedding):
            raise UserError("make_domains=augment would change the ids that an Embedding looks up.")
        self.fingerprint = files.fingerprint(*parts)
        self.defaults = Defaults(1e-4 if kept else 1e-3)
        self.takes_raw_values = kept or user.scales_its_input(example)
        self._range = user.output_range(example)
        self._last_activation = user.last_activation(example)
        # Only building tells which weights a seed gives, so each seed is built once.
        self._weights = functools.lru_cache(MOST_MEMBERS)(lambda *a: self._built(*a).get_weights())

    @classmethod
    def chosen(cls, recipe: Recipe, dataset: Dataset) -> Self | None:
        return None if recipe.network is None else cls(recipe, dataset)

    def task(self, labels: np.ndarray) -> Task:
        kept, (low, high) = self.recipe.keep_weights, self._range
        if kept or labels.dtype == object or (low, high) == (-np.inf, np.inf):
            return Task.fitted(labels, standardize=not kept, natural_order=not kept)
        # Centring would move the labels out of a bounded output's reach, so they are only scaled.
        if labels.min() < 0 <= low:
            raise UserError(
                f"The network's last activation gives nothing below {low:g}, but the labels go "
                f"down to {labels.min():g}. End it in a linear layer."
            )
        usual = 1.0 if high < np.inf else labels.std() or 1.0
        return Task(None, scale=float(max(usual, labels.max() / high, low and labels.min() / low)))

    def network(self, shape: tuple[int, ...], task: Task) -> keras.Model:
        return self._built(shape, len(task.classes or ()), 0)

    def weights(self, network: keras.Model, sources: Sources, seed: int) -> list[np.ndarray]:
        if self._saved is not None and self.recipe.keep_weights:
            return self._saved.get_weights()
        weights = list(self._weights(sources.shape, len(sources.task.classes or ()), seed))
        bounded = self._range != (-np.inf, np.inf) and not (
            sources.task.classes or self.recipe.keep_weights
        )
        if bounded and network.weights[-1].name == "bias":
            # It starts at the mean label. From 0, a ReLU can die before it gets there.
            weights[-1] = weights[-1] + user.bias_for(self._last_activation, sources.train.y.mean())
        return weights

    def _built(self, shape: tuple[int, ...], classes: int, seed: int) -> keras.Model:
        recipe = self.recipe
        with seeds.initializers(seed):
            if self._saved is None:
                own = user.built_by(recipe.network, shape, classes or 1)
            elif recipe.keep_weights:
                own = user.load(recipe.network)
            else:
                own = user.reinitialised(self._saved)
            network = user.adapted(own, shape, classes or None, recipe.keep_weights)
        if not self.takes_raw_values:
            user.neutralise_normalization(network)
        return network

    def _example(self, dataset: Dataset) -> tuple[keras.Model, np.ndarray]:
        """Builds the function's network for this data, to see what kind it is and what it does."""
        shape = dataset.kind.encoded_shape(self.recipe.image_size)
        with seeds.initializers(0):
            outputs = Task.fitted(dataset.labels, standardize=False).outputs
            network = user.checked_builder(self.recipe.network, shape, outputs)
            return network, user.probe(network, shape)
