import keras
import numpy as np

from mldg_tf import ERM
from mldg_tf.pipeline.starts.token_tuning import WarmUp


def test_steps_grow_to_the_rate_over_the_first_fifth():
    weight = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = ERM(keras.Sequential([keras.Input([1]), weight]))
    model.compile("sgd", lambda _, prediction: -prediction)  # Each step adds its rate.
    model.fit(np.ones((2, 1)), np.ones(2), epochs=2, steps_per_epoch=10, callbacks=[WarmUp(1.0)])
    assert weight.get_weights()[0].item() == 0.25 + 0.5 + 0.75 + 17
