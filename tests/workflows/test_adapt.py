"""Adapting to a new site, through the functions and the estimators."""

import hashlib
import pickle
import shutil

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import mldg_tf
from mldg_cli import printing
from mldg_tf import UserError, data
from mldg_tf.reporting import advice
from tests.samples import TABLE_ROLES, TESTDATA

CLASSES = np.array(["low", "mid", "high"])


def sites(count, each=120, seed=0):
    """Each site adds an offset of its own, as large as the gap between classes."""
    random = np.random.default_rng(seed)
    y, site = np.tile(np.arange(3), count * each // 3), np.repeat(np.arange(count), each)
    offsets = np.linspace(-1, 1, count)[site] if count > 1 else 1.0
    frame = pd.DataFrame({"level": y + offsets + random.normal(0, 0.2, len(y))})
    frame["other"], frame["ward"] = random.normal(size=len(y)), random.choice(["a", "b"], len(y))
    return frame.assign(site=[f"site{s}" for s in site], outcome=CLASSES[y])


NEW = sites(1, seed=1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adaptable")
    options = {"method": "linear", "adaptable": True, **TABLE_ROLES}
    return folder, mldg_tf.train(sites(5), output_dir=folder, **options)


def accuracy(model, frame=NEW):
    return np.mean(mldg_tf.predict(model, frame)["answers"]["label"] == frame["outcome"].to_numpy())


def digest(folder):
    content = (path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file())
    return hashlib.sha256(b"".join(content)).hexdigest()


def test_training_says_what_adapting_would_give(run, capsys):
    folder, result = run
    assert list(result["adapted"]) == ["unlabelled", "5", "20", "100"]
    assert result["adapted"]["unlabelled"]["before"] == pytest.approx(result["mean"])
    assert all(e["after"] > 0.9 > 0.7 > e["before"] for e in result["adapted"].values())
    printing.trained(result)
    assert "with 20 labels" in capsys.readouterr().out
    assert '<section id="adapted">' in (folder / "report.html").read_text()


def test_unlabelled_rows_give_an_ordinary_export_and_the_original_stays(run, tmp_path):
    before = digest(run[0])
    result = mldg_tf.adapt(run[0], NEW.drop(columns="outcome"), tmp_path)
    assert (result["rows"], result["labels"]) == (120, 0)
    assert "standardised the site" in advice.adapted(result)
    assert result["expected_gain"] > 0.5
    assert accuracy(tmp_path) > 0.9 > 0.5 > accuracy(run[0])
    assert digest(run[0]) == before
    served, saved = tf.saved_model.load(tmp_path / "saved_model"), tmp_path / "model.keras"
    inputs = {"level": np.float32(NEW["level"]), "other": np.float32(NEW["other"])}
    inputs = {n: tf.constant(a) for n, a in {**inputs, "ward": NEW["ward"].tolist()}.items()}
    whole = served.signatures["serving_default"](**inputs)["probabilities"]
    alone = served.signatures["serving_default"](**{n: a[:1] for n, a in inputs.items()})
    np.testing.assert_allclose(alone["probabilities"], whole[:1], atol=1e-5)
    np.testing.assert_allclose(keras.saving.load_model(saved)(inputs), whole, atol=1e-5)
    for model, where, words in [
        (tmp_path, tmp_path / "again", "adapted already"),
        (run[0], run[0], "the model's own folder"),
        (run[0], tmp_path, "holds a finished run"),
        (TESTDATA / "release-0.4.0" / "table", tmp_path / "old", "`adaptable`"),
    ]:
        with pytest.raises(UserError, match=words):
            mldg_tf.adapt(model, NEW, where, overwrite=where == run[0])


def test_a_file_as_people_save_it_gives_the_same_model(run, tmp_path):
    some = NEW.assign(outcome=NEW["outcome"].where(NEW.index < 20))
    messy = some.assign(outcome=some["outcome"].str.upper().fillna("?")).rename(columns=str.title)
    text = messy[messy.columns[::-1]].to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "site.csv").write_text("From the new site\n\n" + text.replace("\n", "\n;;;;\n", 3))
    reports = [
        mldg_tf.adapt(run[0], source, tmp_path / name)
        for name, source in {"a": some, "b": tmp_path / "site.csv"}.items()
    ]
    assert [report["labels"] for report in reports] == [20, 20]
    pd.testing.assert_frame_equal(
        *(mldg_tf.predict(tmp_path / name, NEW)["answers"] for name in "ab"), atol=1e-5
    )


def test_suggested_rows_cover_the_site_and_have_no_label_yet(run):
    frame = NEW.assign(other=0.0, ward="a", chart=[f"c{i}" for i in range(120)])
    frame["outcome"] = frame["outcome"].where(frame.index < 60)
    found = mldg_tf.adapt(run[0], frame, suggest=3, id_column="chart")["suggested"]
    assert found["row"].min() >= 60
    assert set(NEW["outcome"][found["row"]]) == set(CLASSES)
    assert found["chart"].tolist() == [f"c{row}" for row in found["row"]]


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (NEW.assign(outcome="alien"), "no class 'alien'"),
        (NEW.drop(columns="level"), "no column 'level'"),
        (NEW[:0], "no rows"),
        (sites(2), "one site at a time"),
        (NEW.assign(level=NEW["level"] * 1000), "allow_shift"),
    ],
)
def test_bad_input_is_named(run, tmp_path, frame, words):
    with pytest.raises(UserError, match=words):
        mldg_tf.adapt(run[0], frame, tmp_path)
    assert not (tmp_path / "saved_model").exists()


@pytest.fixture(scope="module")
def classifier():
    frame = sites(5)
    frame["level"] -= 0.6 * np.linspace(-1, 1, 5).repeat(120)
    x = frame[["level", "other"]].to_numpy()
    return mldg_tf.Classifier("linear", adaptable=True).fit(
        x, frame["outcome"], domains=frame["site"]
    )


def test_few_rows_and_a_site_of_one_class_are_not_evened_out(classifier):
    x = NEW[["level", "other"]].to_numpy() - [1, 0]
    assert classifier.adapt(x).adaptation_["done"]
    for rows, words in [
        (x[:4], "needs"),
        (x.repeat(2, axis=0)[NEW["outcome"].repeat(2) == "high"], "single class"),
    ]:
        adapted = classifier.adapt(rows)
        assert words in adapted.adaptation_["notes"][0]
        assert "nothing was changed" in advice.adapted(adapted.adaptation_)
        np.testing.assert_allclose(adapted.predict_proba(x), classifier.predict_proba(x), atol=1e-6)
    with pytest.raises(UserError, match="more rows than the 3 labels"):
        classifier.adapt(x, ["low", None, "mid"])


def regression(site, seed):
    """Only labels can reveal a site's own bend."""
    random = np.random.default_rng([site, seed])
    x = random.normal(size=(150, 2))
    bend = np.random.default_rng(site).normal(size=2)
    return x, 100 + 10 * (
        x[:, 0] + bend[0] + bend[1] * np.sin(x[:, 1]) + random.normal(0, 0.05, 150)
    )


def test_labels_help_those_withheld_cannot_and_no_row_is_kept(tmp_path):
    x, y = map(np.concatenate, zip(*(regression(site, 0) for site in range(6)), strict=True))
    model = mldg_tf.Regressor("linear", adaptable=True).fit(x, y, domains=np.arange(6).repeat(150))
    (x, y), (later, truth), known = regression(9, 0), regression(9, 1), np.arange(150) < 20
    before = model.predict(later)
    adapted = model.adapt(x, np.where(known, y, np.nan))
    assert np.abs(adapted.predict(later) - truth).mean() < 0.4 * np.abs(before - truth).mean()
    np.testing.assert_array_equal(model.predict(later), before)
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(adapted)).predict(later), adapted.predict(later)
    )

    with pytest.raises(UserError, match="Many labels are -1"):
        model.adapt(x, np.where(known, y, -1))
    model.export(tmp_path / "original")
    np.savez(tmp_path / "two.npz", x=x, domain=known)
    with pytest.raises(UserError, match="one site at a time"):
        mldg_tf.adapt(tmp_path / "original", tmp_path / "two.npz", tmp_path / "run")
    np.savez(tmp_path / "site.npz", x=x, y=np.where(known, y, 1e6))
    given = [value if is_known else None for value, is_known in zip(y, known, strict=True)]
    mldg_tf.adapt(tmp_path / "original", tmp_path / "site.npz", tmp_path / "run", labels=given)
    answers = mldg_tf.predict(tmp_path / "run", later)["answers"]["prediction"]
    np.testing.assert_allclose(answers, adapted.predict(later), rtol=1e-4)

    encoded = np.asarray(
        keras.Model(model.adapter_.models.input, model.adapter_.models.outputs[0])(x)
    )
    stored = b"".join(p.read_bytes() for p in (tmp_path / "run").rglob("*") if p.is_file())
    for row in (*x, *np.float32(x), *encoded, *y[:, None], *np.float32(y[:, None])[:20]):
        assert row.nbytes < 8 or row.tobytes() not in stored


@pytest.mark.slow
def test_the_plan_ignores_the_target_and_does_not_change_the_model(run, tmp_path):
    noisy = sites(5)
    noisy.loc[noisy["site"] == "site4", "level"] = np.random.default_rng(0).normal(size=120)
    options = {"method": "linear", "target": "site4", **TABLE_ROLES}
    results = [
        mldg_tf.train(frame, adaptable=name != "c", output_dir=tmp_path / name, **options)
        for name, frame in {"a": sites(5), "b": noisy, "c": sites(5)}.items()
    ]
    plans = [(tmp_path / n / "saved_model/assets.extra/adaptation.json").read_text() for n in "ab"]
    assert plans[0] == plans[1]
    assert results[0]["targets"] == results[2]["targets"]


@pytest.mark.slow
def test_a_blend_of_image_features_adapts_to_a_folder(tiny_backbones, tmp_path):
    images = {"backbone": tiny_backbones["dinov2"], "image_size": 28, "steps": 10}
    dataset = data.load(TESTDATA / "pacs")
    mldg_tf.train(dataset, adaptable=True, target="sketch", output_dir=tmp_path / "run", **images)
    site = shutil.copytree(TESTDATA / "pacs" / "sketch", tmp_path / "site")
    (site / "dog").rename(site / "not sorted yet")
    result = mldg_tf.adapt(tmp_path / "run", site, tmp_path / "adapted")
    unsorted = len(list((site / "not sorted yet").iterdir()))
    assert result["rows"] == len(dataset.rows["sketch"]) == result["labels"] + unsorted
    assert mldg_tf.predict(tmp_path / "adapted", site)["rows"] == result["rows"]
