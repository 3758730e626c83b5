import threading
import time

import pytest

import mldg_tf
from mldg_tf.study.executors import cluster as executor
from tests.samples import blobs, environment

PRIVATE = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "worker_dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    "threads_per_worker": 16,
    "memory_limit": 0,
}


@pytest.mark.slow
def test_auto_estimates_on_dask_as_it_does_here(tmp_path):
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")
    dataset = mldg_tf.data.from_arrays(*blobs(3))
    with distributed.LocalCluster(n_workers=1, env=environment(), **PRIVATE) as cluster:
        spread, local = (
            mldg_tf.train(dataset, steps=20, scheduler=address, output_dir=tmp_path / name)
            for name, address in (("dask", cluster.scheduler_address), ("local", None))
        )
    assert (spread["targets"], spread["exported"]) == (local["targets"], local["exported"])


def test_every_worker_gets_jobs_however_many_threads_it_has(monkeypatch):
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")

    def run(study, numbered):
        time.sleep(0.05)
        return numbered.value[0], distributed.get_worker().address

    monkeypatch.setattr(executor, "_run", run)
    with (
        distributed.LocalCluster(
            n_workers=2, processes=False, protocol="tcp", **PRIVATE
        ) as cluster,
        cluster.get_client() as client,
    ):
        found = dict(executor._dealt(client, client.submit(bytes, 10**7), range(12)))
    assert sorted(found) == list(range(12))
    assert min(map(list(found.values()).count, set(found.values()))) in (4, 5, 6)


@pytest.mark.slow
def test_a_sweep_on_dask_survives_a_lost_worker_and_equals_a_local_one(tmp_path):
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")
    dataset = mldg_tf.data.from_arrays(*blobs(3))
    options = {"methods": ["erm"], "seeds": 3, "trials": 3, "steps": 20}
    options["selection"] = "source_validation"
    with distributed.LocalCluster(n_workers=2, env=environment(), **PRIVATE) as cluster:
        done_at_kill = []

        def kill_a_worker():
            deadline = time.monotonic() + 120
            while (
                len(done := list(tmp_path.glob("dask/runs/*.json"))) < 2
                and time.monotonic() < deadline
            ):
                time.sleep(0.02)
            cluster.workers[0].process.process._process.kill()
            done_at_kill.append(len(done))

        threading.Thread(target=kill_a_worker, daemon=True).start()
        spread = mldg_tf.compare(
            dataset, scheduler=cluster.scheduler_address, output_dir=tmp_path / "dask", **options
        )
    assert 2 <= done_at_kill[0] < 27
    local = mldg_tf.compare(dataset, output_dir=tmp_path / "local", **options)
    assert spread["methods"] == local["methods"]
    assert (tmp_path / "dask/runs.csv").read_text() == (tmp_path / "local/runs.csv").read_text()
