"""The default method, from its choice to what a user reads."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import mldg_tf
from mldg_cli import printing
from mldg_tf import UserError, data, learners
from mldg_tf.learners.stock.trees import Forest
from mldg_tf.study import folds
from tests.samples import TABLE_ROLES, TESTDATA, blobs, flat, table

QUICK = {"steps": 20, **TABLE_ROLES}
FRAME = table(each=40).rename(columns={"a": "<b>a"})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, fits = tmp_path_factory.mktemp("auto"), []
    with pytest.MonkeyPatch.context() as patch:
        original = Forest.fit
        patch.setattr(Forest, "fit", lambda *a: fits.append(tuple(a[1].names)) or original(*a))
        return folder, mldg_tf.train(FRAME, output_dir=folder, **QUICK), fits


def test_the_default_blends_and_shows_its_standing(run, capsys):
    folder, result, fits = run
    board = {entry["candidate"]: entry for entry in result["exported"]["leaderboard"]}
    assert result["config"]["method"] == "auto"
    assert all(
        board[name]["score"] for name in ("constant", "linear", "forest", "boosting", "erm", "mldg")
    )
    assert sum(entry["weight"] for entry in board.values()) == pytest.approx(1)
    assert result["mean"] > 0.95 > 0.4 > result["constant"]["mean"]
    pairs = [names for names in fits if len(names) == 2]
    assert len(pairs) == len(set(pairs)) == 6  # Each serves two folds.
    printing.trained(result)
    printed = capsys.readouterr().out
    assert printed.index("mldg ") < printed.index("95% interval") < printed.index("A constant")
    page = (folder / "report.html").read_text()
    for section in ("estimate", "leaderboard", "classes", "calibration", "inputs", "audit"):
        assert f'<section id="{section}">' in page
    assert "&lt;b&gt;a" in page
    assert "<b>" not in page


@pytest.mark.slow
def test_noise_in_the_target_changes_nothing_and_the_estimate_covers_the_choice(run, tmp_path):
    noisy, random = FRAME.copy(), np.random.default_rng(0)
    target = noisy["site"] == "site3"
    noisy.loc[target, noisy.columns[:4]] = random.normal(9, 50, (40, 4))
    noisy.loc[target, "outcome"] = random.choice(["low", "alien"], 40)
    clean, other = (
        mldg_tf.train(frame, target="site3", output_dir=tmp_path / name, **QUICK)
        for name, frame in (("a", FRAME), ("b", noisy))
    )
    assert clean["exported"] == other["exported"]
    np.testing.assert_array_equal(
        *(flat(keras.saving.load_model(tmp_path / n / "model.keras")) for n in "ab")
    )
    first, second = (
        (tmp_path / n / "saved_model/assets.extra/mldg_tf.json").read_text() for n in "ab"
    )
    assert first == second
    assert clean["targets"]["site3"] == run[1]["targets"]["site3"]
    scored = mldg_tf.evaluate(tmp_path / "a", FRAME, target="site3")["targets"]["site3"]
    assert scored == pytest.approx({**clean["targets"]["site3"], "role": "held-out"}, abs=1e-5)


@pytest.mark.slow
def test_an_interrupted_choice_resumes_to_the_same_model(run, tmp_path, monkeypatch):
    fits, original = [], Forest.fit

    def interrupted(*arguments):
        fits.append(arguments)
        if len(fits) == 3:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(Forest, "fit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        mldg_tf.train(FRAME, folds=0, output_dir=tmp_path, **QUICK)
    assert (
        mldg_tf.train(FRAME, folds=0, output_dir=tmp_path, **QUICK)["exported"]
        == run[1]["exported"]
    )
    assert len(fits) <= 4 + 1 + 1  # The folds, the final fit, and the one that was cut off.


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({}, "auto"),
        ({"backbone": "resnet18", "learning_rate": 0.1}, "auto"),
        ({"alpha": 0.1}, "mldg"),
        ({"num_meta_test": 2}, "mldg"),
        ({"network": "own.keras"}, "mldg"),
        ({"backbone": "cnn"}, "mldg"),
        ({"tune": "last"}, "mldg"),
    ],
)
def test_arguments_that_describe_a_network_mean_mldg(options, name):
    assert learners.asked_for(None, None, None, options)[0] == name
    assert learners.asked_for(None, "gn", None, options)[0] == "mldg-gn"


def test_every_fold_of_a_choice_lies_within_its_sources():
    domains = [f"d{index}" for index in range(13)]
    for sources in (domains, domains[1:], domains[:3], domains[:2]):
        found = folds.rehearsal_folds(domains, sources)
        assert sorted(name for fold in found for name in fold) == sorted(sources)
        assert len(found) >= min(len(sources), 4)
    assert folds.rehearsal_folds(domains, domains[:1]) == []


def test_a_model_that_is_no_better_than_a_constant_says_so_first(tmp_path, capsys):
    x, _, site = blobs(4)
    y = np.random.default_rng(0).normal(size=len(x))
    result = mldg_tf.train(data.from_arrays(x, y, site), method="forest", output_dir=tmp_path)
    means = pd.Series(y).groupby(site).mean()
    expected = np.sqrt(np.mean((y[site == "site0"] - means[1:].mean()) ** 2))
    assert result["constant"]["targets"]["site0"]["score"] == pytest.approx(expected)
    printing.trained(result)
    assert capsys.readouterr().out.startswith("warning: On held-out domains, this model does not")


def test_a_threshold_holds_in_scores_predictions_and_the_signature(tmp_path):
    x, _, site = blobs(4, 100)
    y = x[:, 3] + np.random.default_rng(0).normal(size=len(x)) > 0.5
    dataset, options = data.from_arrays(x, y, site), {"method": "linear", "output_dir": tmp_path}
    result = mldg_tf.train(dataset, threshold=0.3, target="site3", **options)
    answers = mldg_tf.predict(tmp_path, x[300:])["answers"]
    chosen = answers["probability_True"] >= 0.3
    assert (chosen != (answers["probability_True"] >= 0.5)).any()
    assert list(answers["label"]) == list(chosen.astype(str))
    served = tf.saved_model.load(tmp_path / "saved_model")
    assert list(
        served.signatures["serving_default"](x=x[300:])["label"].numpy() == b"True"
    ) == list(chosen)
    assert (
        result["mean"] == np.mean(chosen == y[300:]) == mldg_tf.evaluate(tmp_path, dataset)["mean"]
    )
    with pytest.raises(UserError, match="two classes"):
        mldg_tf.train(data.from_arrays(*blobs()), threshold=0.3)


def test_a_weight_column_is_no_input_and_weighs_the_score(tmp_path):
    frame = table().assign(w=np.arange(240) % 5)
    frame.loc[200:205, "outcome"] = "low"
    options = {"method": "linear", "target": "site3", "output_dir": tmp_path, **TABLE_ROLES}
    result = mldg_tf.train(frame, weight_column="W", **options)
    new = frame[180:].drop(columns="w")
    right = (
        mldg_tf.predict(tmp_path, new)["answers"]["label"].to_numpy() == new["outcome"].to_numpy()
    )
    assert result["mean"] == pytest.approx(np.average(right, weights=frame["w"][180:]))
    assert mldg_tf.evaluate(tmp_path, new)["mean"] == right.mean() != result["mean"]
    with pytest.raises(UserError, match="weight must be"):
        data.load(frame.assign(w=-1), weight_column="w", **TABLE_ROLES)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["series", "features", "two domains"])
def test_other_inputs(kind, tiny_backbones, tmp_path):
    options = {"steps": 20, "folds": 2, "output_dir": tmp_path}
    dataset = data.load("waves") if kind == "series" else data.from_arrays(*blobs(2))
    if kind == "features":
        dataset = data.load(TESTDATA / "pacs")
        options |= {"backbone": tiny_backbones["dinov2"], "image_size": 28}
    result = mldg_tf.train(dataset, **options)
    assert result["mean"] > result["constant"]["mean"]
    assert mldg_tf.evaluate(tmp_path, dataset)["mean"] > result["constant"]["mean"]


@pytest.mark.slow
def test_compare_runs_stock_learners_and_can_recommend_one(tmp_path):
    x, y, site = blobs(4)
    result = mldg_tf.compare(
        data.from_arrays(x, y, site),
        methods=["linear", "boosting"],
        seeds=1,
        trials=2,
        steps=1,
        output_dir=tmp_path,
    )
    assert result["recommendation"]["method"] == "linear"
    assert "--method=linear --settings=penalty=" in result["recommendation"]["command"]


def test_the_blend_is_the_same_on_one_core_and_on_several(monkeypatch):
    (x, y, site), found = blobs(4), []
    for cores in (1, 3):
        monkeypatch.setattr("os.process_cpu_count", lambda cores=cores: cores)
        model = mldg_tf.Classifier(steps=20).fit(x, y, domains=site)
        found.append((model.leaderboard_.to_dict(), model.predict_proba(x).tolist()))
    assert found[0] == found[1]
