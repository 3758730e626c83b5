import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import assume, given
from hypothesis import strategies as st

from mldg_tf import MLDG
from mldg_tf.engine import convolution, execution
from tests.samples import compiled, flat


def derivatives(call, layer, x):
    """The outputs, and the gradient of the squared gradient, in the inputs and the weights."""
    wrt = [x, *(variable.value for variable in layer.weights)]
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = call(x)
            loss = tf.reduce_sum(tf.sin(y))
        norm = sum(tf.reduce_sum(g**2) for g in inner.gradient(loss, wrt))
    return [y, *outer.gradient(norm, wrt)]


def assert_matches_tensorflow(layer, shape, method):
    layer.build(shape)
    assert convolution.method_for(layer) is method
    x = tf.constant(np.random.default_rng(0).normal(size=shape), layer.dtype)
    ours = derivatives(lambda x: convolution.call(layer, None, x), layer, x)
    for found, expected in zip(ours, derivatives(layer, layer, x), strict=True):
        assert found.shape == expected.shape
        assert np.linalg.norm(found - expected) < 1e-4 * np.linalg.norm(expected)


@given(
    st.lists(st.tuples(st.integers(7, 10), *[st.integers(1, 3)] * 2), min_size=1, max_size=2),
    st.sampled_from(["valid", "same", "causal"]),
    st.sampled_from(["strides", "dilation_rate"]),
    st.booleans(),
)
def test_patches_match_tensorflow_to_second_order(axes, padding, spacing, use_bias):
    assume(padding != "causal" or len(axes) == 1)
    sizes, window, gaps = zip(*axes, strict=True)
    kind = keras.layers.Conv1D if len(axes) == 1 else keras.layers.Conv2D
    options = {"padding": padding, spacing: gaps, "use_bias": use_bias, "activation": "tanh"}
    layer = kind(18, window, bias_initializer="ones", **options)
    assert_matches_tensorflow(layer, (2, *sizes, 2), convolution.by_patches)


@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize("sizes", [(3, 3), (8, 6), (7, 13)])
def test_winograd_matches_tensorflow_to_second_order(padding, sizes):
    layer = keras.layers.Conv2D(33, 3, padding=padding)
    assert_matches_tensorflow(layer, (2, *sizes, 32), convolution._by_winograd)


def test_fit_gives_the_same_weights_with_tensorflows_convolutions(monkeypatch):
    def trained():
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Conv2D(32, 3, strides, activation="tanh") for strides in (2, 1)]
        inputs = keras.Input([11, 11, 2])
        features = keras.layers.Flatten()(layers[1](inputs=layers[0](inputs)))
        model = MLDG(keras.Model(inputs, keras.layers.Dense(3)(features)), seed=0)
        compiled(model, optimizer=keras.optimizers.SGD(0.1))
        x, y = np.random.default_rng(0).normal(size=(12, 11, 11, 2)), np.arange(12) % 3
        model.fit(x, y, domains=np.arange(12) // 6, batch_size=4, verbose=0)
        return flat(model.network)

    ours = trained()
    monkeypatch.setattr(convolution, "method_for", lambda layer: None)
    theirs = trained()
    assert not np.array_equal(ours, theirs)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_subclass_keeps_its_own_convolution_and_heavy_ones_avoid_xla():
    class Own(keras.layers.Conv2D):
        pass

    def on_cpu_xla(layer):
        return execution.prefers_xla(keras.Sequential([keras.Input([8, 8, 32]), layer]))

    assert (
        convolution.method_for(keras.Sequential([keras.Input([8, 8, 1]), Own(2, 3)]).layers[0])
        is None
    )
    thin = keras.Sequential([keras.Input([8, 8, 16]), keras.layers.Conv2D(16, 3)])
    assert convolution.method_for(thin.layers[0]) is None  # Patches would be nine times its input.
    if not tf.config.get_visible_devices("GPU"):
        assert on_cpu_xla(keras.layers.Conv2D(32, 3, 2))
        assert not on_cpu_xla(keras.layers.Conv2D(32, 3))
