"""What a GPU gets: each step is one XLA program, with static shapes and no call to the host."""

import contextlib
import re

import keras
import pytest
import tensorflow as tf

from mldg_tf import MLDG, callbacks, rl
from mldg_tf.engine import execution, programs
from mldg_tf.networks.augmentation import Augmentation
from tests.samples import blobs, compiled


class LoweredError(Exception):
    pass


@pytest.fixture
def lower(monkeypatch):
    def stop_at_the_program(runner, *arguments):
        raise LoweredError(runner._function.experimental_get_compiler_ir(*arguments)("stablehlo"))

    def check(fit):
        with pytest.raises(LoweredError) as caught:
            fit()
        text = str(caught.value)
        assert "stablehlo.dot_general" in text
        assert not re.search(
            r"custom_call|outfeed|infeed|\.send|\.recv|tensor<[^>]*\?|reduce_precision", text
        )

    monkeypatch.setattr(execution, "fast_convolutions", contextlib.nullcontext)  # As on a GPU.
    monkeypatch.setattr(programs.StepRunner, "_program", stop_at_the_program)
    return check


@pytest.mark.parametrize("variant", ["vanilla", "gc", "gn"])
def test_supervised_step(variant, lower):
    layers = keras.layers
    middle = [
        layers.Conv2D(2, 2),
        layers.BatchNormalization(),
        layers.MaxPooling2D(),
        layers.Dropout(0.1),
    ]
    network = keras.Sequential(
        [keras.Input([6, 6, 3]), Augmentation(), *middle, layers.Flatten(), layers.Dense(3)]
    )
    model, (_, y, site) = compiled(MLDG(network, variant), jit_compile=True), blobs()
    images = tf.random.stateless_uniform([len(y), 6, 6, 3], [0, 0]).numpy()
    lower(
        lambda: model.fit(
            images, y, domains=site, callbacks=[callbacks.WeightAveraging()], verbose=0
        )
    )


@pytest.mark.parametrize("algorithm", ["reinforce", "q_learning"])
def test_rl_step(algorithm, lower):
    poles = rl.CartPole({"a": {}, "b": {"length": 1}})
    agent = rl.MLDG(poles.network(), algorithm=algorithm)
    agent.compile("adam")
    lower(lambda: agent.fit(poles, verbose=0))
