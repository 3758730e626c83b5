"""Trying learners on sources that they did not train on.

A fit without the folds i and j serves to choose both for i and for j. So its answers are kept, and
each choice is handed only those on its own sources.
"""

import collections
import contextlib
import dataclasses
import functools
import math
import os
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy import special

from mldg_tf import files, progress, turns
from mldg_tf.data.batching.examples import Rows
from mldg_tf.data.checks import duplicates
from mldg_tf.data.kinds.base import Encoder
from mldg_tf.errors import UserError
from mldg_tf.learners.base import Context, HeldOut, Learner
from mldg_tf.pipeline.preparation import Preparation
from mldg_tf.pipeline.sources import Sources
from mldg_tf.pipeline.task import ABSENT, Task
from mldg_tf.pipeline.trained import Fitted
from mldg_tf.study.folds import rehearsal_folds

_MOST_TRAINED_ON, _MOST_SCORED = 16_000, 4_000  # Examples in a fit, and in one of its folds.

_MOST_VALUES_SIDE_BY_SIDE = 2**23  # Each fit holds its own copies of them.
Names = tuple[str, ...]


@dataclasses.dataclass
class Memory:
    """Answers by what they depend on. With a `folder`, they outlast a killed process."""

    folder: Path | None = None
    known: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def get(self, key: str) -> np.ndarray | None:
        if key not in self.known and self.folder:
            with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile):
                self.known[key] = np.load(self.folder / f"{key}.npy", allow_pickle=False)
        return self.known.get(key)

    def put(self, key: str, answers: np.ndarray) -> None:
        self.known[key] = answers
        if self.folder:
            with files.replacing(self.folder / f"{key}.npy") as draft:
                np.save(draft, answers, allow_pickle=False)


class Rehearsal:
    """Serves one learner's fit on `sources`. `context_of` gives each candidate its context."""

    def __init__(
        self,
        preparation: Preparation,
        prepared: tuple[Sources, Encoder],
        seed: int,
        memory: Memory,
        context_of: Callable[[Learner], Context],
    ):
        self._preparation, self._prepared, self._seed = preparation, prepared, seed
        self._memory, self._context_of, self._names = memory, context_of, tuple(prepared[0].names)
        self._domains = list(preparation.dataset.rows)
        self._scored = functools.cache(self._find_scored)

    def answers(
        self, candidates: Mapping[str, Learner]
    ) -> tuple[HeldOut | None, dict[str, np.ndarray]]:
        task, preparation = self._prepared[0].task, self._preparation
        rows, found = [], {name: list[np.ndarray]() for name in candidates}
        folds = rehearsal_folds(self._domains, self._names)
        for fold in progress.counted(folds, "Trying candidates", len(folds), " folds"):
            trained_on = tuple(name for name in self._names if name not in set(fold))
            scored = self._scored(trained_on, fold)
            sample = preparation.sample(trained_on, self._seed, _MOST_TRAINED_ON)
            seen = preparation.dataset.labels[sample]
            if not len(scored) or (task.classes and len(set(seen)) < 2):
                continue
            rows.append(scored)
            own = preparation.start.task(seen)
            for name, answers in self._answers_on(fold, trained_on, candidates).items():
                if answers is not None and np.isfinite(answers).all():
                    found[name].append(_translated(answers, own, task))
        if not rows:
            return None, {}
        usable = {n: np.concatenate(parts) for n, parts in found.items() if len(parts) == len(rows)}
        scored = np.concatenate(rows)
        x = Rows(functools.partial(self._prepared[1].apply, preparation.stored), scored)
        groups = preparation.dataset.group_codes[scored]
        return HeldOut.at(preparation.truth(scored, task), x, groups), usable

    def fit(self, candidates: Mapping[str, Learner]) -> dict[str, Fitted]:
        sources, encoder = self._prepared
        return _each(candidates, lambda c: self._fit(c, sources, encoder), sources)

    def _answers_on(
        self, fold: Names, trained_on: Names, candidates: Mapping[str, Learner]
    ) -> dict[str, np.ndarray | None]:
        keys = {name: self._key(each, trained_on, fold) for name, each in candidates.items()}
        if missing := {n: c for n, c in candidates.items() if self._memory.get(keys[n]) is None}:
            sources, encoder = self._preparation.unsplit(trained_on, self._seed, _MOST_TRAINED_ON)

            def attempt(candidate: Learner) -> None:
                with contextlib.suppress(UserError):  # Such as MLDG on one source, or divergence.
                    self._fit(candidate, sources, encoder, fold)

            _each(missing, attempt, sources)
        return {name: self._memory.get(key) for name, key in keys.items()}

    def _fit(self, candidate: Learner, sources: Sources, encoder: Encoder, *folds: Names) -> Fitted:
        """Fits, and keeps the answers on these folds and on any other that a later choice needs."""
        context, names = self._context_of(candidate), tuple(sources.names)
        settings = candidate.default_settings(context.start.defaults.learning_rate)
        fitted = candidate.fit(sources, settings, self._seed, context)
        whole = len(self._preparation.dataset.rows_of(names))
        if folds or whole <= _MOST_TRAINED_ON:
            others = (
                f for f in rehearsal_folds(self._domains, self._domains) if set(f).isdisjoint(names)
            )
            for fold in dict.fromkeys([*folds, *others]):
                if len(rows := self._scored(names, fold)):
                    x = Rows(lambda at: encoder.apply(self._preparation.stored, at), rows)
                    answers = fitted.outputs_at(x, self._preparation.dataset.domains[rows])
                    self._memory.put(self._key(candidate, names, fold), answers)
        return fitted

    def _find_scored(self, trained_on: Names, fold: Names) -> np.ndarray:
        dataset = self._preparation.dataset
        rows = self._preparation.sample(fold, self._seed, _MOST_SCORED)
        return rows[~duplicates.known(dataset, dataset.rows_of(trained_on), rows)]

    def _key(self, candidate: Learner, trained_on: Sequence[str], fold: Names) -> str:
        return files.fingerprint(
            candidate.identity, dict(candidate.settings), trained_on, fold, self._seed
        )


def _each[T](
    candidates: Mapping[str, Learner], fit: Callable[[Learner], T], sources: Sources
) -> dict[str, T]:
    """Fits on small data side by side. Candidates that share a compiled step are one task."""
    groups: dict[str, list[str]] = {}
    for name in reversed(list(candidates)):  # The slowest are listed last.
        groups.setdefault(candidates[name].key, []).append(name)

    def fit_group(names: list[str]) -> dict[str, T]:
        return {name: fit(candidates[name]) for name in names}

    is_small = len(sources.train) * math.prod(sources.shape) <= _MOST_VALUES_SIDE_BY_SIDE
    threads = min(os.process_cpu_count() or 1, len(groups)) if is_small else 1
    tasks = [functools.partial(fit_group, names) for names in groups.values()]
    found = collections.ChainMap(*turns.side_by_side(tasks, threads))
    return {name: found[name] for name in candidates}


def _translated(outputs: np.ndarray, own: Task, task: Task) -> np.ndarray:
    """Restates a fit's outputs in the classes, or on the scale, of all the sources."""
    if own.classes is None:
        return (outputs * own.scale + own.mean - task.mean) / task.scale
    logits = np.full((len(outputs), task.outputs), ABSENT, np.float32)
    logits[:, task.truth(np.array(own.classes, object))] = np.maximum(
        special.log_softmax(outputs, 1), ABSENT + 2
    )
    return logits
