"""Where Keras documents a behaviour, our models have it too."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from mldg_tf import ERM, MLDG, UserError, baselines, callbacks, data
from tests.samples import blobs, compiled, flat, mlp

X, Y, SITE = blobs()


def test_train_on_batch_equals_that_of_keras():
    weights = np.linspace(0, 2, len(X), dtype="float32")
    stock, ours = mlp(), ERM(mlp())
    for model, more in ((stock, {}), (ours, {"domains": SITE})):
        compiled(model, optimizer=keras.optimizers.SGD(0.3, use_ema=True))
        for _ in range(3):
            model.train_on_batch(X, Y, weights, **more)
    np.testing.assert_allclose(flat(ours.network), flat(stock), atol=1e-5)


def test_evaluate_before_fit_takes_a_numpy_metric():
    def size(y, outputs):
        return tf.ensure_shape(tf.numpy_function(np.max, [y], y.dtype), [])

    assert compiled(MLDG(mlp()), metrics=[size]).evaluate(X, Y, verbose=0)[1] == 2


def test_validation_labels_in_a_series():
    validation = {"validation_data": (X, pd.Series(Y)), "validation_domains": SITE}
    model, watch = compiled(ERM(mlp())), [callbacks.DomainValidation()]
    assert "val_worst_loss" in model.fit(X, Y, domains=SITE, callbacks=watch, **validation).history


def test_fish_counts_each_step_once():
    model = compiled(baselines.Fish(mlp()))
    model.fit(X, Y, domains=SITE, steps_per_epoch=5, verbose=0)
    assert int(model.optimizer.iterations) == 5


def test_a_strategy_with_one_device_changes_nothing():
    plain = compiled(MLDG(mlp(), alpha=0.1, beta=1, seed=0))
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        mirrored = compiled(MLDG(mlp(), alpha=0.1, beta=1, seed=0))
    for model in (plain, mirrored):
        model.fit(X, Y, domains=SITE, verbose=0)
    np.testing.assert_allclose(flat(mirrored.network), flat(plain.network), atol=1e-4)


@pytest.mark.parametrize("kind", baselines.BY_NAME.values())
def test_baselines_refuse_replicas(kind, monkeypatch):
    model, strategy = compiled(kind(mlp())), tf.distribute.MirroredStrategy(["CPU:0"])
    monkeypatch.setattr(type(strategy), "num_replicas_in_sync", 2)
    monkeypatch.setattr(kind, "distribute_strategy", strategy)
    with pytest.raises(UserError, match="one device"):
        model.fit(X, Y, domains=SITE, verbose=0)


def test_mistakes_are_named_in_the_users_terms():
    with pytest.raises(UserError, match="sparse loss"):
        compiled(MLDG(mlp()), loss="categorical_crossentropy").fit(X, Y, domains=SITE)
    examples = tf.data.Dataset.from_tensor_slices((X, Y))
    with pytest.raises(UserError, match="unbatched"):
        data.episodes({"a": examples.batch(7)})
    with pytest.raises(UserError, match="unbatched"):
        compiled(ERM(mlp())).fit(data.episodes({"a": examples.batch(8, drop_remainder=True)}))
