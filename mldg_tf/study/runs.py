"""Running one job of a study: prepare the sources, fit, and only then score the targets."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from mldg_tf import files, seeds
from mldg_tf.adaptation import rehearsing
from mldg_tf.data.batching.examples import chunked, equal_weights, rows_by_name
from mldg_tf.data.checks import duplicates
from mldg_tf.data.dataset import Dataset
from mldg_tf.data.kinds.base import Encoder
from mldg_tf.learners.base import Context, HeldOut, Learner
from mldg_tf.learners.checkpoints import Scores
from mldg_tf.pipeline import starts
from mldg_tf.pipeline.preparation import Preparation
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.pipeline.sources import Sources
from mldg_tf.pipeline.trained import Trained
from mldg_tf.study import folds, scoring
from mldg_tf.study.records import Job, Outcome, Record, Runs
from mldg_tf.study.rehearsal import Memory, Rehearsal

_MOST_ADAPTED = 1_000  # Rows of a held-out site, in the estimate.
Watchers = Callable[[int], Sequence[keras.callbacks.Callback]]


class Runner(Runs):
    """Runs jobs on one data set with one recipe, reusing compiled steps between them.

    Runners with the same recipe can share what they have `compiled`.
    """

    def __init__(self, dataset: Dataset, recipe: Recipe, strategy: Any = None):
        self.dataset, self.start = dataset, starts.chosen(recipe.for_dataset(dataset), dataset)
        self.recipe, self.is_light = self.start.recipe, self.start.is_light
        self.metric, self.shape = self.recipe.metric, dataset.kind.shape(self.recipe.image_size)
        self.compiled: dict[Any, dict[Any, Any]] = collections.defaultdict(dict)
        self.preparation = Preparation(dataset, self.start)
        self.memory = Memory()
        self._strategy = strategy or tf.distribute.get_strategy()
        self._sources = functools.lru_cache(maxsize=3)(self.preparation.sources)
        self._can_withhold = functools.cache(self._check_withholding)

    @functools.cached_property
    def fingerprint(self) -> str:
        recipe = {**self.recipe.as_dict(), "network": None}
        columns = repr(getattr(self.dataset.kind, "types", None))
        return files.fingerprint(
            self.dataset.fingerprint, columns, self.shape, recipe, self.start.fingerprint
        )

    def describe(self) -> dict[str, Any]:
        """Returns the part of a result's `config` that says what was trained on, and from what."""
        dataset = self.dataset
        split = "seeded, by group" if dataset.groups is not None else "seeded, stratified"
        return {
            "dataset": dataset.name,
            **dataset.options.given(),
            "task": "regression" if dataset.is_regression else "classification",
            **self.recipe.as_dict(),
            "initial_weights": self.start.origin,
            "split": split if dataset.validation is None else "the authors' lists",
        }

    def identity(self, job: Job) -> list[Any]:
        """Everything that a job's outcome depends on."""
        return [self.fingerprint, job.describe()]

    def default_settings(self, method: Learner) -> dict[str, float]:
        return method.default_settings(self.start.defaults.learning_rate)

    def source_names(self, held_out: Sequence[str]) -> list[str]:
        left_out = set(held_out)
        if self.recipe.forward and held_out:
            periods = folds.in_time(list(self.dataset.rows), self.dataset.options)
            left_out = set(periods[min(map(periods.index, held_out)) :])
        return [name for name in self.dataset.rows if name not in left_out]

    def search_groups(self, method: Learner, held_out: Sequence[str]) -> list[tuple[str, ...]]:
        sources = self.source_names(held_out)
        least = max(method.least_sources, self.recipe.domains_per_batch or 0)
        if method.rehearses or not self.default_settings(method) or len(sources) <= least:
            return []
        groups = folds.search_groups(sources)
        enough = len(sources) - max(map(len, groups)) >= least
        return groups if enough and self._can_withhold(tuple(sources), tuple(groups)) else []

    def _check_withholding(self, sources: Sequence[str], groups: Sequence[Sequence[str]]) -> bool:
        """Whether each group leaves something to learn from, and has something new to score."""
        dataset = self.dataset
        for group in groups:
            seen, rows = dataset.rows_of(sorted({*sources} - {*group})), dataset.rows_of(group)
            rows = rows[~duplicates.known(dataset, seen, rows)]
            varied = pd.Series(dataset.labels[rows]).groupby(dataset.domains[rows]).nunique() > 1
            scorable = varied.any() if self.metric == "auroc" else len(rows)
            if not scorable or (dataset.labels[seen] == dataset.labels[seen[0]]).all():
                return False
        return True

    def check(self, methods: Collection[Learner], held: Sequence[Sequence[str]]) -> None:
        """Refuses, before any slow work, folds that could not be trained or scored."""
        sources = [] if self.dataset.options.make_domains else list(map(self.source_names, held))
        for method in methods:
            method.check(self.recipe, self.dataset.is_regression, sources)
        for held_out in filter(None, held):
            scoring.check_scorable(self.dataset, held_out, self.source_names(held_out), self.metric)

    def run(self, job: Job) -> Outcome:
        return self.score(job, *self.train(job))

    def train(self, job: Job, watchers: Watchers = lambda member: ()) -> tuple[Trained, Record]:
        """Fits and calibrates. `watchers` gives callbacks for each member of the ensemble."""
        names, method = tuple(self.source_names(job.held_out)), job.method
        if method.rehearses:
            prepared = self.preparation.unsplit(
                [n for n in names if n not in job.withheld], job.seed, method.most_examples
            )
            rehearsal = self._rehearsal(job, prepared)
        else:
            prepared, rehearsal = self._sources(names, job.seed, job.withheld), None
        (sources, encoder), members = prepared, []
        for member in range(1 if job.withheld else self.recipe.ensemble):
            seed = seeds.derive(job.seed, "member", member) if member else job.seed
            compiled = self.compiled[method.key, job.lane]
            measure = job.measure_alignment and not member
            context = Context(
                self.start, compiled, self._strategy, job.keep, watchers(member), measure, rehearsal
            )
            members.append(method.fit(sources, job.settings, seed, context))
        first, task, scores = members[0], sources.task, dict(members[0].scores)
        if first.validated is not None:
            together = np.mean([np.asarray(member.validated) for member in members], axis=0)
            scores = sources.validation_scores(together, self.metric)
            task = sources.calibrated(together)
        curve = _mean_curve([member.curve for member in members])
        kind, trunk = type(self.dataset.kind), self.start.trunk
        framing = self.start.framing if kind.has_pixels else None
        trained = Trained(kind, self.shape, trunk, encoder, members, task, framing=framing)
        if self.recipe.adaptable and not job.withheld:
            if rehearsal is None:
                sources, _ = prepared = self.preparation.unsplit(names, job.seed, encoder=encoder)
                rehearsal = self._rehearsal(job, prepared)
            learner = dataclasses.replace(method, settings=job.settings)  # type: ignore[type-var]
            found = rehearsing.rehearse(trained, learner, sources, rehearsal, self.start, job.seed)
            trained = dataclasses.replace(trained, adaptation=found)
        record = Record(
            scores, curve, first.step, task.temperature, first.alignment, first.leaderboard
        )
        return trained, dataclasses.replace(
            record, by_source=first.by_source if job.withheld else ()
        )

    def _rehearsal(self, job: Job, prepared: tuple[Sources, Encoder]) -> Rehearsal:
        context_of = functools.partial(self._candidates_context, job.lane)
        return Rehearsal(self.preparation, prepared, job.seed, self.memory, context_of)

    def _candidates_context(self, lane: int, candidate: Learner) -> Context:
        # Apart from those of the study's own methods, which another thread may be using.
        return Context(self.start, self.compiled["candidate", candidate.key, lane], self._strategy)

    def constant_scores(self, held_out: Sequence[str]) -> Scores:
        """Scores the answer that ignores every input: the sources' mean label, or class shares."""
        names = self.source_names(held_out)
        task = self.preparation.task(rows := self.dataset.rows_of(names))
        truth = self.preparation.truth(rows, task)
        shares = equal_weights(truth.domains, truth.sample_weight) / len(rows)
        mean = np.bincount(truth.y, shares, task.outputs) if task.classes else [shares @ truth.y]

        def answer(rows: np.ndarray) -> Iterator[np.ndarray]:
            return (np.tile(mean, (len(part), 1)) for part in chunked(rows, [task.outputs]))

        return scoring.score_domains(
            self.dataset, self.dataset.rows_of(held_out), names, answer, task, self.metric
        )[0]

    def score(self, job: Job, trained: Trained, record: Record) -> Outcome:
        if job.withheld or not job.held_out:
            return Outcome(record)

        def answer(rows: np.ndarray) -> Iterator[np.ndarray]:
            parts = chunked(rows, [trained.task.outputs])
            return (trained.answer(self.preparation.stored, part) for part in parts)

        score = functools.partial(
            scoring.score_domains,
            self.dataset,
            sources=self.source_names(job.held_out),
            answer=answer,
            task=trained.task,
            metric=self.metric,
        )
        rows = self.dataset.rows_of(job.held_out)
        if not job.oracle:
            return Outcome(record, *score(rows), more=self._adapted_scores(job, trained))
        peeked = scoring.oracle_rows(self.dataset, rows, self.source_names(job.held_out), job.seed)
        return Outcome(record, *score(np.setdiff1d(rows, peeked)), score(peeked)[0])

    def _adapted_scores(self, job: Job, trained: Trained) -> dict[str, Any]:
        if trained.adaptation is None:
            return {}
        dataset, sources, found = self.dataset, self.source_names(job.held_out), {}
        new = scoring.new_rows(dataset, dataset.rows_of(job.held_out), sources)
        for name, own in rows_by_name(dataset.domains[new]).items():
            rows = new[np.sort(seeds.generator(job.seed, name).permutation(own)[:_MOST_ADAPTED])]
            x = trained.encoder.apply(self.preparation.stored, rows)
            site = HeldOut.at(
                self.preparation.truth(rows, trained.task), x, dataset.group_codes[rows]
            )
            found[name] = rehearsing.scores(trained, site, self.metric, job.seed)
        return {"adapted": found}


def _mean_curve(curves: Sequence[Sequence[dict[str, float]]]) -> list[dict[str, float]]:
    return [
        {key: float(np.mean([p[key] for p in points])) for key in points[0]}
        | {"step": points[0]["step"]}
        for points in zip(*curves, strict=True)
    ]
