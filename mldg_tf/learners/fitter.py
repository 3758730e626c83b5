"""One training run of a network, with its checkpoint chosen on the sources' validation part."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mldg_tf import callbacks
from mldg_tf.data.batching.examples import chunked
from mldg_tf.learners import alignment, ladder
from mldg_tf.learners.base import Context, Settings
from mldg_tf.learners.checkpoints import KeepBest, Scores
from mldg_tf.learners.warm_up import WarmUp
from mldg_tf.learners.weight_decay import WeightDecay
from mldg_tf.pipeline.sources import Sources
from mldg_tf.pipeline.starts.base import Start
from mldg_tf.pipeline.trained import Fitted

# A strong inner step gives rare gradients of hundreds, which switch ReLUs off for good.
LONGEST_GRADIENT = 5.0


class Fitter:
    """A method compiled for one shape of network, and used for any number of runs.

    Every run, the first too, begins by resetting all state. So a run in a sweep is bit-identical
    to the same run alone.
    """

    def __init__(self, build: Callable[..., Any], start: Start, sources: Sources, clips: bool):
        self._new = functools.partial(start.network, sources.shape, sources.task)
        self._build, self.model = build, build(self._new())
        optimizer = start.recipe.make_optimizer(LONGEST_GRADIENT if clips else None)
        self.model.compile(optimizer=optimizer, loss=sources.task.loss())
        self._averaging, self._decay = callbacks.WeightAveraging(), WeightDecay()
        self._loaded: list[np.ndarray] | None = None

    @functools.cached_property
    def _forward(self) -> Any:
        # Traced at the first checkpoint, when a method has made its own parts.
        forward = tf.function(lambda x: self.model(x, training=False), autograph=False)
        return forward.get_concrete_function(tf.TensorSpec(self.model.network.input_shape))

    def outputs(self, x: Any, weights: list[np.ndarray] | None = None) -> np.ndarray:
        """Returns the logits or scaled values that these weights give, or else the current."""
        if weights is not None and weights is not self._loaded:
            self.model.set_weights(weights)
            self._loaded = weights
        parts = chunked(np.arange(len(x)), self.model.network.input_shape[1:])
        return np.concatenate([self._forward(tf.constant(x[part])) for part in parts])

    def predictor(self, weights: list[np.ndarray]) -> keras.Model:
        """Returns a model of its own, on one device, with these weights."""
        sizes = getattr(self.model, "sizes", None)
        model = self._build(self._new(), **({"sizes": dict(sizes)} if sizes else {}))
        model.set_weights(weights)
        return model.predictor()

    def fit(self, sources: Sources, settings: Settings, seed: int, context: Context) -> Fitted:
        model, start, train = self.model, context.start, sources.train
        self._loaded = None
        model.restart(seed, start.weights(model.network, sources, seed))
        own = dict(settings)
        decay, least_steps, share = (own.pop(n, 0) for n in (*ladder.TRAINING, ladder.SHARE))
        model.use_settings(own)
        self._decay.strength.assign(decay)
        if share:
            model.num_meta_test = start.num_meta_test(sources.domains_trained_on, share)
        batch_size = start.batch_size(sources.domains_trained_on)
        checkpoints, steps = start.schedule(len(train), batch_size, least_steps)
        recipe, warm_up = start.recipe, start.defaults.warm_up
        hooks = [*context.watchers, *[WarmUp(settings["learning_rate"], warm_up)] * bool(warm_up)]
        validated: dict[int, np.ndarray] = {}  # The latest outputs, by their step.

        def score() -> Scores:
            assert sources.validation is not None
            validated.clear()
            validated[model.steps_taken] = outputs = self.outputs(sources.validation.x)
            return sources.validation_scores(outputs, recipe.metric)

        best = KeepBest(score, recipe.metric, context.keep)
        if sources.validation is None:
            checkpoints, steps = 1, checkpoints * steps
        model.fit(
            train.x,
            train.y,
            sample_weight=train.sample_weight,
            domains=train.domains,
            batch_size=batch_size,
            domains_per_batch=recipe.domains_per_batch,
            epochs=checkpoints,
            steps_per_epoch=steps,
            callbacks=[
                *[self._decay] * bool(decay),
                self._averaging,
                *[best] * (sources.validation is not None),
                *hooks,
            ],
            verbose=0,
        )
        self._loaded = best.weights or model.get_weights()
        fitted = FittedNetwork(self, self._loaded)
        if sources.validation is not None:
            kept = validated.get(model.steps_taken)
            fitted.validated = self.outputs(sources.validation.x) if kept is None else kept
            fitted.step, fitted.curve, fitted.by_source = best.step, best.curve, best.by_source
        if context.measure_alignment:
            fitted.alignment = alignment.between_domains(model, sources)
        return fitted


class FittedNetwork(Fitted):
    """The weights of a checkpoint. It borrows the fitter's compiled function."""

    def __init__(self, fitter: Fitter, weights: list[np.ndarray]):
        self._fitter, self._weights = fitter, weights

    def outputs(self, x: Any) -> np.ndarray:
        return self._fitter.outputs(x, self._weights)

    def layer(self) -> keras.Layer:
        return self._fitter.predictor(self._weights)
