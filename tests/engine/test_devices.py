import keras
import numpy as np
import tensorflow as tf

import launcher
import mldg_tf
from mldg_tf.engine import devices
from mldg_tf.meta import checks
from tests import samples


def test_the_launcher_adds_cuda_only_where_a_driver_lists_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert launcher._extras() == []
    (tool := tmp_path / "nvidia-smi").touch(0o755)
    for printed, extras in (("No devices found.", []), ("GPU 0: A", ["tensorflow[and-cuda]"])):
        tool.write_text(f"#!/bin/sh\necho '{printed}'\n")
        assert launcher._extras() == extras
    assert ("no usable GPU" in devices.described()) != bool(tf.config.get_visible_devices("GPU"))


def test_recurrent_layers_avoid_cudnn_and_the_check_avoids_tf32(monkeypatch):
    seen = []
    enabled = tf.config.experimental.tensor_float_32_execution_enabled
    monkeypatch.setattr(checks, "second_order_fault", lambda *_: seen.append(enabled()))
    both = keras.layers.Bidirectional(keras.layers.GRU(3, unroll=True), merge_mode="sum")
    model = mldg_tf.MLDG(keras.Sequential([keras.Input([2, 1]), both]), alpha=0.1, beta=1.0)
    samples.compiled(model, run_eagerly=True)
    model.train_on_batch(np.ones((4, 2, 1)), np.arange(4) % 3, domains=[0, 0, 1, 1])
    assert (both.forward_layer.use_cudnn, both.backward_layer.use_cudnn) == (False, False)
    assert (seen, enabled()) == ([False], True)


def test_a_process_that_has_no_room_for_more_xla_programs_still_trains(tmp_path, monkeypatch):
    (limit := tmp_path / "max_map_count").write_text("100\n")
    monkeypatch.setattr("mldg_tf.engine.execution._MOST_MAPPINGS", limit)
    (x, y, site), model = (
        samples.blobs(),
        samples.compiled(mldg_tf.MLDG(samples.mlp(), alpha=0.1, beta=1)),
    )
    losses = model.fit(x, y, domains=site, epochs=3, verbose=0).history["loss"]
    (runner,) = model.compiled_as.runners.values()
    assert losses[-1] < losses[0]
    assert not runner._function._jit_compile
