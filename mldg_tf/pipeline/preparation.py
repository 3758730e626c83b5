"""From raw inputs to answers: a frozen trunk, scaling fitted on the sources, and a trained top."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from mldg_tf import files, seeds
from mldg_tf.data.batching.examples import Rows, chunked
from mldg_tf.data.dataset import Dataset
from mldg_tf.data.formats.images import Images
from mldg_tf.engine.private import layers_of
from mldg_tf.networks import backbones, scaling, small, user
from mldg_tf.pipeline import frozen
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.pipeline.starts import probing
from mldg_tf.pipeline.task import Task

_MOST_VALUES_IN_MEMORY = 2**26
_MOST_VALUES_FOR_STATISTICS = 2**26


@dataclasses.dataclass(frozen=True)
class Scaler:
    """A layer fitted on the sources, and a function from any rows to the top's inputs."""

    layer: keras.Layer
    fetch: Callable[[np.ndarray], np.ndarray]
    shape: tuple[int, ...]
    fitted_on: np.ndarray

    def view(self, rows: np.ndarray) -> Any:
        """Returns the scaled rows: an array if that is small, and otherwise fetched on demand."""
        if len(rows) * np.prod(self.shape) > _MOST_VALUES_IN_MEMORY:
            return Rows(self.fetch, rows)
        return np.concatenate([self.fetch(part) for part in chunked(rows, self.shape)])


class Pipeline:
    """The parts of the model for one data set and recipe. Frozen work is done once, when needed."""

    def __init__(self, dataset: Dataset, recipe: Recipe):
        self._dataset, self._recipe = dataset, recipe
        from_file = recipe.network is not None and not callable(recipe.network)
        self._saved = user.load(recipe.network) if from_file else None
        self._trunk, self._tuned = self._backbone()

    def _backbone(self) -> tuple[Any, Any]:
        recipe = self._recipe
        if not recipe.pretrained:
            return None, None
        return backbones.parts(str(recipe.backbone), self.raw_shape[0], recipe.tune)

    @property
    def tunes_on_tokens(self) -> bool:
        return self._trunk is not None and self._tuned is not None

    @property
    def raw_shape(self) -> tuple[int, ...]:
        size, inputs = self._recipe.image_size, self._dataset.inputs
        return (size or 0, size or 0, 3) if isinstance(inputs, Images) else inputs.shape[1:]

    @functools.cached_property
    def fingerprint(self) -> str:
        """Names the initial weights and the architecture, which a recipe only points to."""
        if self._saved is not None:
            return files.fingerprint(Path(self._recipe.network).expanduser().read_bytes())
        if self._recipe.network is not None:
            network = self._probe_network
            return files.fingerprint(frozen.weights_digest(network), user.architecture(network))
        parts = (self._trunk, self._tuned)
        return "".join(frozen.fingerprint(part) for part in parts if part is not None)

    @functools.cached_property
    def _probe_network(self) -> keras.Model:
        """The user's network as built for this data, to see what kind it is."""
        dataset, shape = self._dataset, self.raw_shape
        if isinstance(dataset.inputs, pd.DataFrame):
            encoder = scaling.TableEncoder.fitted(dataset.inputs, np.arange(len(dataset)))
            shape = encoder.encode_frame(dataset.inputs[:1]).shape[1:]
        with seeds.initializers(0):
            outputs = Task.fitted(dataset.labels, standardize=False).outputs
            return user.checked_builder(self._recipe.network, shape, outputs)

    @functools.cached_property
    def _stored(self) -> Any:
        """A table or an array: the inputs after all work that no fold, seed or method changes."""
        if not isinstance(self._dataset.inputs, Images):
            return self._dataset.inputs
        if self._trunk is None:
            return frozen.pixels(self._dataset, self.raw_shape[0])
        return frozen.of_images(self._trunk, self._dataset)

    @functools.cached_property
    def _untuned_features(self) -> np.ndarray:
        """What the part that is to be tuned gives before tuning."""
        _, tuned = self._tuned.layers
        if self.tunes_on_tokens:
            key = files.fingerprint(self._dataset.digests.tobytes(), self.fingerprint)
            return frozen.of_tokens(tuned, self._stored, key)
        return frozen.of_images(tuned, self._dataset)

    @property
    def _takes_raw_values(self) -> bool:
        recipe = self._recipe
        if recipe.network is None:
            return recipe.tune != "none"
        return recipe.keep_weights or user.scales_its_input(self._users_network)

    @property
    def looks_inputs_up(self) -> bool:
        return bool(self._users_network and layers_of(self._users_network, keras.layers.Embedding))

    @property
    def _users_network(self) -> Any:
        return self._saved or (self._recipe.network and self._probe_network)

    def task(self, labels: np.ndarray) -> Task:
        """Fits the class index or the target's scale, as the network's outputs need it."""
        own = self._users_network
        bounded = own and user.last_activation(own) is not keras.activations.linear
        kept = self._recipe.keep_weights
        return Task.fitted(labels, standardize=not (kept or bounded), natural_order=not kept)

    def scaler(self, train_rows: np.ndarray) -> Scaler:
        """Fits scaling and vocabularies on these rows alone."""
        stored, raw = self._stored, self._takes_raw_values
        if isinstance(stored, pd.DataFrame):
            encoder = scaling.TableEncoder.fitted(stored, train_rows, standardize=not raw)
            shape = encoder.encode_frame(stored.take(train_rows[:1])).shape[1:]
            return Scaler(
                encoder, lambda rows: encoder.encode_frame(stored.take(rows)), shape, train_rows
            )
        shape = stored.shape[1:]
        if raw:
            layer = keras.layers.Identity()
            return Scaler(layer, lambda rows: stored[rows].astype(np.float32), shape, train_rows)
        stride = -(-len(train_rows) * int(np.prod(shape)) // _MOST_VALUES_FOR_STATISTICS)
        layer = scaling.standardizer(stored[part] for part in chunked(train_rows[::stride], shape))
        return Scaler(
            layer, lambda rows: layer(stored[rows].astype(np.float32)).numpy(), shape, train_rows
        )

    def top(self, scaler: Scaler, task: Task, seed: int) -> keras.Model:
        """Builds the network to train, with initial weights that the seed fixes."""
        recipe, shape = self._recipe, scaler.shape
        with seeds.initializers(seed):
            if recipe.network is not None:
                own = self._own(shape, task)
                classes = task.outputs if task.classes else None
                network = user.adapted(own, shape, classes, recipe.keep_weights)
                if not self._takes_raw_values:
                    user.neutralise_normalization(network)
                return network
            if recipe.tune == "none":
                return small.BUILDERS.get(str(recipe.backbone), small.mlp)(shape, task.outputs)
            head = keras.layers.Dense(task.outputs, name="output")
            network = keras.Sequential([keras.Input(shape), self._backbone()[1], head])
        rows = scaler.fitted_on
        head.set_weights(
            probing.linear_head(self._untuned_features[rows], self._dataset.labels[rows], task)
        )
        return network

    def _own(self, shape: tuple[int, ...], task: Task) -> keras.Model:
        if self._saved is None:
            return user.built_by(self._recipe.network, shape, task.outputs)
        if self._recipe.keep_weights:
            return user.load(self._recipe.network)
        return user.reinitialised(self._saved)

    def whole(self, scaler: Scaler, tops: Sequence[keras.Model], task: Task) -> keras.Model:
        """Joins the parts into one model from raw inputs to answers. The tops are averaged."""
        if isinstance(scaler.layer, scaling.TableEncoder):
            inputs: Any = scaler.layer.inputs()
        else:
            inputs = keras.Input(self.raw_shape, name="inputs")
        features = inputs if self._trunk is None else self._trunk(inputs)
        scaled, outputs = scaler.layer(features), []
        for member, top in enumerate(tops, start=1):
            # Layers need distinct names, and a column's input cannot have a hyphen.
            top.name = "trained-network" + f"-{member}" * (member > 1)
            outputs.append(top(scaled))
        mean = keras.layers.Average(name="mean-of-all")(outputs) if outputs[1:] else outputs[0]
        return keras.Model(inputs, task.answer(mean), name="model")
