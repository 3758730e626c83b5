import keras
import numpy as np
import pytest
from scipy.special import softmax

import mldg_tf
from mldg_tf import data
from mldg_tf.pipeline import calibration
from tests.samples import blobs


def error(probabilities, truth):
    return calibration.error(probabilities.max(axis=1), probabilities.argmax(axis=1) == truth)


def test_the_temperature_of_known_logits_is_recovered():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(20_000, 4))
    truth = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    found = calibration.temperature(3 * logits, truth, np.arange(len(truth)) % 2)
    assert found == pytest.approx(3, rel=0.03)
    assert error(softmax(3 * logits, 1), truth) > 0.15
    assert error(softmax(3 * logits / found, 1), truth) < 0.015


def test_a_few_right_answers_are_no_ground_for_certainty():
    logits, truth = np.tile([9.0, 0.0], (18, 1)), np.zeros(18, int)
    found = calibration.temperature(logits, truth, truth)
    assert softmax(logits[0] / found)[0] == pytest.approx(19 / 20, abs=1e-3)


def test_an_ensemble_exports_as_one_calibrated_model(tmp_path):
    x, y, site = blobs(4, 200)
    y = np.where(np.random.default_rng(1).random(len(y)) < 0.3, (y + 1) % 3, y)
    dataset = data.from_arrays(x, y, site)
    options = {"method": "erm", "target": "site3", "steps": 20, "output_dir": tmp_path}
    result = mldg_tf.train(dataset, ensemble=2, trials=1, **options)
    model = keras.saving.load_model(tmp_path / "model.keras")
    members = [model.get_layer(name) for name in ("trained-network", "trained-network-2")]
    first, second = (np.asarray(member(model.layers[1](x))) for member in members)
    assert np.abs(first - second).max() > 0.01
    expected = softmax((first + second) / 2 / result["exported"]["temperature"], 1)
    np.testing.assert_allclose(model(x), expected, atol=1e-5)
    scored = mldg_tf.evaluate(tmp_path, dataset, target="site3")["targets"]["site3"]
    assert scored == pytest.approx({**result["targets"]["site3"], "role": "held-out"}, abs=1e-5)
    assert scored["calibration_error"] == pytest.approx(error(expected[600:], y[600:]), abs=1e-5)
