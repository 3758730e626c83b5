"""The learners without gradient steps, against the libraries' own predictions."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge

import mldg_tf
from mldg_tf import UserError, data, learners
from mldg_tf.learners.prepared import _to_normal_scores
from mldg_tf.learners.stock.base import Problem, Steps
from mldg_tf.learners.stock.linear import Discriminant, Linear
from mldg_tf.learners.stock.trees import Boosting, Forest
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.pipeline.task import Task
from mldg_tf.study.records import Job
from mldg_tf.study.runs import Runner
from tests.samples import TABLE_ROLES, blobs, table

X, Y, SITE = blobs(4, 60)
NEW = np.r_[X, np.random.default_rng(0).normal(1, 3, (200, 4)).astype("float32")]
WEIGHTS = np.linspace(0.5, 1.5, len(X))
PROBLEMS = {
    "three": Problem(X, Y, WEIGHTS, Task(list("abc"))),
    "two": Problem(X, Y % 2, WEIGHTS, Task(list("ab"))),
    "amounts": Problem(X, np.exp(X[:, 0]) / 9 - 1, WEIGHTS, Task(None, mean=9, scale=9)),
}
EVERY_PROBLEM = pytest.mark.parametrize("problem", PROBLEMS.values(), ids=PROBLEMS)


def outputs(learner, problem):
    return Steps(learner.steps(problem, learner.usual, 0), (4,)).outputs(NEW)


@EVERY_PROBLEM
def test_boosting_equals_lightgbm(problem):
    learner = Boosting(rounds=30, amounts=True)
    expected = learner.model(problem, learner.usual, 0).predict(NEW).reshape(len(NEW), -1)
    found = outputs(learner, problem)
    found = (
        special.softmax(found, 1)[:, -expected.shape[1] :] if problem.task.classes else found + 1
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


@EVERY_PROBLEM
def test_a_forest_equals_scikit_learns(problem):
    model, found = Forest().model(problem, Forest.usual, 0), outputs(Forest(), problem)
    if problem.task.classes:
        found = np.exp(found) - 0.02 / problem.task.outputs
    expected = getattr(model, "predict_proba", model.predict)(NEW)
    np.testing.assert_allclose(found.squeeze(), expected, atol=1e-5)


@EVERY_PROBLEM
def test_linear_equals_scikit_learns(problem):
    found, data = outputs(Linear(), problem), (X, problem.y, WEIGHTS)
    if problem.task.classes:
        expected = LogisticRegression(alpha=10, tol=1e-3).fit(*data).predict_proba(NEW)
        np.testing.assert_allclose(special.softmax(found, 1), expected, atol=1e-5)
    else:
        np.testing.assert_allclose(found[:, 0], Ridge(10).fit(*data).predict(NEW), atol=1e-4)


def test_the_discriminant_gives_scikit_learns_probabilities():
    x, y, _ = blobs()
    problem = Problem(x, y, np.ones(len(y)), Task(["0", "1", "2"]))
    logits = Steps(Discriminant().steps(problem, {}, 0), (4,)).outputs(x)
    expected = LinearDiscriminantAnalysis("lsqr", 0.2).fit(x, y).predict_proba(x)
    np.testing.assert_allclose(special.softmax(logits, axis=1), expected, atol=1e-4)


def test_trees_without_a_split_give_the_mean():
    flat = Problem(np.zeros_like(X), np.ones(len(X)), WEIGHTS, Task(None))
    for learner in (Boosting(), Forest()):
        np.testing.assert_allclose(outputs(learner, flat), 1, atol=1e-5)


def test_normal_scores_follow_the_ranks_and_leave_flags():
    x = np.c_[np.random.default_rng(0).lognormal(0, 2, 4000), np.arange(4000) % 50 == 0].astype(
        "float32"
    )
    found = Steps([_to_normal_scores(x)], (2,)).outputs(x)
    assert np.corrcoef(found[:, 0], special.ndtri(stats.rankdata(x[:, 0]) / 4001))[0, 1] > 0.98
    np.testing.assert_allclose(found[:, 1], x[:, 1], atol=1e-6)
    assert x[:, 0].max() not in _to_normal_scores(x)[1]["knots"]


@pytest.mark.parametrize("name", ["constant", "linear", "forest", "boosting"])
def test_domains_weigh_alike_and_rows_by_their_weights(name, tmp_path):
    def answer(y, site, weights=None):
        model = mldg_tf.Regressor(name).fit(np.zeros((len(y), 1)), y, weights, site)
        return model.predict([[0.0]])[0]

    large = np.arange(1000) >= 100
    assert answer(1.0 * large, large) == pytest.approx(0.5, abs=0.03)
    assert answer(1.0 * large, np.arange(1000) % 2, 1 + 26 * ~large) == pytest.approx(
        0.25, abs=0.03
    )


@pytest.mark.parametrize(
    ("name", "label"), [("forest", "outcome"), ("boosting", "a"), ("linear", "outcome")]
)
def test_an_export_matches_its_fitted_model_gaps_included(name, label, tmp_path):
    frame = table()
    dataset, learner = (
        data.load(frame, **{**TABLE_ROLES, "label_column": label}),
        learners.BY_NAME[name],
    )
    runner = Runner(dataset, Recipe())
    trained, _ = runner.train(Job(learner, runner.default_settings(learner), 0, ()))
    expected = trained.answer(dataset.kind, np.arange(len(frame)))
    mldg_tf.train(dataset, method=name, folds=0, output_dir=tmp_path)
    found = mldg_tf.predict(tmp_path, frame)["answers"].filter(regex="probability|prediction")
    np.testing.assert_allclose(found, expected, atol=1e-5)
    model = keras.saving.load_model(tmp_path / "model.keras")
    exported = mldg_tf.serving.exported.Exported(tmp_path)
    (request,) = exported.requests(dataset.kind)
    inputs = {name: tf.constant(value) for name, value in request.arguments.items()}
    np.testing.assert_allclose(model(inputs), expected, atol=1e-5)


def test_settings_are_checked(tmp_path):
    with pytest.raises(UserError, match="penalty"):
        mldg_tf.train(data.from_arrays(X, Y, SITE), method="linear", learning_rate=0.1)
