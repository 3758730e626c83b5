"""The steps of adapting, each against an independent reference."""

import keras
import numpy as np
import pytest
from sklearn import metrics
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from mldg_tf import baselines
from mldg_tf.adaptation import corrections, planning
from mldg_tf.adaptation.aligning import Reference
from mldg_tf.adaptation.plan import Adaptation, Plan
from mldg_tf.networks.adapting import moved
from mldg_tf.pipeline.metrics import errors
from mldg_tf.pipeline.task import Task
from tests.samples import blobs, compiled, flat, mlp

RANDOM = np.random.default_rng(0)


def test_the_residual_model_is_a_gaussian_process():
    x = RANDOM.normal(size=(80, 3)) * [1, 5, 2]
    y, site = np.sin(x[:, :1]), corrections.Site(np.float32(x), 1.0)
    way = corrections.Way(1.0, noise=0.2)
    (made,) = corrections.from_labels(0 * y, site, np.arange(20), y[:20], "values", [way])
    kernel = kernels.RBF(0.5**0.5) + kernels.ConstantKernel(1.0)
    exact = GaussianProcessRegressor(kernel, alpha=0.2, optimizer=None).fit(
        site.points[:20], y[:20]
    )
    np.testing.assert_allclose(made.apply(0 * y, site)[:, 0], exact.predict(site.points), atol=0.1)


def test_aligning_gives_a_site_the_sources_mean_and_covariance():
    source, site = (
        RANDOM.normal(size=(4000, 3)) @ (np.eye(3) + RANDOM.random((3, 3))) + i for i in (0, 4)
    )
    found = moved(site, *Reference.of([source], "aligned").move(site))
    np.testing.assert_allclose(found.mean(axis=0), source.mean(axis=0), atol=0.02)
    np.testing.assert_allclose(np.cov(found.T), np.cov(source.T), atol=0.25)


def test_class_shares_are_estimated_or_balanced():
    y = RANDOM.random(4000) < 0.8
    chance = 1 / (1 + np.exp(-2 * (2 * y - 1 + RANDOM.normal(size=4000))))  # Right at equal shares.
    answers, site = np.c_[1 - chance, chance], corrections.Site(np.zeros((1, 1)), 1.0)
    for how, share in {"estimated": 0.8, "balanced": 0.5}.items():
        made = corrections.class_shares(answers, np.array([0.5, 0.5]), how)
        assert made.apply(answers, site)[:, 1].mean() == pytest.approx(share, abs=0.02)


@pytest.mark.parametrize("weights", [None, np.arange(1.0, 51)], ids=["plain", "weighted"])
def test_the_quick_errors_are_scikit_learns_at_the_threshold(weights):
    truth, answers = RANDOM.integers(0, 2, 50), RANDOM.dirichlet(np.ones(2), 50)
    task, decided = Task(["a", "b"], threshold=0.3), answers[:, 1] >= 0.3
    expected = {
        "auroc": metrics.roc_auc_score(truth, answers[:, 1], sample_weight=weights),
        "accuracy": metrics.accuracy_score(truth, decided, sample_weight=weights),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, decided, sample_weight=weights),
    }
    for metric, score in expected.items():
        assert errors(truth, answers[None], task, metric, weights) == pytest.approx([1 - score])


def test_labelled_rows_share_no_group_with_scored_ones():
    groups = np.r_[np.arange(60) // 7, [-1] * 5]
    draws = list(planning.label_draws(groups, 10, 5, 0))
    assert len({tuple(rows) for rows, _ in draws}) == 5
    for rows, scored in draws:
        assert len(rows) == 10
        assert not {*rows} & {*scored}
        assert not {*groups[rows]} & {*groups[scored]} - {-1}


@pytest.mark.parametrize("way", [corrections.Way(4.0, 0.3, 0.2), corrections.Way(1.0, step=4.0)])
def test_the_layer_gives_the_answers_that_were_rehearsed(way):
    x, y, _ = blobs(2)
    base, own = (
        keras.Sequential([keras.Input([4]), mlp(seed=s), keras.layers.Softmax()]) for s in (0, 1)
    )
    steps = {"view": "aligned", "weight": 0.5, "shares": "balanced", "smoothing": 0.5}
    plan = Plan(True, [1 / 3] * 3, farthest=9, ways={20: way}, temperatures={20: 1.5}, **steps)
    plan = Plan.from_json(plan.as_json() | {"reference": [[0] * 4, np.eye(4).tolist()]})
    found = Adaptation(plan, x, lambda x: base(x).numpy(), lambda x: own(x).numpy())
    found = found.with_labels(np.arange(18), y[:18])
    assert len(found.done) == 4
    np.testing.assert_allclose(found.layer(base, own)(x), found.calibrated, atol=1e-4)


def offset_sites(offsets):
    y = np.tile([0, 1], 40 * len(offsets))
    x = RANDOM.normal(0, 0.2, (len(y), 4)) + (y + np.repeat(offsets, 80))[:, None]
    return np.float32(x), y, np.repeat(offsets, 80)


def test_arm_reads_its_site_from_unlabelled_rows():
    x, y, site = offset_sites(np.linspace(-2, 2, 9))
    model = compiled(baselines.ARM(mlp(), seed=0), 0.01)
    model.fit(x, y, domains=site, batch_size=288, steps_per_epoch=600, verbose=0)
    x, y, _ = offset_sites([1.25])
    assert (
        np.mean(np.argmax(model.adapted(x)(x), 1) == y) > 0.9 > np.mean(np.argmax(model(x), 1) == y)
    )


def test_maml_learns_what_one_step_on_a_new_site_can_finish():
    x, y, site = offset_sites([0.0] * 8)
    site = np.arange(8).repeat(80)
    model = compiled(baselines.MAML(mlp(), alpha=0.5, beta=5, seed=0), 0.01)
    model.fit(x, y ^ site % 2, domains=site, batch_size=128, steps_per_epoch=400, verbose=0)
    before, (x, y, _) = flat(model), offset_sites([0.0])
    for truth in (y, 1 - y):
        assert np.mean(np.argmax(model.adapted(x[:8], truth[:8])(x), axis=1) == truth) > 0.9
    np.testing.assert_array_equal(flat(model), before)
