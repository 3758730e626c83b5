"""A sweep of long jobs on one Dask worker and on two, which each have one core."""

import time
from pathlib import Path

import distributed

import mldg_tf
from benchmarks import cases

_STEPS = 20_000
_ONE_CORE = {"TF_NUM_INTRAOP_THREADS": "1", "OMP_NUM_THREADS": "1"}
_PRIVATE = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "worker_dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}


def report(scratch: Path) -> None:
    """The times include each worker's loading of TensorFlow, and its compiling."""
    cases.write_table(table := scratch / "table.csv", rows=8_000)
    study = {"methods": ["erm", "mldg"], "seeds": 1, "trials": 1, "steps": _STEPS}
    seconds, results = [], []
    for workers in (1, 2):
        options = {"n_workers": workers, "threads_per_worker": 16, "env": _ONE_CORE, **_PRIVATE}
        with distributed.LocalCluster(**options) as cluster:
            start, folder = time.perf_counter(), scratch / str(workers)
            mldg_tf.compare(table, scheduler=cluster.scheduler_address, output_dir=folder, **study)
            seconds.append(time.perf_counter() - start)
        results.append((folder / "runs.csv").read_text())
    print(
        f"\ndask: one worker took {seconds[0]:.0f} s, and two {seconds[1]:.0f} s, which is "
        f"{seconds[1] / seconds[0]:.2f} of that. Identical results: {results[0] == results[1]}."
    )
