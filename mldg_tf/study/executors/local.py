"""Jobs on this machine's cores."""

import collections
import dataclasses
import itertools
import math
import os
import queue
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

import keras

from mldg_tf import progress
from mldg_tf.study.executors import Outcomes, attempt
from mldg_tf.study.records import Job, Outcome, Runs
from mldg_tf.turns import Turns

_MOST_LANES, _JOBS_FOR_A_LANE = 4, 12


def side_by_side(runner: Runs, jobs: Sequence[Job]) -> Outcomes:
    """Runs light jobs in threads: one small step cannot fill every core."""
    cores, keys = os.cpu_count() or 1, {job.method.key for job in jobs}
    # A lane is one compiled model of a method. Each more costs another compilation.
    count = min(math.ceil(cores / len(keys)), math.ceil(len(jobs) / _JOBS_FOR_A_LANE), _MOST_LANES)
    free, turns = {key: queue.LifoQueue[int]() for key in keys}, Turns()
    for key, lane in itertools.product(keys, reversed(range(count))):
        free[key].put(lane)

    def run(index: int) -> tuple[int, Outcome]:
        lanes = free[jobs[index].method.key]
        job = dataclasses.replace(jobs[index], lane=lanes.get())
        try:
            with turns.taken():
                return index, attempt(runner, job)
        finally:
            lanes.put(job.lane)

    threads = min(cores, count * len(keys)) if runner.is_light else 1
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
