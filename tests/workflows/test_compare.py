import dataclasses
import json
import shutil

import keras
import numpy as np
import pandas as pd
import pytest

import mldg_tf
from mldg_tf import UserError, data
from mldg_tf.engine import programs
from mldg_tf.learners import BY_NAME as METHODS
from mldg_tf.learners.methods import Method
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.reporting import commands
from mldg_tf.reporting.advice import recommend
from mldg_tf.study.records import Job, Outcome, Trial
from mldg_tf.study.runs import Runner
from mldg_tf.study.summary import summarise
from tests.samples import blobs

X, Y, SITE = blobs(4)
SITE = pd.Series(SITE).replace({"site0": "<b>x", "site1": "=1+1", "site2": "a_$b$ | c"}).to_numpy()
DATASET = data.from_arrays(X, np.array(["<i>", "@b", "c"])[Y], SITE)
SMALL = {"methods": ["erm", "mldg-gn"], "seeds": 2, "trials": 2, "steps": 20}
SMALL["selection"] = "source_validation"


def network(input_shape, outputs):
    middle = [keras.layers.Dense(8), keras.layers.BatchNormalization(), keras.layers.Dropout(0.2)]
    return keras.Sequential([keras.Input(input_shape), *middle, keras.layers.Dense(outputs)])


def counting(patch, owner, name):
    calls, original = [], getattr(owner, name)
    patch.setattr(owner, name, lambda *a, **k: calls.append(a) or original(*a, **k))
    return calls


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    with pytest.MonkeyPatch.context() as patch:
        compiles = counting(patch, programs.StepRunner, "__init__")
        result = mldg_tf.compare(DATASET, network, output_dir=folder, **SMALL)
    return folder, result, len(compiles)


def test_selects_on_validation_with_paired_budgets_and_one_compile_per_method(sweep):
    folder, result, compiles = sweep
    runs = pd.read_csv(folder / "runs.csv")
    assert (len(runs), compiles) == (2 * 4 * 2 * 2, 2)
    cells = runs.groupby(["method", "seed", "held_out"])
    np.testing.assert_array_equal(
        runs[runs["selected"]].groupby(cells.keys)["validation"].max(), cells["validation"].max()
    )
    assert (runs.groupby("trial")["learning_rate"].nunique() == 1).all()
    assert runs[runs["trial"] == 0]["learning_rate"].iloc[0] == 1e-3
    means = runs[runs["selected"]].groupby("method")["score"].mean()
    assert {name: m["mean"] for name, m in result["methods"].items()} == pytest.approx(
        means.to_dict()
    )
    assert result["methods"]["mldg-gn"]["against_baseline"]["gain"] == pytest.approx(
        means["mldg-gn"] - means["erm"]
    )


def test_a_run_in_a_sweep_is_bit_identical_to_the_same_run_alone(sweep, tmp_path):
    last = pd.read_csv(sweep[0] / "runs.csv").iloc[-1]
    settings = last[["learning_rate", "alpha_scale", "beta_scale"]].to_dict()
    alone = mldg_tf.train(
        DATASET,
        network=network,
        method="mldg-gn",
        target=last["held_out"],
        seed=1,
        steps=20,
        settings=settings,
        output_dir=tmp_path,
    )
    curves = [json.loads(path.read_text())["curve"] for path in (sweep[0] / "runs").glob("*.json")]
    assert alone["exported"]["curve"] in curves


@pytest.mark.slow
def test_resumes_what_is_missing_and_never_reuses_after_a_change(sweep, tmp_path, monkeypatch):
    folder = shutil.copytree(sweep[0], tmp_path / "again")
    records = sorted((folder / "runs").glob("*.json"))
    records[0].unlink()
    records[1].write_text('{"format": 1, "cur')
    (folder / "result.json").unlink()
    runs = counting(monkeypatch, Runner, "run")
    assert (
        mldg_tf.compare(DATASET, network, output_dir=folder, **SMALL)["methods"]
        == sweep[1]["methods"]
    )
    assert len(runs) == 2

    def other_dropout(input_shape, outputs):
        built = network(input_shape, outputs)
        built.layers[2].rate = 0.5
        return built

    tiny = {**SMALL, "methods": ["erm"], "seeds": 1, "trials": 1, "output_dir": folder}
    with pytest.raises(UserError, match="finished run"):
        mldg_tf.compare(DATASET, network, **tiny)
    changed = data.from_arrays(X + 1e-3, DATASET.labels, SITE)
    for dataset, build, more, new in [
        (DATASET, network, {}, 0),
        (changed, network, {}, 4),
        (DATASET, other_dropout, {}, 4),
        (DATASET, network, {"steps": 10}, 4),
    ]:
        runs.clear()
        mldg_tf.compare(dataset, build, overwrite=True, **{**tiny, **more})
        assert len(runs) == new


def test_names_stay_text_in_every_file(sweep):
    assert {"'=1+1", "<b>x"} < set(pd.read_csv(sweep[0] / "runs.csv")["held_out"])
    assert r"a\_\$b\$ \| c" in (sweep[0] / "table.md").read_text()
    assert r"a\_\$b\$ \textbar{} c" in (sweep[0] / "table.tex").read_text()


@pytest.mark.parametrize("width", [1280, 360])
def test_report_in_a_browser(sweep, width):
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": width, "height": 800}
        )
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((sweep[0] / "report.html").as_uri())
        sections = page.eval_on_selector_all("section", "all => all.map(s => s.id)")
        assert sections == [
            "verdict",
            "scores",
            "curves",
            "alignment",
            "confusion",
            "audit",
            "repeat",
        ]
        assert "use erm" in page.inner_text(".headline")
        assert "<b>x" in page.inner_text("#scores")
        assert page.locator("b, i, script").count() == 0
        assert page.evaluate("[...document.images].filter(i => i.naturalWidth > 0).length") == 6
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert all(url.startswith(("file:", "data:")) for url in requests)


@pytest.mark.slow
def test_leave_one_out_ignores_the_target_and_the_oracle_is_labelled(tmp_path):
    def chosen(labels, rule, folder):
        options = {"methods": ["erm"], "seeds": 1, "trials": 2, "steps": 10, "selection": rule}
        mldg_tf.compare(data.from_arrays(X, labels, SITE), output_dir=tmp_path / folder, **options)
        runs = pd.read_csv(tmp_path / folder / "runs.csv")
        return runs[runs["held_out"] == "site3"][["selected", "criterion", "step", "examples"]]

    scrambled = np.where(SITE == "site3", (Y + 1) % 3, Y)
    pd.testing.assert_frame_equal(
        chosen(Y, "leave_one_out", "a"), chosen(scrambled, "leave_one_out", "b")
    )
    oracle = chosen(scrambled, "oracle", "c")
    assert (oracle["criterion"] < 0.5).all()
    assert oracle[["step", "examples"]].to_numpy().tolist() == [[10, 32]] * 2
    for name in ("report.html", "table.md", "table.tex", "runs.csv", "result.json"):
        assert "oracle" in (tmp_path / "c" / name).read_text().lower()


def test_runs_side_by_side_equal_runs_in_turn(tmp_path, monkeypatch):
    def run(cores):
        monkeypatch.setattr("os.process_cpu_count", lambda: cores)
        options = {"methods": ["erm", "mldg"], "seeds": 1, "trials": 2, "steps": 10}
        options["selection"] = "source_validation"
        mldg_tf.compare(DATASET, output_dir=tmp_path / str(cores), **options)
        return {path.name: path.read_text() for path in tmp_path.glob(f"{cores}/runs/*.json")}

    assert len(alone := run(1)) == 16
    assert run(4) == alone


def test_recommends_a_better_method_in_the_metrics_direction():
    def records(method, errors):
        run = {"settings": {"learning_rate": 0.01}, "criterion": 1.0}
        return [
            Trial(method, (d,), 0, Outcome(targets={d: {"score": e}}), **run)
            for d, e in zip("abcd", errors, strict=True)
        ]

    runs = (
        records("erm", [5, 6, 7, 8])
        + records("mldg", [3, 4.1, 5, 5.9])
        + records("pooled", [7, 8, 9.1, 10])
    )
    methods = summarise(runs, list("abcd"), "rmse", "erm")
    assert (methods["pooled"]["against_baseline"]["verdict"], methods["mldg"]["worst"]) == (
        "worse",
        5.9,
    )
    result = {
        "methods": methods,
        "metric": "rmse",
        "baseline": "erm",
        "config": {"selection": "source_validation", "trials": 1},
    }
    advice = recommend(result, runs, METHODS, DATASET, {"network": "my net.keras"})
    assert advice["command"].endswith("--network='my net.keras' --method=mldg --learning_rate=0.01")


def test_an_added_baseline_gets_the_rate_of_the_method_that_it_judges(tmp_path):
    own = {"mine": Method(mldg_tf.MLDG, settings={"learning_rate": 0.07, "alpha": 0.1})}
    mldg_tf.compare(DATASET, methods=own, seeds=1, trials=2, folds=2, steps=1, output_dir=tmp_path)
    runs = pd.read_csv(tmp_path / "runs.csv")
    assert set(zip(runs["method"], runs["learning_rate"], strict=True)) == {
        ("erm", 0.07),
        ("mine", 0.07),
    }
    with pytest.raises(UserError, match="differ in learning rate"):
        mldg_tf.compare(DATASET, methods={**own, "mldg": METHODS["mldg"]}, output_dir=tmp_path)


def test_neither_a_withheld_source_nor_the_oracle_scores_a_group_that_was_trained_on():
    groups = np.arange(160) // 2
    groups[40:50] = groups[120:155] = 0
    dataset = data.from_arrays(*blobs(4), groups)
    runner, erm = Runner(dataset, Recipe(steps=1)), METHODS["erm"]
    job = Job(erm, runner.default_settings(erm), 0, ("site3",), oracle=True)
    scored = runner.run(job).targets["site3"]
    assert (scored["examples"], scored["duplicates_left_out"]) == (4, 35)
    withheld = runner.run(dataclasses.replace(job, withheld=("site1",)))
    assert withheld.record.sources["site1"]["examples"] == 30


def test_refuses_too_few_domains_and_a_network_shared_between_folds(tmp_path):
    with pytest.raises(UserError, match="at least 3 domains"):
        mldg_tf.compare(data.from_arrays(*blobs(2)), output_dir=tmp_path)
    shared = network((4,), 3)
    with pytest.raises(UserError, match="new layers on each call"):
        mldg_tf.compare(DATASET, lambda: shared, output_dir=tmp_path)


def test_a_command_names_a_folder_that_is_called_as_its_binary_is():
    dataset = dataclasses.replace(mldg_tf.data.from_arrays(*blobs()), name="train")
    assert commands.command("train", dataset, {}) == "bin/train --dataset=train"
