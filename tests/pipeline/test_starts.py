import keras
import numpy as np
import pytest

import mldg_tf
from mldg_tf import ERM, seeds
from mldg_tf.learners.warm_up import WarmUp
from mldg_tf.networks import small
from tests.samples import blobs, flat


def test_steps_grow_to_the_rate_over_the_first_fifth():
    weight = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = ERM(keras.Sequential([keras.Input([1]), weight]))
    model.compile("sgd", lambda _, prediction: -prediction)  # Each step adds its rate.
    model.fit(
        np.ones((2, 1)), np.ones(2), epochs=2, steps_per_epoch=10, callbacks=[WarmUp(1.0, 0.2)]
    )
    assert weight.get_weights()[0].item() == 0.25 + 0.5 + 0.75 + 17


@pytest.mark.parametrize(("name", "shape"), [("mlp", (5,)), ("cnn", (9, 2)), ("cnn", (6, 6, 3))])
def test_redrawn_weights_are_those_of_a_new_network(name, shape):
    with seeds.initializers(7):
        built = small.BUILDERS[name](shape, 3)
    with seeds.initializers(7):
        drawn = small.initial_weights(built)
    np.testing.assert_array_equal(np.concatenate([w.ravel() for w in drawn]), flat(built))


def test_more_runs_build_no_more_networks(tmp_path):
    def builds(trials):
        calls = []

        def build(shape, outputs):
            calls.append(shape)
            return keras.Sequential([keras.Input(shape), keras.layers.Dense(outputs)])

        options = {"methods": ["erm"], "seeds": 1, "steps": 1, "output_dir": tmp_path / str(trials)}
        mldg_tf.compare(mldg_tf.data.from_arrays(*blobs()), build, trials=trials, **options)
        return len(calls)

    assert builds(1) == builds(3)
