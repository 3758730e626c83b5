"""Files that a release stored must open in every later one. Never regenerate them: add new ones."""

import shutil

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import mldg_tf
from mldg_tf import callbacks, files
from mldg_tf.data import cache
from mldg_tf.data.options import ReadOptions
from tests.samples import TESTDATA, blobs, compiled, flat, mlp

STORED = TESTDATA / "format1"


@pytest.mark.parametrize("name", ["mldg", "undo_bias", "agent"])
def test_models(name):
    model = keras.saving.load_model(STORED / f"{name}.keras")
    with np.load(STORED / "answers.npz") as answers:
        np.testing.assert_allclose(model(answers["x"]), answers[name], atol=1e-5)
    assert int(model.optimizer.iterations) == model.steps_taken > 0


def test_run_folder():
    result = files.read_json(STORED / "run/result.json")
    again = mldg_tf.evaluate(STORED / "run", STORED / "table.csv", target="site3")
    assert again["mean"] == result["mean"]
    assert keras.saving.load_model(STORED / "run/model.keras").output_shape == (None, 3)


@pytest.mark.parametrize("version", [1, 2])
def test_backup_resumes_twice(version, tmp_path):
    stored = TESTDATA / f"format{version}"
    folder, (x, y, site) = shutil.copytree(stored / "backup", tmp_path / "b"), blobs()
    for _ in range(2):  # The second time, from what the first wrote.
        model = compiled(mldg_tf.MLDG(mlp(seed=1), seed=0))
        hooks = [callbacks.WeightAveraging(), callbacks.BackupAndRestore(folder, False)]
        model.fit(x, y, domains=site, epochs=2, callbacks=hooks, verbose=0)
        with np.load(stored / "answers.npz") as answers:
            np.testing.assert_allclose(flat(model.network), answers["backup"], atol=1e-6)


def test_a_model_with_measured_settings():
    model = keras.saving.load_model(TESTDATA / "format2/mldg.keras")
    with np.load(TESTDATA / "format2/answers.npz") as answers:
        assert (model.measured, model.alpha) == ({"alpha", "beta"}, answers["alpha"])


@pytest.fixture
def answers():
    with np.load(TESTDATA / "format2/more_answers.npz") as stored:
        return dict(stored)


def test_a_fine_tuned_transformer(answers):
    model = keras.saving.load_model(TESTDATA / "format2/tuned.keras")
    np.testing.assert_allclose(model(answers["pixels"]), answers["tuned"], atol=5e-3)


def test_exports_for_images_and_of_a_policy(answers):
    images = mldg_tf.evaluate(TESTDATA / "format2/images", TESTDATA / "pacs", target="sketch")
    policy = mldg_tf.evaluate(TESTDATA / "format2/policy", episodes=2)
    assert (images["mean"], policy["mean"]) == (answers["images"], answers["policy"])


def test_a_cache_is_read_without_computing(empty_cache):
    shutil.copytree(TESTDATA / "format2/cache", empty_cache)
    stored = cache.array("counting", (3, 2), "float32", compute=None, description="")
    assert stored.ravel().tolist() == list(range(6))


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "result.json").write_text('{"format": 99}')
    with pytest.raises(mldg_tf.UserError, match="newer"):
        files.read_json(tmp_path / "result.json")


RELEASE = TESTDATA / "release-0.4.0"


@pytest.mark.parametrize(("name", "source"), [("table", "table.csv"), ("arrays", "arrays.npz")])
def test_a_run_of_0_4_0_gives_its_old_answers(name, source, tmp_path):
    mldg_tf.predict(RELEASE / name, RELEASE / source, tmp_path / "answers.csv")
    old = pd.read_csv(RELEASE / f"{name}_answers.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "answers.csv"), old, atol=1e-5)
    scored = mldg_tf.evaluate(RELEASE / name, RELEASE / source)
    assert scored["mean"] == pytest.approx(files.read_json(RELEASE / name / "result.json")["mean"])


def test_a_keras_file_of_0_4_0_encodes_its_table_as_it_did():
    model = keras.saving.load_model(RELEASE / "table/model.keras")
    texts = dict.fromkeys(["kind", "flag", "day", "code"], str)
    table = pd.read_csv(RELEASE / "table.csv", dtype=texts).fillna(dict.fromkeys(texts, ""))
    names = files.read_json(RELEASE / "table/saved_model/assets.extra/mldg_tf.json")["columns"]
    answers = model({name: tf.constant(table[column].tolist()) for name, column in names.items()})
    old = pd.read_csv(RELEASE / "table_answers.csv").filter(like="probability")
    np.testing.assert_allclose(answers, old, atol=1e-5)


@pytest.mark.parametrize("name", ["dica", "fish"])
def test_baselines_of_0_4_0(name):
    model = keras.saving.load_model(RELEASE / f"{name}.keras")
    with np.load(RELEASE / "answers.npz") as answers:
        np.testing.assert_allclose(model(answers["x"]), answers[name], atol=1e-4)


def test_a_blend_of_0_5_0_gives_its_old_answers():
    stored = TESTDATA / "release-0.5.0"
    old = pd.read_csv(stored / "table_answers.csv").filter(like="probability")
    found = mldg_tf.predict(stored / "table", stored / "table.csv")["answers"]
    np.testing.assert_allclose(found.filter(like="probability"), old, atol=1e-5)
    export = mldg_tf.serving.exported.Exported(stored / "table")
    (request,) = export.kind.requests_at(stored / "table.csv", export.contract, ReadOptions())
    inputs = {name: tf.constant(value) for name, value in request.arguments.items()}
    np.testing.assert_allclose(
        keras.saving.load_model(stored / "table/model.keras")(inputs), old, atol=1e-5
    )


def test_a_new_sites_file_needs_no_domain_column():
    stored = TESTDATA / "release-0.5.0"
    table = pd.read_csv(stored / "table.csv").drop(columns="site")
    (entry,) = mldg_tf.evaluate(stored / "table", table)["targets"].values()
    assert (entry["role"], entry["examples"]) == ("given", len(table))


def test_text_ppo_and_series_of_0_6_0_give_their_old_answers():
    stored = TESTDATA / "release-0.6.0"
    old, texts = dict(np.load(stored / "answers.npz")), pd.read_csv(stored / "reviews.csv")
    found = mldg_tf.predict(stored / "text", texts)["answers"].filter(like="probability")
    np.testing.assert_allclose(found, old["text"], atol=1e-5)
    text, ppo, summary = (
        keras.saving.load_model(stored / f"{name}.keras") for name in ("text", "ppo", "summary")
    )
    np.testing.assert_allclose(text({"review": tf.constant(texts["review"])}), found, atol=1e-5)
    np.testing.assert_allclose(ppo.act(old["seen"]), old["ppo"], atol=1e-5)
    np.testing.assert_allclose(summary(old["series"]), old["summary"], atol=1e-4)
