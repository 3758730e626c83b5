import shutil

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image
from sklearn import metrics as sk

import mldg_tf
from mldg_tf import UserError, data
from mldg_tf.data.checks import duplicates
from mldg_tf.pipeline import metrics, preparation
from mldg_tf.pipeline.task import Task
from mldg_tf.pipeline.trained import Trained
from mldg_tf.study.folds import make_folds
from tests import samples
from tests.samples import TABLE_ROLES, TESTDATA, blobs, table


def train(dataset, folder, **options):
    options.setdefault("method", "mldg")
    return mldg_tf.train(
        dataset, **{"output_dir": folder, "steps": 40, "trials": 1, "target": "site3", **options}
    )


def train_table(frame, folder, read=None, **options):
    folder.mkdir()
    frame.to_csv(folder / "t.csv", index=False)
    return train(data.load(folder / "t.csv", **TABLE_ROLES, **read or {}), folder, **options)


def assert_same_model(first, second):
    models = [keras.saving.load_model(folder / "model.keras") for folder in (first, second)]
    np.testing.assert_array_equal(*map(samples.flat, models))


def test_noise_in_the_target_leaves_a_table_model_bit_identical(tmp_path):
    clean, noisy, random = table(), table(), np.random.default_rng(1)
    target = noisy["site"] == "site3"
    noisy.loc[target, ["a", "Heart rate", "größe", "d"]] = random.normal(50, 99, (60, 4))
    noisy.loc[noisy.index[target][:5], "a"] = np.nan
    noisy.loc[target, "kind"] = random.choice(["new", "red"], 60)
    noisy.loc[target, "outcome"] = random.choice(["low", "alien"], 60)
    results = [train_table(f, tmp_path / n, variant="gn") for n, f in (("a", clean), ("b", noisy))]
    assert_same_model(tmp_path / "a", tmp_path / "b")
    assert results[0]["exported"] == results[1]["exported"]
    assert results[0]["mean"] > 0.9
    assert results[1]["targets"]["site3"]["unknown_classes"] == ["alien"]
    assert results[1]["mean"] <= np.mean(noisy["outcome"][target] == "low")


@pytest.mark.slow
def test_noise_in_the_target_leaves_an_image_model_bit_identical(tmp_path):
    noisy, random = (
        shutil.copytree(samples.TESTDATA / "pacs", tmp_path / "noisy"),
        np.random.default_rng(0),
    )
    shutil.rmtree(noisy / "cartoon")
    for index in range(30):
        path = noisy / "cartoon" / random.choice(["ant", "dog", "Horse"]) / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (30, 20, 3), np.uint8)).save(path)
    for name, folder in (("a", samples.TESTDATA / "pacs"), ("b", noisy)):
        train(folder, tmp_path / name, target="cartoon", backbone="cnn", image_size=16, steps=10)
    assert_same_model(tmp_path / "a", tmp_path / "b")


def test_table_export_takes_raw_columns_in_any_order(tmp_path):
    frame = table().replace({"high": "=1+1"})
    run = tmp_path / "run"
    result = train_table(frame, run, metric="auroc", class_weight="balanced")
    again = mldg_tf.evaluate(run / "saved_model", run / "t.csv")
    assert again["targets"]["site3"] == pytest.approx(
        {**result["targets"]["site3"], "role": "held-out"}, abs=1e-6
    )
    assert again["targets"]["site0"]["role"] == "source"

    typed = frame.iloc[:, ::-1].rename(columns=str.upper).assign(KIND=frame["kind"].str.upper())
    typed.to_csv(tmp_path / "new.csv", sep=";", decimal=",", index=False)
    for source, name in ((run / "t.csv", "a.csv"), (tmp_path / "new.csv", "b.csv")):
        mldg_tf.predict(run / "saved_model", source, tmp_path / name)
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()
    answers = pd.read_csv(tmp_path / "a.csv")
    assert list(answers) == [
        "row",
        "label",
        "probability_=1+1",
        "probability_low",
        "probability_mid",
    ]
    assert np.mean(answers["label"] == frame["outcome"].replace("=1+1", "'=1+1")) > 0.9

    served = tf.saved_model.load(run / "saved_model")
    row = {"a": [3.0], "Heart_rate": [0.0], "gr__e": [0.0], "d": [np.nan], "kind": ["unseen"]}
    assert served.signatures["serving_default"](**row)["label"] == [b"low"]
    with pytest.raises(UserError, match="exists"):
        mldg_tf.predict(run / "saved_model", run / "t.csv", tmp_path / "a.csv")
    frame.drop(columns="d").to_csv(tmp_path / "less.csv")
    with pytest.raises(UserError, match="no column 'd'"):
        mldg_tf.predict(
            run / "saved_model", tmp_path / "less.csv", tmp_path / "a.csv", overwrite=True
        )
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()


@pytest.mark.slow
def test_regression_on_time_series_in_the_labels_units(tmp_path):
    random = np.random.default_rng(0)
    level = random.normal(size=200)
    x = level[:, None, None] + 0.1 * random.normal(size=(200, 16, 2))
    np.savez(tmp_path / "s.npz", x=x, y=500 + 100 * level, domain=np.arange(200) % 4)
    result = train(
        tmp_path / "s.npz", tmp_path / "run", target=None, folds=2, steps=100, metric="MAE"
    )
    scores = [target["score"] for target in result["targets"].values()]
    assert (result["config"]["backbone"], len(scores)) == ("cnn", 4)
    assert 1 < result["mean"] < result["worst"] == max(scores) < 25
    curve = result["exported"]["curve"]
    assert result["exported"]["step"] == min(curve, key=lambda p: p["validation"])["step"]
    mldg_tf.predict(tmp_path / "run", tmp_path / "s.npz", tmp_path / "out.csv")
    assert np.abs(pd.read_csv(tmp_path / "out.csv")["prediction"] - 500 - 100 * level).mean() < 25


def test_duplicates_leave_the_score_and_stay_in_the_sources(tmp_path):
    x, y, site = blobs(4)
    copied = x.copy()
    copied[-6:] = x[1:7]
    train(data.from_arrays(x, y, site), tmp_path / "a")
    result = train(data.from_arrays(copied, y, site), tmp_path / "b")
    assert_same_model(tmp_path / "a", tmp_path / "b")
    assert result["targets"]["site3"]["examples"] == 34
    assert result["targets"]["site3"]["duplicates_left_out"] == 6
    coarse = train(data.from_arrays(x > 1.5, y, site), tmp_path / "c")
    assert coarse["targets"]["site3"]["examples"] == 40


def test_a_group_that_a_source_has_leaves_the_score_in_training_and_evaluate(tmp_path):
    frame, run = table().assign(patient=(np.arange(240) // 4).astype(str)), tmp_path / "run"
    frame.loc[:3, "patient"], frame.loc[230:, "patient"] = "P0", "p0"
    frame.loc[[9, 10, 200, 201], "patient"] = [
        "",
        "NA",
    ] * 2  # Two unknown patients are not the same one.
    trained = train_table(frame, run, {"group_column": "patient"}, steps=1)["targets"]["site3"]
    assert (trained["examples"], trained["duplicates_left_out"]) == (50, 10)
    frame[180:].drop(columns="patient").to_csv(run / "new.csv", index=False)
    for name, options, count in (
        ("t", {}, 50),
        ("t", {"score_repeats": True}, 60),
        ("new", {}, 60),
    ):
        result = mldg_tf.evaluate(run, run / f"{name}.csv", **options)
        assert result["targets"]["site3"]["examples"] == count
    with pytest.raises(UserError, match="already read"):
        mldg_tf.evaluate(run, data.from_arrays(*blobs()), score_repeats=True)


def test_the_same_groups_in_every_domain_are_scored_only_when_asked(tmp_path):
    columns = (*blobs(4), np.arange(160) % 20)
    with pytest.raises(UserError, match=r"'site3'.*score_repeats"):
        train(data.from_arrays(*columns), tmp_path / "refused")
    assert not (tmp_path / "refused").exists()
    result = train(data.from_arrays(*columns, score_repeats=True), tmp_path / "asked", steps=1)
    assert result["targets"]["site3"]["examples"] == 40


def test_a_resized_copy_of_a_source_image_leaves_the_score(tmp_path):
    random = np.random.default_rng(0)
    for index in range(30):
        path = tmp_path / f"images/site{1 + index % 3}/{index % 2}/{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8)).resize((200, 200)).save(path)
    Image.open(tmp_path / "images/site1/0/0.png").resize((120, 120)).save(path.with_stem("copy"))
    result = train(tmp_path / "images", tmp_path / "run", backbone="mlp", image_size=4, steps=1)
    entry = result["targets"]["site3"]
    assert (entry["examples"], entry["duplicates_left_out"]) == (10, 1)


@pytest.mark.slow
def test_data_fetched_on_demand_trains_as_in_memory(tmp_path, monkeypatch):
    train_table(table(), tmp_path / "a")
    monkeypatch.setattr(preparation, "_MOST_VALUES_IN_MEMORY", 0)
    train_table(table(), tmp_path / "b")
    assert_same_model(tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize(("units", "activation"), [(2, "softmax"), (1, "sigmoid"), (1, None)])
def test_own_network_is_reinitialised_unless_kept(tmp_path, units, activation):
    x, y, site = blobs(4)
    dataset = data.from_arrays(x, y == 0, site)
    network = keras.Sequential([keras.Input([4]), keras.layers.Dense(units, activation)])
    network.set_weights([np.outer([9, 0, 0, 0], [0, 1][-units:]), np.array([0, -13.5][-units:])])
    network.save(tmp_path / "own.keras")
    frozen = {"network": tmp_path / "own.keras", "settings": {"learning_rate": 0}, "steps": 1}
    kept = train(dataset, tmp_path / "kept", keep_weights=True, **frozen)
    assert kept["mean"] == 1
    assert "may have seen" in kept["config"]["initial_weights"]
    exported = keras.saving.load_model(tmp_path / "kept/model.keras")
    odds = np.float64(exported(x)) ** kept["exported"]["temperature"]
    np.testing.assert_allclose(odds[:, 1] / odds.sum(1), tf.sigmoid(9 * x[:, 0] - 13.5), atol=1e-5)
    train(dataset, tmp_path / "new", **frozen)
    assert np.abs(samples.flat(keras.saving.load_model(tmp_path / "new/model.keras"))).max() < 2


def test_a_finished_run_and_foreign_files_are_never_replaced_unasked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dataset, quick = data.from_arrays(*blobs(4)), {"steps": 1, "method": "erm"}
    first, second = (train(dataset, None, **quick)["output_dir"] for _ in range(2))
    assert second == f"{first}-2"
    with pytest.raises(UserError, match="finished run"):
        train(dataset, first, **quick)
    assert train(dataset, first, seed=1, overwrite=True, **quick)["config"]["seed"] == 1
    (tmp_path / "model.keras").write_text("mine")
    with pytest.raises(UserError, match=r"model\.keras exists"):
        train(dataset, tmp_path, **quick)


def test_one_source_is_refused_by_mldg_and_trains_pooled(tmp_path):
    dataset = data.from_arrays(*blobs(2))
    with pytest.raises(UserError, match="at least 2 source domains"):
        train(dataset, tmp_path, target="site1")
    assert train(dataset, tmp_path, target="SITE1", method="pooled")["mean"] > 0.8


def test_many_domains_are_held_out_in_groups():
    domains = [f"d{index}" for index in range(50)]
    folds = make_folds(domains, None)
    assert len(folds) == 12
    assert sorted(name for fold in folds for name in fold) == sorted(domains)


def test_metrics_agree_with_scikit_learn_and_count_unknown_classes_wrong():
    random = np.random.default_rng(0)
    truth, outputs = random.integers(0, 3, 200), random.dirichlet([1, 1, 1], 200)
    score = {
        name: lambda y, found, m=m: m.compute(y, m.reads(found, Task(["a", "b"])), None)
        for name, m in metrics.METRICS.items()
    }
    assert score["auroc"](truth, outputs) == pytest.approx(
        sk.roc_auc_score(truth, outputs, multi_class="ovr")
    )
    assert score["balanced_accuracy"](truth, outputs) == pytest.approx(
        sk.balanced_accuracy_score(truth, outputs.argmax(1))
    )
    for name in ("accuracy", "balanced_accuracy", "auroc", "macro_f1"):
        assert score[name](np.array([0, 1, 2]), np.array([[1, 0], [0, 1], [0.4, 0.6]])) < 0.7


def test_columns_may_have_the_names_of_keywords_and_layers(tmp_path):
    x, y, site = blobs(4)
    frame = pd.DataFrame(
        np.c_[x, x[:, :2]], columns=["class", "self", "mlp", "softmax", "1st", "Class"]
    )
    dataset = data.from_arrays(frame.assign(leak=y), y, site, drop_columns="leak")
    assert "leak" not in dataset.inputs
    result = train(dataset, tmp_path, steps=101, learning_rate=0.01, alpha=0.1, num_meta_test=2)
    assert [point["step"] for point in result["exported"]["curve"]] == list(range(11, 111, 11))
    assert mldg_tf.evaluate(tmp_path, dataset, target="site3")["mean"] == result["mean"] > 0.9


@pytest.mark.parametrize("names", [(-1, 1), ("Normal", "covid"), (2, 10)])
def test_kept_weights_meet_the_classes_in_the_usual_order(names, tmp_path):
    x, y, site = blobs(4)
    head = keras.layers.Dense(1, "sigmoid")
    network = keras.Sequential([keras.Input([4]), keras.Sequential([head])])
    head.set_weights([np.c_[[9.0, 0, 0, 0]], np.array([-13.5])])
    network.save(tmp_path / "own.keras")
    dataset = data.from_arrays(x, np.where(y == 0, names[1], names[0]), site)
    options = {"network": tmp_path / "own.keras", "keep_weights": True, "method": "erm", "steps": 1}
    assert train(dataset, tmp_path, **options)["mean"] == 1


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1e3, 5e4)])
def test_own_normalization_a_bounded_output_and_any_input_scale(scale, offset, tmp_path):
    x, _, site = blobs(4)
    raw = scale * x + offset

    def build():
        adapted = keras.layers.Normalization()
        adapted.adapt(raw)
        return keras.Sequential([keras.Input([4]), adapted, keras.layers.Dense(1, "softplus")])

    dataset = data.from_arrays(raw, x[:, 0] + 3, site)
    result = train(dataset, tmp_path, network=build, method="erm", steps=200, learning_rate=0.1)
    assert result["mean"] < 0.3
    saved = keras.saving.load_model(tmp_path / "model.keras")
    assert np.abs(saved(raw)[:, 0] - x[:, 0] - 3).mean() < 0.3


def test_a_common_row_is_no_copy():
    x, y, site = blobs(4)
    x[::2] = 0
    x[-1], y[-1] = x[1], y[1]
    found = duplicates.copies(
        data.from_arrays(np.tile(x, 8), y, site), np.arange(120), np.arange(120, 160)
    )
    assert np.flatnonzero(found).tolist() == [39]


def test_an_oversampled_row_is_a_copy():
    x, y, site = blobs(4)
    x[:10] = x[0]
    found = duplicates.copies(data.from_arrays(x, y, site), np.arange(1, 120), np.array([0, 130]))
    assert found.tolist() == [True, False]


def test_totals_weigh_unseen_domains_alike_and_leave_sources_out():
    stored = TESTDATA / "format1"
    frame = pd.read_csv(stored / "table.csv", dtype={"kind": str})
    frame.loc[:8, ["site", "outcome", "a"]] = ["new", "low", 0.125]
    dataset = data.from_arrays(frame.drop(columns=["site", "outcome"]), frame.outcome, frame.site)
    result = mldg_tf.evaluate(stored / "run", dataset)
    small, large = (result["targets"][name]["score"] for name in ("new", "site3"))
    assert (result["mean"], result["worst"]) == ((small + large) / 2, small)
    assert small < large


def test_a_tilde_means_home_and_rows_of_gaps_are_predicted(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    train_table(table().drop(columns="kind"), tmp_path / "run", steps=1)
    (tmp_path / "new.csv").write_text("a,Heart rate,größe,d\n1,2,3,4\nNA,NA,NA,NA\n,,,\n")
    assert mldg_tf.predict("~/run", "~/new.csv", "~/out.csv")["rows"] == 2
    assert (tmp_path / "out.csv").exists()


def test_a_copy_has_the_same_label_and_may_have_another_id():
    frame = table().assign(record_id=np.arange(240))
    frame.iloc[180:186, :5], frame.loc[183:185, "outcome"] = frame.iloc[:6, :5], "other"
    found = duplicates.copies(data.load(frame, **TABLE_ROLES), np.arange(180), np.arange(180, 240))
    assert np.flatnonzero(found).tolist() == [0, 1, 2]


def test_a_thousand_codes_each_get_an_input():
    codes = pd.DataFrame({"code": np.arange(4000) % 1000})
    dataset = data.from_arrays(
        codes, np.arange(4000) % 2, np.arange(4000) % 3, categorical_columns="code"
    )
    assert dataset.kind.encoded_shape(None) == (1000,)


def test_many_classes_are_scored_in_chunks(tmp_path, monkeypatch):
    sizes, original = [], Trained.answer
    monkeypatch.setattr(Trained, "answer", lambda *a: sizes.append(len(a[2])) or original(*a))
    rows = np.arange(8000)
    x = np.random.default_rng(0).normal(size=(8000, 2))
    dataset = data.from_arrays(x, rows % 2000, rows // 2000, task="classification")
    result = train(dataset, tmp_path, target="3", method="erm", steps=1)
    assert max(sizes) < sum(sizes) == result["targets"]["3"]["examples"] == 2000
