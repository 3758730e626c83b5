"""Methods by folds by trials: what to run, and running only what is missing."""

import dataclasses
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import keras

from mldg_tf import files, progress, seeds
from mldg_tf.errors import DivergedError, UserError, check_range
from mldg_tf.learners.methods import Method, trial_settings
from mldg_tf.pipeline import metrics
from mldg_tf.study import selection
from mldg_tf.study.run_folder import RunFolder, versions
from mldg_tf.study.runs import Job
from mldg_tf.study.selection import Record
from mldg_tf.turns import Turns

_MOST_IN_FLIGHT = 128
_MOST_REPEATS = 1_000
_MOST_RUNS = 200_000


def seed_range(first: int, least: int, **count: int) -> range:
    """Returns consecutive seeds, having checked their count under its own name."""
    check_range(least, _MOST_REPEATS, **count)
    seeds.check(first)
    return range(first, first + max(count.values()))


class Runs(Protocol):
    """What trains and scores one job: on a data set, or in environments."""

    metric: str
    is_light: bool  # Whether jobs are small enough to run side by side.

    def source_names(self, held_out: Sequence[str]) -> list[str]: ...

    def default_settings(self, method: Method) -> dict[str, float]: ...

    def identity(self, job: Job) -> Any: ...

    def run(self, job: Job) -> Record: ...


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Every method gets the same `folds`, which are pairs of held-out domains and a seed."""

    runner: Runs
    methods: Mapping[str, Method]
    folds: Sequence[tuple[tuple[str, ...], int]]
    trials: int
    rule: str = "source_validation"
    alignment_of: str | None = None  # The method whose first seed records gradient alignment.

    def __post_init__(self) -> None:
        check_range(1, _MOST_REPEATS, trials=self.trials)
        if (runs := len(self.folds) * len(self.methods) * self.trials) > _MOST_RUNS:
            raise UserError(f"A study can have at most {_MOST_RUNS:,} runs. Received: {runs:,}")

    def _cells(self) -> Iterator[tuple[str, list[Job]]]:
        first_seed = self.folds[0][1]
        # Methods vary fastest, so that a fold's split and scaling are made once for them all.
        for (held_out, seed), (name, method) in itertools.product(self.folds, self.methods.items()):
            defaults = self.runner.default_settings(method)
            measure = name == self.alignment_of and seed == first_seed
            trials = [trial_settings(method, defaults, n, first_seed) for n in range(self.trials)]
            yield name, [Job(method, s, seed, held_out, measure_alignment=measure) for s in trials]

    def fingerprint(self) -> str:
        jobs = [self.runner.identity(job) for _, jobs in self._cells() for job in jobs]
        return files.fingerprint(jobs, list(self.methods), self.rule, versions())

    def run(
        self, folder: RunFolder, elsewhere: Callable[[Job], Record] | None = None
    ) -> list[Record]:
        """Returns a record for each trial, with its `method`, `seed` and `held_out`.

        With `elsewhere`, many jobs at a time are handed to that in place of the runner.
        """
        sources = {held_out: self.runner.source_names(held_out) for held_out, _ in self.folds}
        each = (
            selection.count_runs(self.rule, self.trials, len(sources[h])) for h, _ in self.folds
        )
        sign, here = metrics.sign(self.runner.metric), _SideBySide(self.runner.run)
        execute = elsewhere or here
        cores = min(os.cpu_count() or 1, len(self.methods)) if self.runner.is_light else 1
        threads = _MOST_IN_FLIGHT if elsewhere else cores

        def run(job: Job) -> Record:
            record = folder.record(self.runner.identity(job), lambda: _attempt(execute, job))
            bar.update()
            return record

        def run_cell(cell: tuple[str, list[Job]]) -> list[Record]:
            name, jobs = cell
            held_out = jobs[0].held_out
            about = {"method": name, "seed": jobs[0].seed, "held_out": list(held_out)}
            return [
                r | about
                for r in selection.run_trials(self.rule, jobs, sources[held_out], sign, run)
            ]

        policy = (keras.config.dtype_policy(),)  # Keras keeps one for each thread.
        pool = ThreadPoolExecutor(threads, "sweep", keras.config.set_dtype_policy, policy)
        try:
            with progress.bar("Training", sum(each) * len(self.methods), " runs") as bar:
                cells = (pool.map if threads > 1 else map)(run_cell, self._cells())
                return list(itertools.chain.from_iterable(cells))
        finally:
            here.turns.cancelled = True
            pool.shutdown(wait=not elsewhere, cancel_futures=True)


class _SideBySide:
    """Runs jobs from several threads, since one small step cannot keep every core busy."""

    def __init__(self, run: Callable[[Job], Record]):
        self._run, self.turns = run, Turns()
        self._models: dict[str, threading.Lock] = {}  # A method's jobs share its compiled model.

    def __call__(self, job: Job) -> Record:
        with (
            self._models.setdefault(job.method.key, threading.Lock()),
            self.turns.taken(),
        ):
            return self._run(job)


def _attempt(execute: Callable[[Job], Record], job: Job) -> Record:
    """A trial that diverges is a result, and no reason to stop a sweep."""
    try:
        return execute(job)
    except DivergedError as error:
        return {"diverged": str(error)}
