"""A linear head fitted on frozen features, from which fine-tuning starts.

From an untrained head, the first steps would send noise into the pretrained layers, and a
fine-tuning rate is too small to train the head itself.
"""

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge

from mldg_tf.pipeline.task import Task

_PENALTY = 100.0


def linear_head(features: np.ndarray, targets: np.ndarray, task: Task) -> list[np.ndarray]:
    """Returns the kernel and bias of a Dense layer over features [N, F]."""
    # One scale for all features: a nearly dead one must not get a huge weight.
    mean = features.mean(axis=0, dtype=np.float64)
    scale = (features - mean).std() or 1.0
    x, y = (features - mean) / scale, targets.ravel()
    kernel, bias = np.zeros((x.shape[1], task.outputs)), np.zeros(task.outputs)
    if task.classes is None:
        model, outputs = Ridge(_PENALTY).fit(x, y), [0]
    else:
        model = LogisticRegression(alpha=_PENALTY, max_iter=300).fit(x, y)
        outputs = model.classes_[-len(model.coef_) :]  # Two classes have one row, the second's.
    kernel[:, outputs] = np.atleast_2d(model.coef_).T / scale
    bias[outputs] = model.intercept_
    return [kernel, bias - mean @ kernel]
