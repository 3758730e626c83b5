"""Our other jobs on generated files, at a usual size and at ten times it."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mldg_tf
from benchmarks import cases
from mldg_tf import learners
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.study.records import Job
from mldg_tf.study.runs import Runner

_ROWS, _IMAGES, _SMALL_ROWS = 20_000, 1_000, 500
_WORDS = ["the", "ward", "nurse", "was", "not", "very", "good", "slow", "clean", "and", "late"]


def seconds(folder: Path, times: int) -> dict[str, float]:
    """Times each job once, in a process that has already imported the library."""
    os.environ["MLDG_TF_CACHE"] = str(folder / "cache")
    table, images, found = folder / "table.csv", folder / "images", {}
    cases.write_table(table, times * _ROWS)
    cases.write_images(images, times * _IMAGES, side=64)

    def timed(name: str, job: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        start = time.perf_counter()
        result = job(*arguments, **options)
        found[name] = time.perf_counter() - start
        return result

    for kind, path, recipe in (("images", images, {"backbone": "cnn"}), ("table", table, {})):
        dataset, run = timed(f"read {kind}", mldg_tf.data.load, path), folder / f"{kind}-run"
        timed(f"audit {kind}", mldg_tf.data.audit, dataset)
        mldg_tf.train(dataset, method="erm", trials=1, folds=0, steps=1, output_dir=run, **recipe)
        timed(f"evaluate {kind}", mldg_tf.evaluate, run, path)
        timed(f"predict {kind}", mldg_tf.predict, run, path, run / "answers.csv")
    cases.write_table(sites := folder / "sites.csv", times * _SMALL_ROWS)
    frame, options = pd.read_csv(sites), {"folds": 0, "output_dir": folder / "adaptable"}
    timed(
        "train adaptable linear", mldg_tf.train, sites, method="linear", adaptable=True, **options
    )
    timed(
        "adapt",
        mldg_tf.adapt,
        folder / "adaptable",
        frame[frame["domain"] == "site0"],
        output_dir=folder / "adapted",
    )
    x, roles = frame.drop(columns=["label", "domain"]), {"domains": frame["domain"]}
    model = timed("Classifier.fit, auto", mldg_tf.Classifier().fit, x, frame["label"], **roles)
    timed("Classifier.predict", model.predict, x)
    words = np.random.default_rng(0).choice(_WORDS, (len(frame), 12))
    texts = frame[["label", "domain"]].assign(text=list(map(" ".join, words)))
    timed(
        "train linear on text",
        mldg_tf.train,
        texts,
        method="linear",
        folds=0,
        output_dir=folder / "text",
    )
    samples = frame.iloc[np.arange(len(frame)).repeat(50), -8:].assign(
        recording=np.arange(len(frame)).repeat(50)
    )
    timed("read windows", mldg_tf.data.load, samples, recording_column="recording", window=25)
    runner = Runner(dataset, Recipe(steps=500))
    for name, method in learners.BY_NAME.items():
        if method.rehearses:  # `--cases=accuracy` times it.
            continue
        job = Job(method, runner.default_settings(method), 0, ("site0",))
        timed(f"one run of {name}", runner.run, job)
    return found
