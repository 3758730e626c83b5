"""One training run on the sources, with its checkpoint chosen on their validation part."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mldg_tf import callbacks
from mldg_tf.data.batching.examples import chunked
from mldg_tf.learners.checkpoints import KeepBest, Scores
from mldg_tf.learners.methods import Method, apply_settings
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.pipeline.sources import Sources
from mldg_tf.pipeline.task import Task


class Fitter:
    """A method compiled for one shape of network, and used for any number of runs.

    Every run, the first too, begins by resetting all state. So a run in a sweep is bit-identical
    to the same run alone.
    """

    def __init__(self, method: Method, network: keras.Model, task: Task, recipe: Recipe):
        self.model, self._recipe = method.build(network), recipe
        self.model.compile(optimizer=recipe.make_optimizer(), loss=task.loss())
        self._averaging = callbacks.WeightAveraging()

    @functools.cached_property
    def _forward(self) -> Any:
        # Traced at the first checkpoint, when a method has made its own parts.
        forward = tf.function(lambda x: self.model(x, training=False), autograph=False)
        return forward.get_concrete_function(tf.TensorSpec(self.model.network.input_shape))

    def outputs(self, x: Any) -> np.ndarray:
        """Returns the logits or scaled values that the current weights give."""
        parts = chunked(np.arange(len(x)), self.model.network.input_shape[1:])
        return np.concatenate([self._forward(tf.constant(x[part])) for part in parts])

    def fit(
        self,
        sources: Sources,
        weights: Sequence[np.ndarray],
        settings: Mapping[str, float],
        seed: int,
        keep: int | None = None,
        watchers: Sequence[keras.callbacks.Callback] = (),
    ) -> tuple[dict[str, Any], Any]:
        """Trains from `weights`, and leaves the model at the best checkpoint, or at `keep`.

        Returns:
            The run's record, and that checkpoint's outputs on the validation part.
        """
        model, recipe, train = self.model, self._recipe, sources.train
        model.restart(seed, weights)
        apply_settings(model, settings)
        batch_size = recipe.batch(sources.domains_trained_on)
        checkpoints, steps = recipe.schedule(len(train), batch_size)
        validated: dict[int, np.ndarray] = {}  # The latest outputs, by their step.

        def score() -> Scores:
            validated.clear()
            validated[model.steps_taken] = outputs = self.outputs(sources.validation.x)
            return sources.validation_scores(outputs, recipe.metric)

        best = KeepBest(score, recipe.metric, keep)
        model.fit(
            train.x,
            train.y,
            sample_weight=train.sample_weight,
            domains=train.domains,
            batch_size=batch_size,
            domains_per_batch=recipe.domains_per_batch,
            epochs=checkpoints,
            steps_per_epoch=steps,
            callbacks=[self._averaging, best, *watchers],
            verbose=0,
        )
        kept = validated.get(model.steps_taken)
        return best.record(), self.outputs(sources.validation.x) if kept is None else kept
