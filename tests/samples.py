"""Small problems that several test files use."""

import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd

ROOT = Path(__file__).parent.parent
TESTDATA = ROOT / "testdata"


def blobs(domains=3, each=40, seed=0):
    """Three separable classes in four features, shifted by domain."""
    random = np.random.default_rng(seed)
    y = np.arange(domains * each) % 3
    site = np.repeat(np.arange(domains), each)
    x = 3 * np.eye(4)[y] + 0.5 * random.normal(size=(len(y), 4))
    x[:, 3] += site / domains
    return x.astype(keras.config.floatx()), y, np.array([f"site{s}" for s in site])


def mlp(*middle, seed=0):
    keras.utils.set_random_seed(seed)
    hidden = keras.layers.Dense(8, "tanh", name="hidden")
    return keras.Sequential([keras.Input([4]), hidden, *middle, keras.layers.Dense(3, name="head")])


def compiled(model, rate=0.02, **options):
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(**{"optimizer": keras.optimizers.Adam(rate), "loss": loss, **options})
    return model


def flat(model):
    return np.concatenate([w.ravel() for w in model.get_weights()])


def table(domains=4, each=60):
    x, y, site = blobs(domains, each)
    frame = pd.DataFrame(x.astype(float).round(4), columns=["a", "Heart rate", "größe", "d"])
    frame.loc[::7, "d"] = np.nan
    kinds = np.array(["red", "green", "007", ""])[np.arange(len(y)) % 4]
    return frame.assign(kind=kinds, site=site, outcome=np.array(["low", "mid", "high"])[y])


WORDS = ["good", "bad", "the", "cafe", "was", "very", "and", "food", "we", "had", "it", "is"]


def reviews(each=40):
    """Sentences in which one word gives the label."""
    random, y = np.random.default_rng(0), np.arange(3 * each) % 2
    texts = [" ".join([WORDS[k], *random.choice(WORDS[2:], random.integers(4, 9))]) for k in y]
    return pd.DataFrame({"review": texts, "site": np.repeat(list("abc"), each), "outcome": y})


TABLE_ROLES = {"label_column": "outcome", "domain_column": "site"}


def python(code, *arguments, **options):
    """Runs code in a fresh process and returns what it printed."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def environment():
    """Lets another process import the checkout."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "bin")])}
