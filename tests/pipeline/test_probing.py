import numpy as np
import pytest

from mldg_tf.pipeline.starts.probing import linear_head
from mldg_tf.pipeline.task import Task
from tests.samples import blobs

X, Y, _ = blobs(each=1000)
FEATURES = 0.01 * X + 5


@pytest.mark.parametrize("classes", [2, 3])
def test_classifies_raw_features(classes):
    labels = np.minimum(Y, classes - 1).astype(str).astype(object)
    kernel, bias = linear_head(FEATURES, labels.astype(int), Task.fitted(labels, True))
    assert np.mean((FEATURES @ kernel + bias).argmax(axis=1) == labels.astype(int)) > 0.99


def test_regresses_standardised_targets():
    labels = 100 + 7 * X[:, 0].astype(float)
    task = Task.fitted(labels, True)
    kernel, bias = linear_head(FEATURES, task.training_targets(labels), task)
    assert np.abs(FEATURES @ kernel + bias - task.training_targets(labels)).mean() < 0.1
