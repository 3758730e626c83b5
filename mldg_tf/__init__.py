"""Domain generalization for Keras: train on the domains you have, and work on a new one."""

import os

# Or TensorFlow would take nearly all memory of every GPU, and a second process would fail.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

import keras

from mldg_tf.errors import UserError

if keras.backend.backend() != "tensorflow":
    raise UserError(
        "mldg_tf needs the TensorFlow backend of Keras: set KERAS_BACKEND=tensorflow. "
        f"Received: backend={keras.backend.backend()!r}"
    )

from mldg_tf import baselines, callbacks, data, meta, rl
from mldg_tf.estimators import Classifier, Regressor
from mldg_tf.learners.methods import Method
from mldg_tf.models.erm import ERM
from mldg_tf.models.mldg import MLDG
from mldg_tf.workflows.adapt import adapt
from mldg_tf.workflows.compare import compare
from mldg_tf.workflows.evaluate import evaluate
from mldg_tf.workflows.predict import predict
from mldg_tf.workflows.search import search
from mldg_tf.workflows.train import train

__all__ = [
    "ERM",
    "MLDG",
    "Classifier",
    "Method",
    "Regressor",
    "UserError",
    "adapt",
    "baselines",
    "callbacks",
    "compare",
    "data",
    "evaluate",
    "meta",
    "predict",
    "rl",
    "search",
    "train",
]
