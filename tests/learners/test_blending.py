import numpy as np
import pytest
from scipy import special

from mldg_tf.data.batching.examples import Examples
from mldg_tf.data.checks.agreement import agreeing
from mldg_tf.learners import blending
from mldg_tf.pipeline.task import Task

RANDOM = np.random.default_rng(0)
Y, NOISE = RANDOM.normal(size=4000), RANDOM.normal(size=(3, 4000))


def weights(sources, prior=(), **outputs):
    truth = Examples(None, Y, None, np.arange(len(Y)) % sources)
    outputs = {name: found[:, None] for name, found in {"constant": 0 * Y, **outputs}.items()}
    return blending.choose(truth, outputs, Task(None), "rmse", prior).weights


def test_independent_errors_are_weighed_by_their_precision():
    found = weights(100, a=Y + 0.1 * NOISE[0], b=Y + 0.2 * NOISE[1], bad=-Y)
    assert found == pytest.approx({"a": 0.8, "b": 0.2}, abs=0.05)


def test_few_sources_lean_on_a_plausible_prior_only():
    outputs = {"a": Y + 0.2 * NOISE[0], "near": Y + 0.23 * NOISE[0], "far": Y + NOISE[1]}
    few, many = (weights(sources, ["near", "far"], **outputs) for sources in (2, 20))
    assert few["near"] > 0.3 > many.get("near", 0)
    assert few.get("far", 0) < 0.05


def test_a_gain_that_could_be_chance_leaves_the_constant():
    assert weights(10, a=0.03 * Y + 0.3 * NOISE[0])["constant"] > 0.9


def test_the_blend_is_calibrated_on_the_held_out_answers():
    logits = 1.5 * RANDOM.normal(size=(20_000, 3))
    y = (logits + RANDOM.gumbel(size=logits.shape)).argmax(axis=1)
    outputs = {"constant": np.zeros_like(logits), "sure": 4 * logits}
    truth = Examples(None, y, None, np.arange(len(y)) % 5)
    mix = blending.choose(truth, outputs, Task(list("abc")), "accuracy", ())
    np.testing.assert_allclose(
        special.softmax(mix.mixed(outputs), 1), special.softmax(logits, 1), atol=0.03
    )


def test_a_site_where_an_input_acts_the_other_way_disagrees():
    site = np.arange(len(Y)) % 5
    targets = (np.where(site == 0, -Y, Y) + 10 * site)[:, None]
    assert agreeing(Y, False, targets, site) == (4, 5)
