"""The binaries, as processes."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import time

import keras
import numpy as np
import pandas as pd
import pytest

import mldg_tf
from mldg_cli.__main__ import COMMANDS
from tests.samples import ROOT, TESTDATA, environment, flat, table


def start(*arguments, cwd=None, python_flags=()):
    variables = {k: v for k, v in environment().items() if k != "TF_CPP_MIN_LOG_LEVEL"}
    command = [sys.executable, *python_flags, "-m", "mldg_cli", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=cwd, env=variables, **pipes)


def mldg(*arguments, status=0, **options):
    process = start(*arguments, **options)
    out, err = process.communicate()
    assert process.returncode == status, err
    return out, err


def test_headline_command_to_saved_model_and_back(tiny_backbones, tmp_path):
    (tmp_path / "flags").write_text(
        f"--backbone={tiny_backbones['dinov2']}\n--image_size=28\n--steps=100\n"
    )
    out, err = mldg(
        "train",
        "--dataset=pacs",
        "--variant=gn",
        f"--data_dir={TESTDATA / 'pacs'}",
        "--flagfile=flags",
        "--target=sketch",
        "--trials=1",
        cwd=tmp_path,
    )
    assert "tensorflow" not in (out + err).lower()
    assert "cuda" not in err.lower()
    run = tmp_path / "runs/pacs-mldg-gn-sketch"
    result = json.loads((run / "result.json").read_text())
    assert {"format", "config", "versions", "metric", "mean", "worst", "targets"} <= result.keys()
    assert result["targets"]["sketch"]["examples"] == 21
    assert result["config"]["initial_weights"].startswith("pretrained ")
    assert (run / "model.keras").is_file()
    assert any((run / "logs").rglob("events*"))
    out, _ = mldg(
        "evaluate",
        f"--model={run}/saved_model",
        f"--data_dir={TESTDATA / 'pacs'}",
        "--target=sketch",
    )
    shares = (result["mean"], result["targets"]["sketch"]["calibration_error"])
    row = ["sketch", "held-out", "21", *(f"{100 * share:.1f}" for share in shares)]
    assert row in map(str.split, out.splitlines())


def test_adapt_reads_a_stored_run_and_says_what_it_did(tmp_path):
    stored = TESTDATA / "release-0.5.0"
    flags = [f"--model={stored / 'adaptable'}", f"--input={stored / 'site.csv'}"]
    out, _ = mldg("adapt", *flags, cwd=tmp_path)
    assert "20 of them with a label: aligned the site" in out
    old, new = (
        mldg_tf.predict(model, stored / "site.csv")["answers"].filter(like="probability")
        for model in (stored / "adapted", tmp_path / "runs/adapted-site")
    )
    np.testing.assert_allclose(new, old, atol=1e-3)
    written = pd.read_csv(stored / "site_answers.csv").filter(like="probability")
    np.testing.assert_allclose(old, written, atol=1e-5)


@pytest.mark.slow
def test_compare_survives_a_kill_and_its_advice_runs(tmp_path):
    table().to_csv(tmp_path / "my table.csv", index=False)
    flags = ["compare", "--dataset=my table.csv", "--label_column=outcome", "--domain_column=site"]
    flags += ["--methods=erm,mldg", "--seeds=2", "--trials=2", "--steps=50"]
    flags += ["--selection=source_validation"]
    process = start(*flags, cwd=tmp_path)
    while len(done := list(tmp_path.glob("runs/*/runs/*.json"))) < 3 and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    assert not any(tmp_path.glob("runs/*/result.json"))
    times = [path.stat().st_mtime_ns for path in done]
    out, _ = mldg(*flags, cwd=tmp_path)
    assert [path.stat().st_mtime_ns for path in done] == times
    assert len(list(tmp_path.glob("runs/*/runs/*.json"))) == 32
    binary, *advice = shlex.split(out.splitlines()[-1])
    assert binary == "bin/train"
    mldg("train", *advice, "--folds=0", "--output_dir=final", cwd=tmp_path)
    mldg(
        "predict",
        "--model=final/saved_model",
        "--input=my table.csv",
        "--output=out.csv",
        cwd=tmp_path,
    )
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 241


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_unknown_flags_need_no_tensorflow(command):
    assert os.access(ROOT / "bin" / command, os.X_OK)
    out, imports = mldg(command, "--help", python_flags=["-X", "importtime"])
    assert "--overwrite" in out.replace("[no]", "")
    assert "--(" not in out
    assert "tensorflow" not in imports
    _, err = mldg(command, "--overwirte", status=2)
    assert err.startswith("error: Unknown flag --overwirte. Did you mean --overwrite?")
    assert len(err.splitlines()) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        pytest.param(["train", "--target=rot90"], "rot0, rot15", marks=pytest.mark.slow),
        pytest.param(
            ["train", "--variant=gx"],
            "--variant must be one of: vanilla, gc, gn",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            ["train", "--dataset=pacs", "--data_dir=nowhere"],
            "--data_dir does not exist",
            marks=pytest.mark.slow,
        ),
        (["evaluate"], "--model"),
    ],
)
def test_a_mistake_gets_one_line(flags, message, tmp_path):
    process = start(*flags, cwd=tmp_path)
    _, err = process.communicate()
    assert process.returncode != 0
    assert message in err
    assert len(err.splitlines()) == 1
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("kills", [1, pytest.param(20, marks=pytest.mark.slow)])
def test_kills_at_random_moments_leave_training_bit_identical(kills, tmp_path):
    table().to_csv(tmp_path / "t.csv", index=False)
    flags = ["train", "--dataset=t.csv", "--label_column=outcome", "--domain_column=site"]
    flags += [
        "--variant=gn",
        "--trials=1",
        f"--steps={2000 + 400 * kills}",
        "--folds=0" if kills == 1 else "--folds=4",
    ]
    mldg(*flags, "--output_dir=whole", cwd=tmp_path)

    def backups():
        with contextlib.suppress(FileNotFoundError):
            return {
                p.stat().st_mtime_ns for p in tmp_path.glob("killed/.mldg_tf-backups/*/backup.npz")
            }
        return set()

    for delay in np.random.default_rng(0).uniform(0, 0.3, kills):
        before, process = backups(), start(*flags, "--output_dir=killed", cwd=tmp_path)
        while not backups() - before and process.poll() is None:
            time.sleep(0.01)
        time.sleep(delay)
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL
    mldg(*flags, "--output_dir=killed", cwd=tmp_path)
    whole, killed = (
        keras.saving.load_model(tmp_path / n / "model.keras") for n in ("whole", "killed")
    )
    np.testing.assert_array_equal(flat(whole), flat(killed))
    assert (tmp_path / "whole/result.json").read_text() == (
        tmp_path / "killed/result.json"
    ).read_text()
