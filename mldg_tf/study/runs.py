"""Running one job of a study: prepare the sources, fit, and only then score the targets."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mldg_tf import files, seeds
from mldg_tf.data.batching import splits
from mldg_tf.data.batching.examples import Rows
from mldg_tf.data.dataset import Dataset
from mldg_tf.engine import replicas
from mldg_tf.errors import UserError
from mldg_tf.learners import alignment
from mldg_tf.learners.fitter import Fitter
from mldg_tf.learners.methods import Method
from mldg_tf.networks import user
from mldg_tf.pipeline import sources as source_data
from mldg_tf.pipeline.preparation import Pipeline, Scaler
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.pipeline.sources import Sources
from mldg_tf.pipeline.starts import token_tuning
from mldg_tf.study import scoring

_MOST_FITTERS = 24  # For each member of an ensemble.
_ORACLE_FRACTION = 0.2

Watchers = Callable[[int], Sequence[keras.callbacks.Callback]]


@dataclasses.dataclass(frozen=True)
class Job:
    """One training run.

    Attributes:
        method: What trains.
        settings: The learning rate and the method's own settings.
        seed: Fixes the split, the initial weights and the batches, alike for every method.
        held_out: The domains to score, which training never sees.
        keep: The index of the checkpoint to keep. By default the best in validation.
        withheld: A source to validate on in place of training on it. Nothing is then scored.
        oracle: Whether to score a fifth of each held-out domain apart, for selecting on it.
        measure_alignment: Whether to record the cosines between the sources' gradients.
    """

    method: Method
    settings: Mapping[str, float]
    seed: int
    held_out: tuple[str, ...]
    keep: int | None = None
    withheld: str | None = None
    oracle: bool = False
    measure_alignment: bool = False

    def describe(self) -> dict[str, Any]:
        return {**vars(self), "method": self.method.describe()}


class Runner:
    """Runs jobs on one data set with one recipe, reusing compiled steps between them.

    Runners with the same recipe can share their `fitters`, and so their compiled steps.
    """

    def __init__(
        self,
        dataset: Dataset,
        recipe: Recipe,
        fitters: dict[str, Fitter] | None = None,
        strategy: tf.distribute.Strategy | None = None,
    ):
        self.dataset, self.recipe, self.metric = dataset, recipe, recipe.metric
        self.pipeline = Pipeline(dataset, recipe)
        self._fitters = {} if fitters is None else fitters
        self._strategy = strategy or tf.distribute.get_strategy()
        self._sources = functools.lru_cache(maxsize=2)(self._prepare)
        self.is_light = recipe.network is None and recipe.tune == "none"

    @functools.cached_property
    def fingerprint(self) -> str:
        recipe = {**self.recipe.as_dict(), "network": None}
        columns = [str(name) for name in getattr(self.dataset.inputs, "columns", ())]
        shape = self.pipeline.raw_shape
        return files.fingerprint(
            self.dataset.fingerprint, columns, shape, recipe, self.pipeline.fingerprint
        )

    def identity(self, job: Job) -> list[Any]:
        """Everything that a job's outcome depends on."""
        return [self.fingerprint, job.describe()]

    def default_settings(self, method: Method) -> dict[str, float]:
        """Returns the learning rate and the method's own settings."""
        return self.suited(method).default_settings(self.recipe.learning_rate)

    def suited(self, method: Method) -> Method:
        """Returns the method with the defaults that it has on this network."""
        return token_tuning.suited(method) if self.pipeline.tunes_on_tokens else method

    def source_names(self, held_out: Sequence[str]) -> list[str]:
        return [name for name in self.dataset.rows if name not in held_out]

    def check(self, methods: Collection[Method], folds: Sequence[Sequence[str]]) -> None:
        """Refuses, before any slow work, folds that could not be trained or scored."""
        if self.dataset.options.make_domains == "augment" and self.pipeline.looks_inputs_up:
            raise UserError("make_domains=augment would change the ids that an Embedding looks up.")
        for model in (method.model for method in methods):
            if model.needs_classes and self.dataset.is_regression:
                raise UserError(f"{model.__name__} needs classes, so it does not suit regression.")
            if model.needs_flat_inputs and self.recipe.tune != "none":
                raise UserError(f"{model.__name__} takes a vector as input, so it needs tune=none.")
            for held_out in () if self.dataset.options.make_domains else folds:
                model.check_domains(self.source_names(held_out))
        for held_out in filter(None, folds):
            scoring.check_scorable(self.dataset, held_out, self.source_names(held_out), self.metric)

    def run(self, job: Job, watchers: Watchers = lambda member: ()) -> dict[str, Any]:
        """Trains, calibrates and scores. Until the next run, `trained` gives the model.

        `watchers` gives further callbacks for each member of the ensemble.
        """
        sources, scaler = self._sources(job.held_out, job.seed, job.withheld)
        fitters, fitted = [], []
        for member in range(self.recipe.ensemble):
            seed = seeds.derive(job.seed, "member", member) if member else job.seed
            with replicas.scope(self._strategy):
                top = self.pipeline.top(scaler, sources.task, seed)
                fitters.append(self._fitter(job.method, top, sources, member))
            start, hooks = top.get_weights(), list(watchers(member))
            if self.pipeline.tunes_on_tokens:
                hooks.append(token_tuning.WarmUp(job.settings["learning_rate"]))
            fitted.append(fitters[-1].fit(sources, start, job.settings, seed, job.keep, hooks))
        records, outputs = zip(*fitted, strict=True)
        together = np.mean(outputs, axis=0)
        scores = sources.validation_scores(together, self.metric)
        task = sources.calibrated(together)
        record = {
            "step": records[0]["step"],
            "curve": _mean_curve([member["curve"] for member in records]),
            "sources": scores,
            "validation": float(np.mean([entry["score"] for entry in scores.values()])),
            "temperature": task.temperature,
        }
        # Side by side, no other run gets a turn from here until the caller trains again.
        self._last = (scaler, fitters, task)
        if job.measure_alignment:
            record["alignment"] = alignment.between_domains(fitters[0].model, sources)
        if job.held_out and not job.withheld:
            record |= self._score(job, sources.names)
        return record

    def trained(self) -> tuple[keras.Model, dict[str, Any]]:
        """Returns the last run's model, from raw inputs to answers, and what its export needs."""
        scaler, fitters, task = self._last
        description = {"classes": task.classes, "input_shape": self.pipeline.raw_shape}
        if hasattr(scaler.layer, "columns"):
            description["columns"] = scaler.layer.columns()
        tops = [fitter.model.predictor() for fitter in fitters]
        if self._strategy.num_replicas_in_sync > 1:  # An export needs ordinary variables.
            mirrored, tops = tops, list(map(user.cloned, tops))
            for top, original in zip(tops, mirrored, strict=True):
                top.set_weights(original.get_weights())
        return self.pipeline.whole(scaler, tops, task), description

    def _prepare(
        self, held_out: tuple[str, ...], seed: int, withheld: str | None
    ) -> tuple[Sources, Scaler]:
        names = self.source_names(held_out)
        return source_data.prepare(self.dataset, self.pipeline, self.recipe, names, seed, withheld)

    def _fitter(self, method: Method, top: keras.Model, sources: Sources, member: int) -> Fitter:
        method = self.suited(method)
        shapes = [top.input_shape, top.output_shape, sources.domains_trained_on]
        key = files.fingerprint(method.key, shapes, member)
        if key not in self._fitters:
            if len(self._fitters) >= _MOST_FITTERS * self.recipe.ensemble:
                del self._fitters[next(iter(self._fitters))]
            self._fitters[key] = Fitter(method, top, sources.task, self.recipe)
        return self._fitters[key]

    def _score(self, job: Job, sources: Sequence[str]) -> dict[str, Any]:
        scaler, fitters, task = self._last

        def answer(rows: np.ndarray) -> np.ndarray:
            outputs = [fitter.outputs(Rows(scaler.fetch, rows)) for fitter in fitters]
            return np.asarray(task.answer(np.mean(outputs, axis=0)))

        def score(rows: np.ndarray) -> tuple[dict[str, Any], list[Any]]:
            return scoring.score_domains(self.dataset, rows, sources, answer, task, self.metric)

        rows, record = self.dataset.rows_of(job.held_out), {}
        if job.oracle:
            new = scoring.new_rows(self.dataset, rows, sources)
            domains, labels = self.dataset.domains[new], self.dataset.labels[new]
            peeked = new[splits.validation_mask(domains, _ORACLE_FRACTION, job.seed, labels)]
            record["oracle"] = np.mean([t["score"] for t in score(peeked)[0].values()])
            rows = np.setdiff1d(rows, peeked)
        targets, confusion = score(rows)
        return {**record, "targets": targets, "confusion": confusion}


def _mean_curve(curves: Sequence[list[dict[str, float]]]) -> list[dict[str, float]]:
    return [
        {key: float(np.mean([p[key] for p in points])) for key in points[0]}
        | {"step": points[0]["step"]}
        for points in zip(*curves, strict=True)
    ]
