"""Spreading a sweep's runs over a Dask cluster. This is the only module that imports Dask."""

import collections
import contextlib
import dataclasses
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mldg_tf import data, progress
from mldg_tf.data import locating
from mldg_tf.data.dataset import Dataset
from mldg_tf.errors import UserError
from mldg_tf.study.executors import Outcomes, attempt
from mldg_tf.study.records import Job, Outcome
from mldg_tf.study.runs import Runner

# On a worker: the study's runner, which keeps its compiled steps and runs one job at a time.
_RUNNERS: dict[str, Runner] = {}
_BUSY = threading.Lock()
_PATIENCE = 2  # Seconds.


def on_dask(address: str, runner: Runner, jobs: Sequence[Job]) -> Outcomes:
    """Runs each job on some worker. Dask reruns the jobs of a lost one."""
    try:
        import distributed
    except ModuleNotFoundError as error:
        raise UserError("`scheduler` needs Dask: install mldg_tf with its `dask` extra.") from error
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(f"Could not reach a Dask scheduler at {address}: {error}") from error
    with client, client.as_current():
        # As a task's result, unlike scattered data, it can be made again if its worker is lost.
        study = client.submit(
            _Study,
            _portable(runner.dataset),
            _Opaque(runner.recipe),
            runner.fingerprint,
            pure=False,
        )
        yield from progress.counted(_dealt(client, study, jobs), "Training", len(jobs), " runs")


def _dealt(client: Any, study: Any, jobs: Sequence[Job]) -> Outcomes:
    """Hands each idle worker one job.

    A worker runs one at a time. Dask would give it one for each of its threads, to wait there.
    """
    import distributed

    waiting, busy = collections.deque(enumerate(jobs)), dict[Any, str]()
    while waiting or busy:
        for worker in sorted(client.nthreads().keys() - set(busy.values()))[: len(waiting)]:
            job = _Opaque(waiting.popleft())
            where = {"workers": worker, "allow_other_workers": True}
            busy[client.submit(_run, study, job, pure=False, **where)] = worker
        if not busy:
            client.wait_for_workers(1)
            continue
        with contextlib.suppress(TimeoutError):  # A worker may have joined meanwhile.
            distributed.wait(list(busy), _PATIENCE, "FIRST_COMPLETED")
        for future in [future for future in busy if future.done()]:
            del busy[future]
            yield future.result()


class _Opaque:
    """Keeps Dask from taking a dataclass apart in search of tasks."""

    def __init__(self, value: Any):
        self.value = value


class _Study:
    def __init__(self, dataset: _Opaque, recipe: _Opaque, fingerprint: str):
        self.dataset, self.recipe, self.fingerprint = dataset.value, recipe.value, fingerprint


def _portable(dataset: Dataset) -> _Opaque:
    """Tables and arrays travel to the workers. Images are read there, from the same path."""
    if not dataset.kind.on_disk:
        return _Opaque(dataset)
    name = (
        str(Path(dataset.name).resolve())
        if dataset.name not in locating.BUILT_IN and Path(dataset.name).exists()
        else dataset.name
    )
    folders = {
        key: str(Path(path).resolve())
        for key in ("data_dir", "splits_dir")
        if (path := getattr(dataset.options, key))
    }
    return _Opaque((name, {**dataclasses.asdict(dataset.options), **folders}))


def _run(study: _Study, numbered: _Opaque) -> tuple[int, Outcome]:
    index, job = numbered.value
    with _BUSY:
        if study.fingerprint not in _RUNNERS:
            dataset = study.dataset
            dataset = (
                dataset if isinstance(dataset, Dataset) else data.load(dataset[0], **dataset[1])
            )
            runner = Runner(dataset, study.recipe)
            if runner.fingerprint != study.fingerprint:
                raise UserError("A Dask worker finds other data or weights at the same paths.")
            _RUNNERS.clear()
            _RUNNERS[study.fingerprint] = runner
        return index, attempt(_RUNNERS[study.fingerprint], job)
