"""For each method, a test that fails if it becomes plain training."""

import itertools

import keras
import numpy as np
import pytest
import scipy.linalg
import tensorflow as tf

from mldg_tf import ERM, baselines
from mldg_tf.baselines import dann, dica, dsn
from mldg_tf.data.batching import sampling
from tests.samples import blobs, compiled, flat, mlp

X, Y, SITE = blobs(each=12)


def stepped(model, x=X, y=Y, domains=SITE, rate=1.0, loss=None, **options):
    """Takes SGD steps on whole domains."""
    compiled(
        model,
        optimizer=keras.optimizers.SGD(rate),
        jit_compile=False,
        **({"loss": loss} if loss else {}),
    )
    model.fit(x, y, domains=domains, **{"batch_size": len(x), "verbose": 0, **options})
    return model


def scalar(value):
    layer = keras.layers.Dense(
        1, use_bias=False, kernel_initializer=keras.initializers.Constant(value)
    )
    return keras.Sequential([keras.Input([1]), layer])


def test_coral_adds_the_gradient_of_the_pairwise_moment_gap():
    hidden = mlp().get_layer("hidden")
    with tf.GradientTape() as tape:
        moments = []
        for features in tf.split(hidden(X), 3):
            centred = features - tf.reduce_mean(features, 0)
            moments.append((tf.reduce_mean(features, 0), tf.transpose(centred) @ centred / 11))
        gaps = [
            tf.reduce_mean((a - b) ** 2)
            for s, t in itertools.combinations(moments, 2)
            for a, b in zip(s, t, strict=True)
        ]
        penalty = 5 * tf.add_n(gaps) / 3
    expected = tape.gradient(penalty, hidden.kernel)
    plain, coral = (
        stepped(m).network.get_weights()[0] for m in (ERM(mlp()), baselines.CORAL(mlp(), gamma=5))
    )
    np.testing.assert_allclose(plain - coral, expected, atol=1e-5)
    assert np.abs(expected).max() > 0.01


def test_group_dro_weights_grow_with_the_loss_and_steer_the_step():
    x, y = np.ones((2, 1)), np.array([1, -np.sqrt(2)])  # Losses of 1 and 2.
    frozen = stepped(baselines.GroupDRO(scalar(0), eta=0.1), x, y, [0, 1], 0.0, "mse", epochs=7)
    assert np.diff(frozen.parts.log_q.numpy()) == pytest.approx([0.7])
    q = np.exp([1, 2]) / np.exp([1, 2]).sum()
    moved = stepped(baselines.GroupDRO(scalar(0), eta=1), x, y, [0, 1], 1.0, "mse")
    assert flat(moved.network) == pytest.approx([2 * q @ y], abs=1e-5)


def test_fish_equals_sequential_steps_worked_by_hand():
    x, y, w = np.array([[1.0], [2.0]]), np.array([0.0, 2.0]), 2.0
    for domain in sampling.draw_domains(0, np.arange(1), 2, 2)[0]:
        w -= 0.1 * 2 * x[domain, 0] * (w * x[domain, 0] - y[domain])
    fish = stepped(baselines.Fish(scalar(2), epsilon=0.3, seed=0), x, y, [0, 1], 0.1, "mse")
    assert flat(fish.network) == pytest.approx([2 + 0.3 * (w - 2)])


def test_dann_reverses_the_gradient_into_the_features_only():
    head, features, ids = dann.domain_head(4, (5,), 3), tf.constant(X), np.repeat([0, 1, 2], 12)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(features)
        reversed_loss = dann.adversarial_loss(head, features, ids, 0.7)
        plain_loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(
            ids, head(features)
        )
    found, plain = (
        tape.gradient(v, [features, head.weights[0]]) for v in (reversed_loss, plain_loss)
    )
    np.testing.assert_allclose(found[0], -0.7 * plain[0], atol=1e-7)
    np.testing.assert_allclose(found[1], plain[1], atol=1e-7)
    erm, off, on = (
        flat(stepped(m, rate=0.3, epochs=3).network)
        for m in (ERM(mlp(), seed=0), *(baselines.DANN(mlp(), strength=s, seed=0) for s in (0, 1)))
    )
    np.testing.assert_allclose(off, erm, atol=1e-5)
    assert np.abs(on - erm).max() > 1e-3


def test_dsn_separates_codes_and_trains_each_private_encoder_on_its_own_domain():
    first, second = (
        np.float32([[[1, 0], [-1, 0], [1, 0], [-1, 0]]]),
        np.float32([[[1, 0], [1, 0], [-1, 0], [-1, 0]]]),
    )
    assert (dsn.overlap(first, first), dsn.overlap(first, second)) == (4, 0)

    def moved(**settings):
        before, after = (
            stepped(
                baselines.DSN(mlp(), seed=0, **settings),
                rate=rate,
                domains_per_batch=2,
                steps_per_epoch=1,
            )
            .parts.private[0]
            .numpy()
            for rate in (0.0, 1.0)
        )
        return set(np.flatnonzero(np.abs(after - before).sum(axis=(1, 2))))

    assert moved() == set(sampling.draw_domains(0, np.arange(1), 3, 2)[0])
    assert moved(reconstruction=0, difference=0) == set()


def test_dmtae_translates_between_domains_and_its_features_see_no_labels():
    x, y = np.r_[X[:12], X[:12, ::-1]], np.r_[Y[:12], Y[:12]]
    domains = np.repeat([0, 1], 12)
    model = compiled(baselines.DMTAE(mlp(), seed=0))
    model.fit(x, y, domains=domains, steps_per_epoch=300, verbose=0)
    kernel, bias = (weight.numpy()[1] for weight in model.parts.decoders)
    rebuilt = model.network.get_layer("hidden")(x[:12]) @ kernel + bias
    assert np.mean((rebuilt - x[12:]) ** 2) < 0.2 * np.mean((rebuilt - x[:12]) ** 2)
    encoders = [
        stepped(baselines.DMTAE(mlp(), seed=0, noise=noise), loss=loss).network.get_weights()[0]
        for loss, noise in (
            (None, 0.3),
            (keras.losses.SparseCategoricalCrossentropy(True, reduction="sum"), 0.3),
            (None, 0),
        )
    ]
    np.testing.assert_allclose(encoders[0], encoders[1], atol=1e-7)
    assert not np.allclose(encoders[0], encoders[2], atol=1e-4)


def test_undo_bias_follows_its_objective_and_predicts_without_offsets():
    x, y = np.ones((2, 1)), np.array([1.0, -3.0])
    model = stepped(baselines.UndoBias(scalar(0), penalty=2), x, y, [0, 1], 0.1, "mse", epochs=2)
    w, offsets = 0.0, np.zeros(2)
    for _ in range(2):
        own = w + offsets - y
        w, offsets = w - 0.1 * (np.sum(w - y) + own.sum()), offsets - 0.1 * (own + offsets)
    np.testing.assert_allclose(model.parts.offsets[0].numpy().ravel(), offsets, atol=1e-6)
    assert float(model(x)[0, 0]) == pytest.approx(w)


def test_tucker_starts_exact_at_full_rank_and_stays_within_its_ranks():
    def network():
        return mlp(
            keras.layers.Reshape((2, 2, 2)), keras.layers.Conv2D(4, 2), keras.layers.Flatten()
        )

    np.testing.assert_allclose(
        stepped(baselines.Tucker(network()), rate=0.0)(X), network()(X), atol=1e-5
    )
    model = stepped(baselines.Tucker(network(), rank=0.5, seed=0), rate=0.3, epochs=10)
    dense, conv, _ = map(np.asarray, model.slices(tf.eye(4)))
    for tensor, ranks in ((dense, {0: 2, 1: 2, 2: 2}), (conv, {0: 2, 3: 1, 4: 2})):
        for axis, rank in ranks.items():
            assert (
                np.linalg.matrix_rank(
                    np.moveaxis(tensor, axis, 0).reshape(tensor.shape[axis], -1), 1e-5
                )
                == rank
            )
    assert np.abs(dense[0] - dense[1]).max() > 1e-4
    np.testing.assert_allclose(model.network.get_weights()[0], dense[-1], atol=1e-6)


def test_per_source_routes_by_input_and_keeps_its_models_apart():
    random = np.random.default_rng(0)
    domains = np.repeat([0, 1], 100)
    x = (random.normal(size=(200, 4)) + np.outer(6 * domains - 3, [0, 0, 0, 1])).astype("float32")
    y = (x[:, 0] > 0) ^ (domains == 1)
    models = [compiled(baselines.PerSource(mlp(), seed=0)) for _ in range(2)]
    for model, labels in zip(models, (y, y & (domains == 0)), strict=True):
        model.fit(x, labels.astype(int), domains=domains, steps_per_epoch=100, verbose=0)
    assert np.mean(np.argmax(models[0](x), axis=1) == y) > 0.95
    assert np.mean(np.argmax(models[0].network(x), axis=1) == y) < 0.7
    np.testing.assert_array_equal(*(flat(model.network) for model in models))


def test_dica_solves_the_papers_n_by_n_problem():
    random, n = np.random.default_rng(0), 120
    domains, classes = np.arange(n) // 40, random.integers(0, 3, n)
    z = random.normal(size=(n, 5)) + np.outer(domains, [4, 0, 1, 0, 0]) + np.eye(5)[classes]
    _, found = dica.components(lambda rows: z[rows], classes, domains, 0.1)
    z, labels = z - z.mean(0), np.eye(3)[classes] - np.eye(3)[classes].mean(0)
    k, outputs = z @ z.T, labels @ labels.T
    q = np.where(domains[:, None] == domains, 2, -1) / (9 * 40**2)
    c = outputs @ np.linalg.inv(outputs + n * 1e-4 * np.eye(n)) @ k @ k
    values, vectors = scipy.linalg.eig(c / n, k @ q @ k + k + 0.1 * np.eye(n))
    expected = k @ vectors[:, np.argsort(-values.real)[:2]].real
    np.testing.assert_allclose(np.abs(z @ found), np.abs(expected / expected.std(0)), atol=1e-5)


def test_dica_hands_the_network_one_standardised_direction_per_spare_class():
    model = stepped(baselines.DICA(mlp(), seed=0))
    projected = np.asarray(model.parts.projection(X))
    np.testing.assert_allclose(projected.std(axis=0), [1, 1, 0, 0], atol=1e-3)
    np.testing.assert_allclose(model(X), model.network(projected), atol=1e-6)
