"""Jobs on this machine's cores."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import math
import os
import queue
from collections.abc import Sequence

from mldg_tf import progress, turns
from mldg_tf.study.executors import Outcomes, attempt
from mldg_tf.study.records import Job, Outcome, Runs

_MOST_LANES, _JOBS_FOR_A_LANE = 4, 12


def side_by_side(runner: Runs, jobs: Sequence[Job]) -> Outcomes:
    """Runs light jobs in threads: one small step cannot fill every core."""
    cores, keys = os.process_cpu_count() or 1, {job.method.key for job in jobs}
    # A lane is one compiled model of a method. Each more costs another compilation.
    count = min(math.ceil(cores / len(keys)), math.ceil(len(jobs) / _JOBS_FOR_A_LANE), _MOST_LANES)
    free = {key: queue.LifoQueue[int]() for key in keys}
    for key, lane in itertools.product(keys, reversed(range(count))):
        free[key].put(lane)

    def run(index: int) -> tuple[int, Outcome]:
        lanes = free[jobs[index].method.key]
        with contextlib.ExitStack() as stack:
            with turns.given_up():
                stack.callback(lanes.put, lane := lanes.get())
            return index, attempt(runner, dataclasses.replace(jobs[index], lane=lane))

    tasks = [functools.partial(run, index) for index in _order(jobs)]
    threads = min(cores, count * len(keys)) if runner.is_light else 1
    with contextlib.closing(turns.side_by_side(tasks, threads)) as outcomes:
        yield from progress.counted(outcomes, "Training", len(jobs), " runs")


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
