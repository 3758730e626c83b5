"""The models as Keras models."""

import os

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import mldg_tf
from mldg_tf import ERM, MLDG, UserError
from tests import samples
from tests.samples import blobs, compiled, flat, mlp

X, Y, SITE = blobs()


def fit(model, **options):
    return model.fit(X, Y, **{"domains": SITE, "verbose": 0, **options}).history


@pytest.mark.parametrize("variant", ["vanilla", "gc", "gn"])
def test_learns_then_evaluates_and_predicts_without_domains(variant):
    network = mlp()
    model = compiled(MLDG(network, variant), metrics=["accuracy"])
    history = fit(model, epochs=12, validation_split=0.2)
    own = {"meta_objective", "alpha", "beta"}
    assert set(history) == {"loss", "accuracy", "val_loss", "val_accuracy", *own}
    x, y, _ = blobs(seed=1)
    loss, accuracy = model.evaluate(x, y, verbose=0)
    assert accuracy > 0.95
    assert loss < 0.3
    np.testing.assert_allclose(model.predict(x, verbose=0), network(x), atol=1e-5)


@pytest.mark.parametrize("xla", [False, True])
def test_an_epoch_takes_exactly_its_steps_however_they_are_grouped(xla):
    weights = []
    for group in (1, 5, "auto"):
        model = MLDG(mlp(keras.layers.Dropout(0.3)), seed=1)
        fit(
            compiled(model, steps_per_execution=group, jit_compile=xla),
            steps_per_epoch=67,
            epochs=2,
        )
        assert int(model.optimizer.iterations) == model.steps_taken == 134
        weights.append(flat(model.network))
    np.testing.assert_allclose(weights[1:], [weights[0]] * 2, atol=1e-4)


def test_default_epoch_covers_the_examples_once():
    model = compiled(ERM(mlp()))
    fit(model, batch_size=10)  # Three of each domain.
    assert model.steps_taken == 14


def test_steps_are_grouped_unless_a_callback_needs_each(tmp_path):
    class Calls(keras.callbacks.Callback):
        needs_every_batch = False

        def on_train_begin(self, logs=None):
            self.ends = []

        def on_train_batch_end(self, batch, logs=None):
            self.ends.append(batch)

    model, calls = compiled(ERM(mlp())), Calls()
    stock = [
        keras.callbacks.TensorBoard(tmp_path),
        keras.callbacks.ModelCheckpoint(tmp_path / "m.keras"),
    ]
    fit(model, steps_per_epoch=7, callbacks=[calls, *stock])
    assert calls.ends == [6]
    fit(
        model,
        steps_per_epoch=7,
        callbacks=[
            calls,
            keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: None),
        ],
    )
    assert calls.ends == list(range(7))
    fit(compiled(model, steps_per_execution=3), steps_per_epoch=7, callbacks=[calls])
    assert calls.ends == [2, 5, 6]


def test_xla_follows_the_layers_unless_the_user_chooses():
    conv = [keras.layers.Reshape((8, 1)), keras.layers.DepthwiseConv1D(3), keras.layers.Flatten()]
    assert compiled(MLDG(mlp())).jit_compile
    assert compiled(MLDG(mlp(*conv))).jit_compile == bool(tf.config.get_visible_devices("GPU"))
    assert compiled(MLDG(mlp(*conv)), jit_compile=True).jit_compile
    assert not compiled(MLDG(mlp()), jit_compile=False).jit_compile


def test_a_metric_that_xla_lacks_still_works():
    def hits(y, logits):
        found = tf.numpy_function(lambda a: a.argmax(1), [logits], tf.int64)
        return tf.reduce_mean(tf.cast(tf.cast(found, y.dtype) == y, tf.float32))

    assert fit(compiled(MLDG(mlp()), metrics=[hits]), epochs=10)["hits"][-1] > 0.9


def test_changing_alpha_and_beta_compiles_nothing():
    class Counting(MLDG):
        traces = 0

        def train_step(self, data):
            type(self).traces += 1
            return super().train_step(data)

    model = compiled(Counting(mlp(), beta=1.0))
    first, traces = fit(model), Counting.traces
    model.alpha, model.beta = 0.5, 0.0
    second = fit(model, steps_per_epoch=3)
    assert Counting.traces == traces
    assert first["meta_objective"][0] > first["loss"][0]
    assert second["meta_objective"] == pytest.approx(second["loss"])


def test_split_is_fresh_and_never_overlaps_in_compiled_steps():
    roles = tf.Variable(tf.zeros([200, 2, 4]))

    class Recording(MLDG):
        def meta_losses(self, *args):
            losses = super().meta_losses(*args)
            tags = [tf.reduce_max(loss.x, axis=0) for loss in losses]
            roles.scatter_nd_update([[self.clock.value[1]]], [tf.stack(tags)])
            return losses

    x = np.eye(4, dtype="float32")[np.arange(40) % 4]
    model = compiled(Recording(mlp(), num_meta_test=2))
    model.fit(x, np.zeros(40), domains=x.argmax(1), steps_per_epoch=200, verbose=0)
    np.testing.assert_array_equal(roles.numpy().sum(axis=1), 1)
    assert len(np.unique(roles[:, 1], axis=0)) == 6


def test_dropout_changes_by_step_and_batchnorm_updates_once_from_meta_train():
    x, y = np.ones((4, 4), "float32"), np.zeros(4)
    model = compiled(MLDG(mlp(keras.layers.Dropout(0.5))), rate=0.0)
    assert len(set(model.fit(x, y, domains=[0, 0, 1, 1], epochs=4, verbose=0).history["loss"])) > 2
    norm = keras.layers.BatchNormalization(momentum=0.9)
    model = compiled(MLDG(keras.Sequential([keras.Input([4]), norm, keras.layers.Dense(3)])))
    model.train_on_batch(x * [[1], [1], [5], [5]], y, domains=[0, 0, 1, 1])
    assert round(float(norm.moving_mean[0]), 5) in (0.1, 0.5)
    np.testing.assert_allclose(norm.moving_variance, 0.9)  # Within one domain, nothing varies.


@pytest.mark.parametrize("trainable", [True, False])
def test_what_batchnorm_changes_and_that_scoring_ignores_the_batch(trainable):
    norm = keras.layers.BatchNormalization(trainable=trainable)
    model = compiled(MLDG(mlp(norm), alpha=0.1, beta=1.0), run_eagerly=True)
    before = norm.get_weights()
    fit(model, steps_per_epoch=1)
    changed = [(old != new).any() for old, new in zip(before, norm.get_weights(), strict=True)]
    assert changed == [trainable] * 4
    whole = model.evaluate(X, Y, batch_size=len(X), verbose=0)
    assert model.evaluate(X[::-1], Y[::-1], batch_size=40, verbose=0) == pytest.approx(whole, 1e-5)


def test_examples_of_different_domains_need_no_pairing():
    def trained(rows):
        model = compiled(
            MLDG(mlp(), alpha=0.5, beta=1.0, seed=0), optimizer="sgd", run_eagerly=True
        )
        model.train_on_batch(X[rows], Y[rows], domains=SITE[rows])
        return flat(model.network)

    first_reversed = np.r_[39:-1:-1, 40 : len(X)]
    np.testing.assert_allclose(trained(first_reversed), trained(slice(None)), atol=1e-6)


def test_classes_counted_from_one_are_refused_before_any_step():
    model = compiled(MLDG(mlp()))
    before = flat(model.network)
    with pytest.raises(UserError, match=r"from 0 to 2\. Received: class 3"):
        model.fit(X, np.r_[Y[:-1], 3], domains=SITE, verbose=0)
    np.testing.assert_array_equal(flat(model.network), before)


@pytest.mark.parametrize("nested", [list, lambda both: dict(zip("ba", both, strict=True))])
def test_a_class_without_an_output_is_refused_among_several_outputs(nested):
    inputs = keras.Input([4])
    outputs = [keras.layers.Dense(n, name=name)(inputs) for name, n in (("b", 1), ("a", 2))]
    model = MLDG(keras.Model(inputs, outputs))
    model.compile("adam", nested(["mae", "sparse_categorical_crossentropy"]))
    with pytest.raises(UserError, match=r"from 0 to 1\. Received: class 2"):
        model.fit(X, [X[:, 0] + 9, Y], domains=SITE, verbose=0)


def test_dict_inputs_named_outputs_and_data_frames():
    inputs = {"a": keras.Input([4]), "b": keras.Input([], dtype="int32")}
    joined = keras.layers.Concatenate()([inputs["a"], keras.layers.Embedding(3, 2)(inputs["b"])])
    outputs = [
        keras.layers.Dense(3, "softmax", name="kind")(joined),
        keras.layers.Dense(1, name="size")(joined),
    ]
    model = MLDG(keras.Model(inputs, outputs), "gn")
    losses = {"kind": "sparse_categorical_crossentropy", "size": "mae"}
    model.compile(keras.optimizers.AdamW(0.05), losses, metrics={"kind": "accuracy"})
    history = model.fit(
        {"a": pd.DataFrame(X), "b": Y}, [Y, X[:, 0]], domains=pd.Series(SITE), epochs=15, verbose=0
    ).history
    assert history["kind_accuracy"][-1] > 0.95
    assert history["loss"][-1] == pytest.approx(
        history["kind_loss"][-1] + history["size_loss"][-1], rel=1e-4
    )


def test_class_weight_equals_the_same_sample_weights():
    by_class, by_sample, plain = (compiled(MLDG(mlp(), seed=0)) for _ in range(3))
    fit(by_class, class_weight={0: 5.0, 1: 0.5})
    fit(by_sample, sample_weight=np.array([5, 0.5, 1], "float32")[Y])
    fit(plain)
    np.testing.assert_allclose(flat(by_class.network), flat(by_sample.network), atol=1e-6)
    assert not np.allclose(flat(by_class.network), flat(plain.network), atol=1e-3)


def test_fits_episodes_of_tf_data():
    sets = {
        s: tf.data.Dataset.from_tensor_slices((X[s == SITE], Y[s == SITE])) for s in np.unique(SITE)
    }
    model = compiled(MLDG(mlp()), metrics=["accuracy"])
    episodes = mldg_tf.data.episodes(sets, per_domain=8)
    history = model.fit(episodes, epochs=10, validation_data=sets["site0"].batch(16), verbose=0)
    assert model.steps_taken == 50
    assert history.history["val_accuracy"][-1] > 0.95


def test_saved_model_reloads_in_a_fresh_process_and_trains_on_identically(tmp_path):
    model = MLDG(mlp(keras.layers.Dropout(0.2)), "gn", alpha=0.2, num_meta_test=2, adapt=["head"])
    fit(compiled(model, metrics=["accuracy"]))
    model.beta = 0.03
    model.save(tmp_path / "m.keras")
    fit(model)
    printed = samples.python(
        "import sys, keras, numpy, mldg_tf\n"
        "from tests import samples\n"
        "m = keras.saving.load_model(sys.argv[1] + '/m.keras')\n"
        "x, y, site = samples.blobs()\n"
        "m.fit(x, y, domains=site, verbose=0)\n"
        "numpy.save(sys.argv[1] + '/w.npy', samples.flat(m.network))\n"
        "print(m.variant, m.alpha, m.beta, m.num_meta_test, m.second_order)",
        tmp_path,
    )
    assert printed.split() == ["gn", "0.2", "0.03", "2", "True"]
    np.testing.assert_array_equal(np.load(tmp_path / "w.npy"), flat(model.network))


@keras.saving.register_keras_serializable(package="tests")
class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.hidden, self.head = keras.layers.Dense(8, "relu"), keras.layers.Dense(3)

    def call(self, x):
        return self.head(self.hidden(x))


@pytest.mark.parametrize("build", [mlp, Subclassed])
def test_saves_and_exports(build, tmp_path):
    model = compiled(MLDG(build()))
    fit(model)
    model.save(tmp_path / "m.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "m.keras")(X), model(X))
    model.export(tmp_path / "export", verbose=False)
    served = tf.saved_model.load(tmp_path / "export")
    np.testing.assert_allclose(served.serve(X), model(X), atol=1e-6)


def test_loss_scale_does_not_leak_into_the_update():
    weights = []
    for scale in (1.0, 1024.0):
        optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.1), scale)
        model = compiled(MLDG(mlp(), "gn", seed=0), optimizer=optimizer)
        fit(model)
        weights.append(flat(model.network))
    np.testing.assert_allclose(*weights, atol=1e-6)
    assert not np.allclose(weights[0], flat(mlp()), atol=1e-3)


@pytest.mark.parametrize(
    ("options", "fitting", "message"),
    [
        ({"variant": "gc", "second_order": False}, {}, "variant='gc', second_order=False"),
        ({"variant": "gn", "second_order": False}, {}, "variant='gn', second_order=False"),
        ({"variant": "gnn"}, {}, "vanilla, gc, gn"),
        ({"alpha": -1}, {}, "alpha"),
        ({"num_meta_test": 3}, {}, "num_meta_test=3"),
        ({"adapt": "tail"}, {}, "head"),
        ({}, {"domains": ["a"] * len(X)}, "1 source domain"),
        ({}, {"domains": None}, "domains="),
        ({}, {"domains": SITE[1:]}, "one entry"),
        ({}, {"domains": [None, *SITE[1:]]}, "example 0 is missing"),
        ({}, {"sample_weight": np.full(len(X), np.nan)}, "became nan"),
    ],
)
def test_refusals(options, fitting, message):
    with pytest.raises(UserError, match=message):
        fit(compiled(MLDG(mlp(), **options)), **fitting)


@pytest.mark.slow
def test_refuses_another_backend():
    code = (
        "import keras\nkeras.backend.backend = lambda: 'jax'\n"
        "try:\n  import mldg_tf\nexcept ValueError as e:\n  print(e)"
    )
    assert "backend='jax'" in samples.python(code, env=os.environ)
