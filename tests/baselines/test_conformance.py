"""What every registered method must do."""

from collections import defaultdict

import keras
import numpy as np
import pytest
import tensorflow as tf

import mldg_tf
from mldg_tf import UserError, baselines, data
from mldg_tf.models.stepped import SteppedModel
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.study.records import Job
from mldg_tf.study.runs import Runner
from tests.samples import blobs, compiled, flat, mlp

METHODS = {n: m for n, m in mldg_tf.learners.BY_NAME.items() if isinstance(m, mldg_tf.Method)}
# Each method, with the settings that turn its own noise off.
CASES = {
    **{
        name: {}
        for name in ("erm", "mldg", "mldg-gc", "mldg-gn", "pooled", "dsn", "tucker", "dica")
    },
    **{name: {} for name in ("per-source", "undo-bias", "dann", "coral", "groupdro", "fish")},
    **{name: {} for name in ("arm", "maml")},
    "dmtae": {"noise": 0.0},
}
IN_CI = ("erm", "mldg-gn", "dica", "dsn", "per-source", "tucker")
EVERY = pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in IN_CI else pytest.mark.slow) for n in CASES]
)
X, Y, SITE = blobs(4)


def test_every_method_is_in_the_suite():
    assert CASES.keys() == METHODS.keys()
    exported = {
        c for c in vars(baselines).values() if isinstance(c, type) and issubclass(c, SteppedModel)
    }
    assert exported <= {method.model for method in METHODS.values()}


@EVERY
def test_xla_equals_graph_mode_and_survives_saving_and_export(name, tmp_path):
    def fit(model):
        model.fit(X, Y, domains=SITE, steps_per_epoch=3, verbose=0)
        return model

    xla, graph = (
        fit(
            compiled(
                METHODS[name].build(mlp(), **CASES[name]),
                optimizer=keras.optimizers.SGD(0.1, 0.5),
                jit_compile=on,
            )
        )
        for on in (True, False)
    )
    assert not np.allclose(flat(graph.network), flat(mlp()), atol=1e-3)
    np.testing.assert_allclose(flat(xla), flat(graph), atol=1e-4)
    graph.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    loaded.export(tmp_path / "export", verbose=False)
    served = tf.saved_model.load(tmp_path / "export")
    np.testing.assert_allclose(served.serve(X), graph(X), atol=1e-4)
    np.testing.assert_allclose(flat(fit(loaded)), flat(fit(graph)), atol=1e-6)


def network(input_shape, outputs):
    middle = [
        keras.layers.Dense(16, "relu", kernel_regularizer=keras.regularizers.L2(1e-5)),
        keras.layers.Dropout(0.1),
    ]
    return keras.Sequential([keras.Input(input_shape), *middle, keras.layers.Dense(outputs)])


@EVERY
def test_learns_and_ignores_the_target_and_earlier_runs(name, tmp_path):
    target, random, compiled_steps = SITE == "site3", np.random.default_rng(0), defaultdict(dict)
    noisy = np.where(target[:, None], random.normal(size=X.shape), X), np.where(target, Y[::-1], Y)
    weights = []
    for x, y in (noisy, (X, Y)):
        dataset = data.from_arrays(x, y, SITE)
        runner = Runner(dataset, Recipe(network=network, steps=100))
        runner.compiled = compiled_steps
        job = Job(METHODS[name], METHODS[name].default_settings(0.02), 1, ("site3",))
        trained, record = runner.train(job)
        outcome = runner.score(job, trained, record)
        weights.append(flat(trained.model))
    np.testing.assert_array_equal(*weights)
    assert outcome.targets["site3"]["score"] >= 0.9
    trained.model.save(tmp_path / "m.keras")
    answers = np.asarray(keras.saving.load_model(tmp_path / "m.keras")(X[target]))
    assert np.mean(answers.argmax(axis=1) == Y[target]) == outcome.targets["site3"]["score"]


@pytest.mark.parametrize("name", ["dica", "dmtae"])
def test_methods_for_classes_refuse_regression(name, tmp_path):
    with pytest.raises(UserError, match="regression"):
        mldg_tf.train(data.from_arrays(X, X[:, 0], SITE), method=name, output_dir=tmp_path)
    with pytest.raises(UserError, match="one class for each example"):
        compiled(METHODS[name].build(mlp())).fit(X, X[:, 0], domains=SITE)


@pytest.mark.parametrize("name", ["coral", "dann", "dsn", "dmtae"])
def test_methods_on_features_refuse_a_linear_network(name):
    linear = keras.Sequential([keras.Input([4]), keras.layers.Dense(3)])
    with pytest.raises(UserError, match="trainable layers before it"):
        compiled(METHODS[name].build(linear)).fit(X, Y, domains=SITE)
