"""Several devices give the update of one, in real processes."""

import json
import shlex
import subprocess
import sys

import numpy as np
import pytest

from tests import samples

WORKER = "import runpy; runpy.run_module('tests.models.worker')"


@pytest.fixture(scope="module")
def one_device():
    return json.loads(samples.python(WORKER, "one"))


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-5, err_msg=name)


def two_workers(arguments, folder):
    """Runs two processes in a network namespace that has only loopback.

    TensorFlow's server listens on every interface, whatever address it is given.
    """
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c"]
    try:
        subprocess.run([*isolated, "ip link set lo up"], check=True, capture_output=True)
    except OSError, subprocess.CalledProcessError:
        pytest.skip("needs unshare and ip, for a loopback-only network namespace")
    cluster, lines = {"worker": ["127.0.0.1:2222", "127.0.0.1:2223"]}, ["ip link set lo up"]
    for index in range(2):
        config = shlex.quote(
            json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        )
        command = shlex.join(
            [sys.executable, *(a.replace("{worker}", str(index)) for a in arguments)]
        )
        lines.append(
            f"TF_CONFIG={config} timeout 200 {command} > "
            f"{shlex.quote(str(folder / f'{index}.txt'))} & w{index}=$!"
        )
    script = "\n".join([*lines, "wait $w0 && wait $w1"])
    done = subprocess.run(
        [*isolated, script],
        cwd=samples.ROOT,
        env=samples.environment(),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return [(folder / f"{index}.txt").read_text() for index in range(2)]


def test_two_replicas(one_device):
    assert_same(json.loads(samples.python(WORKER, "mirrored")), one_device)


@pytest.mark.slow
def test_two_workers(one_device, tmp_path):
    for printed in two_workers(["-c", WORKER, "workers"], tmp_path):
        assert_same(json.loads(printed), one_device)


@pytest.mark.slow
def test_only_the_chief_of_bin_train_writes(tmp_path):
    flags = [
        "--strategy=multi_worker",
        "--target=rot30",
        "--steps=50",
        f"--output_dir={tmp_path}/{{worker}}",
    ]
    two_workers(["-m", "mldg_cli", "train", *flags], tmp_path)
    assert json.loads((tmp_path / "0/result.json").read_text())["mean"] > 0.7
    assert (tmp_path / "0/saved_model/saved_model.pb").exists()
    assert not (tmp_path / "1").exists()
