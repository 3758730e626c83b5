"""Large inputs through `train`, and a large network and many domains through `fit`."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np

import mldg_tf
from benchmarks import cases, ours, timing
from mldg_tf.networks import backbones

_EXAMPLES, _DOMAINS_IN_BATCH = 100_000, 10


def train(path: Path) -> tuple[float, float]:
    """Returns the seconds and peak megabytes of one run with an empty cache."""
    os.environ["MLDG_TF_CACHE"] = f"{path}-cache"
    start, recipe = time.perf_counter(), {"backbone": "cnn"} if path.is_dir() else {}
    mldg_tf.train(path, method="mldg", trials=1, target="site0", output_dir=f"{path}-run", **recipe)
    return time.perf_counter() - start, timing.peak_megabytes()


def resnet50(per_domain: int, options: dict[str, Any] | None) -> Callable[[], Any]:
    """Returns a function that takes one step: of MLDG with these options, or else of ERM."""
    case = cases.Case("resnet", (224, 224, 3), 7, per_domain, 1)
    head = keras.layers.Dense(case.classes, name="output")
    network = keras.Sequential(
        [keras.Input(case.shape), backbones.trunk("resnet50", 224, "all"), head]
    )
    model = mldg_tf.ERM(network) if options is None else mldg_tf.MLDG(network, **options)
    x, y, domains = case.data(1)
    return _fitting(model, x, y, domains=domains, batch_size=len(x))


def many_domains(count: int, steps: int) -> Callable[[], Any]:
    case, random = cases.CASES["table"], np.random.default_rng(0)
    return _fitting(
        mldg_tf.MLDG(ours.network(case)),
        random.standard_normal((_EXAMPLES, *case.shape), np.float32),
        random.integers(0, case.classes, _EXAMPLES),
        domains=np.arange(_EXAMPLES) % count,
        domains_per_batch=_DOMAINS_IN_BATCH,
        batch_size=16 * _DOMAINS_IN_BATCH,
        steps_per_epoch=steps,
    )


def _fitting(model: keras.Model, *data: Any, **options: Any) -> Callable[[], Any]:
    model.compile(keras.optimizers.Adam(5e-5), keras.losses.SparseCategoricalCrossentropy(True))
    return lambda: model.fit(*data, verbose=0, **options)
