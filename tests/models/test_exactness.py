"""The update that `fit` makes, against values worked by hand and a NumPy oracle."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

import mldg_tf
from mldg_tf.data.batching import sampling
from tests import samples

pytestmark = pytest.mark.usefixtures("float64")
MODES = pytest.mark.parametrize("xla", [False, True], ids=["graph", "xla"])


def seed_with_order(order):
    def first_order(seed):
        return sampling.draw_domains(seed, np.arange(1), len(order), len(order))[0].tolist()

    return next(seed for seed in itertools.count() if first_order(seed) == order)


def one_step(model, x, y, domains, xla):
    """Returns the gradient that one SGD step followed, and the logs."""
    before = samples.flat(model.network)
    model.compile(optimizer=keras.optimizers.SGD(1.0), loss="mse", jit_compile=xla)
    history = model.fit(x, y, domains=domains, batch_size=len(x), verbose=0)
    return before - samples.flat(model.network), history.history


@MODES
@pytest.mark.parametrize(
    ("options", "value", "gradient"),
    [
        ({"variant": "vanilla"}, 14.13, (4.96, 10.94)),
        ({"variant": "vanilla", "second_order": False}, 14.13, (6, 14.4)),
        ({"variant": "gc"}, 20.913699, (6.997605, 17.992502)),
        ({"variant": "gn"}, 79.56, (-1.88, 66.08)),
    ],
)
def test_worked_values(options, value, gradient, xla):
    # As mean squared errors: F = a^2 + ab + 2b^2 and G = (a - 1)^2 + 3(b + 1)^2.
    x = np.sqrt(2) * np.array([[1, 0.5], [0, np.sqrt(1.75)], [1, 0], [0, np.sqrt(3)]])
    y = np.sqrt(2) * np.array([0, 0, 1, -np.sqrt(3)])
    network = keras.Sequential([keras.Input([2]), keras.layers.Dense(1, use_bias=False)])
    network.set_weights([np.array([[2.0], [1.0]])])
    model = mldg_tf.MLDG(network, alpha=0.1, beta=1, seed=seed_with_order([0, 1]), **options)
    found, logs = one_step(model, x, y, ["f", "f", "g", "g"], xla)
    np.testing.assert_allclose(found, gradient, atol=1e-6)
    assert logs["meta_objective"] == pytest.approx([value], abs=1e-5)
    assert logs["loss"] == pytest.approx([8])


def loss_and_gradient(theta, x, y):
    """A 3-4-1 tanh network's squared error, differentiated by hand."""
    w1, b1, w2, b2 = theta[:12].reshape(3, 4), theta[12:16], theta[16:20], theta[20]
    hidden = np.tanh(x @ w1 + b1)
    error = hidden @ w2 + b2 - y
    out = 2 * error / len(y)
    back = np.outer(out, w2) * (1 - hidden**2)
    return np.mean(error**2), np.r_[(x.T @ back).ravel(), back.sum(0), hidden.T @ out, out.sum()]


def objective(theta, train, test, variant, alpha, beta, inner_steps=1, adapt=None, **_):
    moved = np.arange(21) >= (16 if adapt else 0)
    f, f_grad = loss_and_gradient(theta, *train)
    adapted = theta
    for _ in range(inner_steps):
        adapted = adapted - alpha * moved * loss_and_gradient(adapted, *train)[1]
    g, g_grad = loss_and_gradient(theta if variant == "gc" else adapted, *test)
    f_grad, g_grad = f_grad[moved], g_grad[moved]
    cosine = f_grad @ g_grad / np.linalg.norm(f_grad) / np.linalg.norm(g_grad)
    return f + beta * {"vanilla": g, "gc": g - alpha * cosine, "gn": g_grad @ g_grad}[variant]


def error_against_finite_differences(xla, **options):
    random = np.random.default_rng(0)
    x, y, domains = random.normal(size=(20, 3)), random.normal(size=20), np.arange(20) // 5
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(4, "tanh"), keras.layers.Dense(1, name="head")]
    network = keras.Sequential([keras.Input([3]), *layers])
    theta, order = samples.flat(network), [2, 0, 3, 1]
    options = {"alpha": 0.3, "beta": 0.7, "num_meta_test": 1, **options}
    tested = np.isin(domains, order[-options["num_meta_test"] :])
    parts = (x[~tested], y[~tested]), (x[tested], y[tested])
    expected = [
        (objective(theta + h, *parts, **options) - objective(theta - h, *parts, **options)) / 2e-6
        for h in 1e-6 * np.eye(21)
    ]
    model = mldg_tf.MLDG(network, seed=seed_with_order(order), **options)
    found, _ = one_step(model, x, y, domains, xla)
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@MODES
@pytest.mark.parametrize(
    "options",
    [
        {"variant": "vanilla"},
        {"variant": "gc"},
        {"variant": "gn"},
        {"variant": "vanilla", "num_meta_test": 2, "inner_steps": 3},
        {"variant": "gc", "num_meta_test": 3, "adapt": "head"},
        {"variant": "gn", "adapt": ["head"], "inner_steps": 2},
    ],
    ids=str,
)
def test_update_matches_finite_differences(options, xla):
    assert error_against_finite_differences(xla, **options) < 1e-7


@pytest.mark.parametrize("variant", ["vanilla", "gc", "gn"])
def test_oracle_notices_a_dropped_second_order_term(variant, monkeypatch):
    exact = mldg_tf.meta.derivatives.value_and_grad
    monkeypatch.setattr(
        mldg_tf.meta.derivatives,
        "value_and_grad",
        lambda loss, weights, **_: exact(loss, weights, second_order=False),
    )
    monkeypatch.setattr(mldg_tf.MLDG, "check_network", lambda *_: None)
    assert error_against_finite_differences(False, variant=variant) > 1e-2


def test_domains_weigh_the_same_whatever_their_size():
    network = keras.Sequential([keras.Input([1]), keras.layers.Dense(1, use_bias=False)])
    network.set_weights([np.zeros((1, 1))])
    y, domains = np.array([1.0] * 9 + [-3.0]), ["large"] * 9 + ["small"]
    balanced, _ = one_step(mldg_tf.ERM(network), np.ones((10, 1)), y, domains, False)
    network.set_weights([np.zeros((1, 1))])
    pooled, _ = one_step(mldg_tf.baselines.Pooled(network), np.ones((10, 1)), y, domains, False)
    assert [*balanced, *pooled] == pytest.approx([2, -1.2])


def test_registered_objective_with_a_regularizer():
    @mldg_tf.meta.register_objective("test_only", alpha=0.1, beta=1.0)
    def test_loss_alone(problem):
        return problem.test_loss(problem.adapt()[1])

    layer = keras.layers.Dense(1, use_bias=False, kernel_regularizer=tf.reduce_sum)
    network = keras.Sequential([keras.Input([1]), layer])
    network.set_weights([np.array([[2.0]])])
    model = mldg_tf.MLDG(network, "test_only", seed=seed_with_order([0, 1]))
    found, _ = one_step(model, np.ones((2, 1)), np.array([0.0, 1.0]), [0, 1], False)
    # F = w^2 + w and G = (w - 1)^2 + w, so w' = 1.5, G'(w') = 2 and dw'/dw = 0.8.
    assert found == pytest.approx([1.6])
