"""Many kinds of model against an oracle that uses only stock Keras and first derivatives."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import ops

from mldg_tf import MLDG, UserError
from tests import samples
from tests.models import zoo
from tests.models.test_exactness import seed_with_order

ALPHA, HALF = 0.1, zoo.N // 2
IN_CI = (
    "u-net",
    "batch norm",
    "slicing",
    "overlapping max pooling",
    "custom gradient that stops",
    "shared, frozen and unused",
)


def trainable(network):
    return np.concatenate([variable.numpy().ravel() for variable in network.trainable_weights])


def oracle(case):
    """Returns the exact gradient of F + G(theta'), and the size of its second-order term."""
    network, data = case.network(), case.data()
    network.compile(loss=case.loss)
    network(data[0])
    theta, variables = trainable(network), network.trainable_weights

    def assign(at):
        for variable, part in zip(
            variables, np.split(at, np.cumsum([np.prod(v.shape) for v in variables])), strict=False
        ):
            variable.assign(part.reshape(variable.shape))

    def gradient(at, rows):
        assign(at)
        x, y, weight = (None if a is None else tf.constant(a[rows]) for a in data)
        with tf.GradientTape() as tape:
            loss = network.compute_loss(x, y, network(x, training=True), weight)
        grads = tape.gradient(loss, [v.value for v in variables], unconnected_gradients="zero")
        return np.concatenate([np.ravel(tf.convert_to_tensor(g)) for g in grads])

    train, test = slice(HALF), slice(HALF, None)
    f_grad = gradient(theta, train)
    norms = [
        a for a in network.layers if isinstance(a, keras.layers.BatchNormalization) and a.trainable
    ]
    if norms:
        return batch_norm_oracle(theta, data, lambda at: gradient(at, train)), np.linalg.norm(
            f_grad
        ) * ALPHA
    g_grad = gradient(theta - ALPHA * f_grad, test)
    step = (1e-6 if case.tolerance < 1e-4 else 1e-3) / np.linalg.norm(g_grad)
    product = (gradient(theta + step * g_grad, train) - gradient(theta - step * g_grad, train)) / (
        2 * step
    )
    return f_grad + g_grad - ALPHA * product, ALPHA * np.linalg.norm(product)


def batch_norm_oracle(theta, data, f_gradient):
    """In NumPy: the meta-test pass is normalised by the meta-train statistics at theta."""
    (x, y, _), cuts = data, np.cumsum([20, 5, 5, 5, 25, 5, 15])

    def hidden(at, rows):
        return np.tanh(x[rows] @ at[:20].reshape(4, 5) + at[20:25])

    def loss(at, rows, source):
        _, _, gamma, beta, w2, b2, w3, b3 = np.split(at, cuts)
        normal = gamma * (hidden(at, rows) - source.mean(0)) / np.sqrt(source.var(0) + 1e-3) + beta
        return np.mean(
            (np.tanh(normal @ w2.reshape(5, 5) + b2) @ w3.reshape(5, 3) + b3 - y[rows]) ** 2
        )

    def objective(at):
        source = hidden(at, slice(HALF))
        return loss(at, slice(HALF), source) + loss(
            at - ALPHA * f_gradient(at), slice(HALF, None), source
        )

    return (
        np.array([objective(theta + h) - objective(theta - h) for h in 1e-6 * np.eye(len(theta))])
        / 2e-6
    )


def update(case, compiling, **options):
    network, (x, y, weight) = case.network(), case.data()
    network(x)
    before = trainable(network)
    model = MLDG(network, **{"alpha": ALPHA, "beta": 1, "seed": seed_with_order([0, 1]), **options})
    model.compile(keras.optimizers.SGD(1.0), case.loss, **compiling)
    history = model.fit(
        x, y, sample_weight=weight, domains=np.arange(zoo.N) // HALF, batch_size=zoo.N, verbose=0
    )
    return before - trainable(network), history.history


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in IN_CI else pytest.mark.slow) for n in zoo.CASES]
)
def test_exact_or_refused_by_name(name, monkeypatch):
    case = zoo.CASES[name]
    if case.refused:
        with pytest.raises(UserError, match=f"{case.refused}.*second_order=False"):
            update(case, {})
        assert np.abs(update(case, {}, second_order=False)[0]).max() > 0
        return
    expected, second_order_size = oracle(case)
    for xla in (False, True):
        # Preferred and not forced, so that an operation which XLA lacks runs in graph mode.
        monkeypatch.setattr(MLDG, "prefers_xla", lambda _, xla=xla: xla)
        found, _ = update(case, {})
        assert np.linalg.norm(found - expected) < case.tolerance * second_order_size, f"{xla=}"


def test_tensorflow_is_left_as_it_was():
    before = ops._gradient_registry.lookup("ResizeBilinear")
    update(zoo.CASES["bilinear resize"], {"jit_compile": False})
    assert ops._gradient_registry.lookup("ResizeBilinear") is before


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("options", "xla"),
    [
        ({"variant": "vanilla", "inner_steps": 2}, False),
        ({"variant": "vanilla", "second_order": False}, False),
        pytest.param({"variant": "gc"}, True, marks=pytest.mark.slow),
        ({"variant": "gn", "adapt": "last"}, True),
    ],
    ids=str,
)
def test_micro_batches_give_the_same_update_and_logs(options, xla):
    case = zoo.Case(
        lambda: [zoo.dense(kernel_regularizer="l2"), zoo.dense(name="last")], weighted=True
    )
    whole, parts = (
        update(case, {"jit_compile": xla, "metrics": ["mae"]}, micro_batch_size=size, **options)
        for size in (None, 3)
    )
    np.testing.assert_allclose(parts[0], whole[0], atol=1e-12)
    np.testing.assert_allclose(
        [parts[1][name] for name in whole[1]], list(whole[1].values()), rtol=1e-6
    )


def test_micro_batches_refuse_what_couples_examples():
    with pytest.raises(UserError, match=r"Freeze.*batch_normalization"):
        update(zoo.CASES["batch norm"], {}, micro_batch_size=2)
    with pytest.raises(UserError, match="mean over examples"):
        update(
            zoo.Case(lambda: [], loss=keras.losses.Huber(reduction="sum")), {}, micro_batch_size=2
        )


@pytest.mark.parametrize(
    ("policy", "tolerance"), [("mixed_float16", 0.01), ("mixed_bfloat16", 0.05)]
)
def test_mixed_precision_follows_the_float32_update(policy, tolerance):
    case = zoo.Case(
        lambda: [zoo.dense()],
        loss=lambda y, found: 1e-3 * keras.losses.mean_squared_error(y, found),
    )
    options = {"variant": "gn", "alpha": 100, "beta": 1000}
    expected, _ = update(case, {}, **options)
    keras.config.set_dtype_policy(policy)
    try:
        found, _ = update(case, {}, **options)
    finally:
        keras.config.set_dtype_policy("float32")
    assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)


def test_clipping_accumulation_and_ema_act_on_the_meta_gradient():
    x, y, site = samples.blobs()

    def moved(steps, **options):
        model = samples.compiled(
            MLDG(samples.mlp(), seed=0), optimizer=keras.optimizers.SGD(1.0, **options)
        )
        model.fit(x, y, domains=site, steps_per_epoch=steps, verbose=0)
        return np.linalg.norm(samples.flat(model.network) - samples.flat(samples.mlp()))

    assert moved(1, global_clipnorm=0.01) == pytest.approx(0.01, rel=1e-3)
    assert moved(2, gradient_accumulation_steps=3) == 0 < moved(3, gradient_accumulation_steps=3)
    assert moved(5, use_ema=True, ema_momentum=1.0) == pytest.approx(moved(1), rel=1e-4)


def test_divergence_names_its_cause_and_keeps_the_last_good_checkpoint(tmp_path):
    x, y, site = samples.blobs()
    model = samples.compiled(MLDG(samples.mlp()), optimizer="sgd")
    hooks = [
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.1 if epoch == 0 else float("inf")),
        keras.callbacks.ModelCheckpoint(tmp_path / "m.keras"),
    ]
    with pytest.raises(UserError, match="data is finite"):
        model.fit(x, y, domains=site, epochs=2, steps_per_epoch=1, callbacks=hooks, verbose=0)
    assert np.isfinite(samples.flat(keras.saving.load_model(tmp_path / "m.keras"))).all()


def test_an_lstm_trains_where_tensorflow_has_one_thread():
    code = """
import keras, numpy as np, tensorflow as tf, mldg_tf
tf.config.threading.set_inter_op_parallelism_threads(1)
model = mldg_tf.MLDG(keras.Sequential([keras.Input([5, 2]), keras.layers.LSTM(1)]), alpha=1, beta=1)
model.compile("sgd", "mse")
model.fit(np.ones((4, 5, 2)), np.ones(4), domains=[0, 1] * 2, steps_per_epoch=3, verbose=0)
print(model.steps_taken)
"""
    command, options = [sys.executable, "-c", code], {"env": samples.environment(), "timeout": 120}
    assert subprocess.check_output(command, text=True, **options) == "3\n"
