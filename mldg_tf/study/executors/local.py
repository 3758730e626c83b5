"""Jobs on this machine's cores."""

import collections
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

import keras

from mldg_tf import progress
from mldg_tf.study.executors import Outcomes, attempt
from mldg_tf.study.records import Job, Outcome, Runs
from mldg_tf.turns import Turns


def side_by_side(runner: Runs, jobs: Sequence[Job]) -> Outcomes:
    """Runs light jobs of different methods in threads: one small step cannot fill every core."""
    # A method's jobs share its compiled model.
    locks, turns = {job.method.key: threading.Lock() for job in jobs}, Turns()

    def run(index: int) -> tuple[int, Outcome]:
        with locks[jobs[index].method.key], turns.taken():
            return index, attempt(runner, jobs[index])

    threads = min(os.cpu_count() or 1, len(locks)) if runner.is_light else 1
    policy = (keras.config.dtype_policy(),)  # Keras keeps one for each thread.
    pool = ThreadPoolExecutor(threads, "sweep", keras.config.set_dtype_policy, policy)
    outcomes: Iterator[tuple[int, Outcome]] = map(run, _order(jobs))
    try:
        if threads > 1:
            futures = as_completed([pool.submit(run, index) for index in _order(jobs)])
            outcomes = (future.result() for future in futures)
        yield from progress.counted(outcomes, "Training", len(jobs), " runs")
    finally:
        turns.cancelled = True
        pool.shutdown(cancel_futures=True)


def _order(jobs: Sequence[Job]) -> list[int]:
    """Keeps the jobs on the same sources together, and lets their methods take turns."""
    folds: dict[object, int] = {}
    counts: collections.Counter[object] = collections.Counter()
    places = []
    for job in jobs:
        fold = folds.setdefault((job.held_out, job.seed, job.withheld), len(folds))
        counts[fold, job.method.key] += 1
        places.append((fold, counts[fold, job.method.key]))
    return sorted(range(len(jobs)), key=places.__getitem__)
