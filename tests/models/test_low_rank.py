"""The step with factored kernels against the plain one."""

import keras
import numpy as np
import pytest

import mldg_tf
from mldg_tf.meta import low_rank
from tests import samples

pytestmark = pytest.mark.usefixtures("float64")


def awkward_network():
    """One dense layer is called twice, and one is regularized, so that its kernel is read whole."""
    keras.utils.set_random_seed(0)
    shared, inputs = keras.layers.Dense(6, "tanh", use_bias=False), keras.Input([4])
    x = keras.layers.Dense(6, "tanh")(inputs)
    x = keras.layers.Dense(6, "tanh", kernel_regularizer="l2")(shared(shared(x)))
    return keras.Model(inputs, keras.layers.Dense(3)(x))


@pytest.mark.parametrize(
    "options", [{}, {"variant": "gc"}, {"variant": "gn"}, {"second_order": False}], ids=str
)
def test_the_update_is_the_same(options, monkeypatch):
    x, y, domains = samples.blobs()
    found, products = [], []
    times = low_rank.Kernel.times
    monkeypatch.setattr(low_rank.Kernel, "times", lambda *a: products.append(1) or times(*a))
    for factored in (False, True):
        monkeypatch.setattr(low_rank, "pays", lambda *_, answer=factored: answer)
        model = mldg_tf.MLDG(awkward_network(), alpha=0.3, beta=0.7, seed=0, **options)
        samples.compiled(model, optimizer=keras.optimizers.SGD(1.0), run_eagerly=True)
        model.train_on_batch(x, y, domains=domains)
        found.append(samples.flat(model.network))
        assert bool(products) == factored
    np.testing.assert_allclose(*found, atol=1e-12)


def test_factors_are_for_wide_layers_small_batches_and_known_objectives():
    assert low_rank.pays((768, 256), 64, 32, "vanilla")
    assert not low_rank.pays((256, 7), 64, 32, "vanilla")
    assert not low_rank.pays((768, 256), 2048, 1024, "vanilla")
    assert not low_rank.pays((768, 256), 64, 32, "a user's own")


class Cell(keras.layers.Layer):
    state_size = 3

    def build(self, shape):
        self.dense = keras.layers.Dense(3, "tanh")
        self.dense.build((None, 4))

    def call(self, x, states):
        state = self.dense(inputs=keras.ops.concatenate([x, states[0]], axis=1))
        return state, [state]


def test_a_dense_layer_inside_a_loop_still_takes_the_inner_step(monkeypatch):
    (x, y, domains), found = samples.blobs(), []
    for factored in (False, True):
        monkeypatch.setattr(low_rank, "pays", lambda *_, answer=factored: answer)
        keras.utils.set_random_seed(0)
        network = keras.Sequential([keras.Input([4, 1]), keras.layers.RNN(Cell())])
        model = mldg_tf.MLDG(network, alpha=0.3, beta=0.7, seed=0)
        samples.compiled(model, optimizer=keras.optimizers.SGD(1.0))
        model.train_on_batch(x[..., None], y, domains=domains)
        found.append(samples.flat(network))
    np.testing.assert_allclose(*found, atol=1e-12)
