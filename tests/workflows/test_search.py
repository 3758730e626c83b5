"""Choosing a network's settings on held-out sources."""

import json

import keras
import numpy as np
import pandas as pd
import pytest

import mldg_tf
from mldg_cli import printing
from mldg_tf import UserError, data, learners
from mldg_tf.errors import DivergedError
from mldg_tf.experiments import shortcut
from mldg_tf.learners import ladder
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.study import searching, selection
from mldg_tf.study.records import Job, Outcome, Record
from mldg_tf.study.runs import Runner
from tests.samples import blobs, compiled, flat, mlp

X, Y, SITE = blobs(5, each=20)


def rungs(name, count=ladder.RUNGS, settings=None, **options):
    _, method = learners.asked_for(name, None, settings, options)
    return [method.rung(method.default_settings(0.005), n, 0) for n in range(count)]


def test_the_ladder_starts_mild_gives_all_the_same_lengths_and_keeps_what_is_given():
    mild, *strong = rungs("mldg")
    assert (mild["alpha_scale"], mild["meta_test_share"], mild["weight_decay"]) == (1, 0, 0)
    assert all(r["alpha_scale"] >= 30 and r["meta_test_share"] == 0.5 for r in strong)
    lengths = [[r["least_steps"] for r in rungs(n)] for n in ("mldg", "mldg-gn", "erm", "fish")]
    assert all(own == lengths[0] for own in lengths)
    assert len({json.dumps(r) for r in rungs("erm", 8)}) == 8
    for rung in rungs("mldg", 8, {"alpha": 0.2, "learning_rate": 0.1}, num_meta_test=2):
        assert (rung["alpha"], rung["learning_rate"]) == (0.2, 0.1)
        assert not rung.keys() & {"alpha_scale", "meta_test_share"}
    with pytest.raises(UserError, match="less than 1"):
        rungs("mldg", settings={"meta_test_share": 1})


def test_the_first_trial_wins_ties_and_the_length_is_chosen_with_it():
    rule, job = selection.RULES["held_out_sources"], Job(learners.BY_NAME["erm"], {}, 0, ())

    def judged(*checkpoints):
        return rule.judge(job, [Record({"a": {"score": 0}}, by_source=checkpoints)], 1)

    mild = judged([0.5, 0.5, 0.5], [0.7, 0.7, 0.7], [0.6, 0.6, 0.6])
    lucky, better = judged([1.0, 0.6, 0.65]), judged([0.74, 0.73, 0.72])
    assert mild.job.keep == 1
    assert selection.choose([mild, lucky], 1, first_wins_ties=True) == 0
    assert selection.choose([mild, lucky, better], 1, first_wins_ties=True) == 2
    assert selection.choose([rule.judge(job, [Record()], 1), lucky], 1, True) == 1


@pytest.mark.parametrize(("loss", "chosen"), [(0.05, 1), (0.3, 0)])
def test_the_first_trial_replaces_a_winner_that_collapses_on_all_sources(loss, chosen):
    class Scripted(Runner):
        def run(self, job):
            score = 0.9 if job.settings["least_steps"] else 0.6
            scores = {name: {"score": score} for name in job.withheld}
            return Outcome(Record(scores, [{"loss": 0.02 if job.withheld else loss}]))

    runner, method = Scripted(data.from_arrays(X, Y, SITE), Recipe()), learners.BY_NAME["mldg"]
    _, tried = searching.searched(runner, Job(method, {}, 0, ()), 2)
    assert [entry["chosen"] for entry in tried].index(True) == chosen


def test_train_falls_back_when_the_winner_diverges(tmp_path, monkeypatch):
    original = Runner.train

    def diverging(runner, job, *watchers):
        if job.settings["least_steps"] and not job.withheld:
            raise DivergedError("It diverged.")
        return original(runner, job, *watchers)

    monkeypatch.setattr(Runner, "train", diverging)
    monkeypatch.setattr(selection, "choose", lambda *_: 1)
    options = {"method": "erm", "trials": 2, "steps": 10, "folds": 0, "output_dir": tmp_path}
    assert mldg_tf.train(data.from_arrays(X[:60], Y[:60], SITE[:60]), **options)["search"][0][
        "chosen"
    ]


def test_noise_in_the_target_changes_neither_the_choice_nor_the_model(tmp_path, capsys):
    target, random = SITE == "site4", np.random.default_rng(0)
    noisy = np.where(target[:, None], random.normal(size=X.shape), X), np.where(target, Y[::-1], Y)
    clean, other = (
        mldg_tf.train(
            data.from_arrays(x, y, SITE),
            method="erm",
            target="site4",
            steps=20,
            output_dir=tmp_path / name,
        )
        for name, (x, y) in {"a": (X, Y), "b": noisy}.items()
    )
    assert clean["search"] == other["search"]
    assert [entry["chosen"] for entry in clean["search"]].count(True) == 1
    np.testing.assert_array_equal(
        *(flat(keras.saving.load_model(tmp_path / n / "model.keras")) for n in "ab")
    )
    printing.trained(clean)
    assert ", chosen" in capsys.readouterr().out
    assert '<section id="search">' in (tmp_path / "a/report.html").read_text()


def test_a_search_is_skipped_where_sources_cannot_be_held_out():
    def groups(dataset, name="mldg", **options):
        return Runner(dataset, Recipe()).search_groups(learners.resolve(name, **options)[1], ())

    whole = data.from_arrays(X, Y, SITE)
    assert len(groups(whole)) == 5
    assert not groups(whole, num_meta_test=4)
    assert not groups(whole, "constant")
    assert not groups(data.from_arrays(X[:40], Y[:40], SITE[:40]))
    assert not groups(data.from_arrays(X, Y, SITE, groups=np.arange(100) % 20))
    with pytest.raises(UserError, match="three sources"):
        mldg_tf.search(data.from_arrays(X[:40], Y[:40], SITE[:40]))
    with pytest.raises(UserError, match="no `trials`"):
        searching.trials_for(Runner(whole, Recipe()), learners.BY_NAME["auto"], 2)


@pytest.mark.slow
def test_compare_searches_on_one_seed_and_its_advice_fixes_the_settings(tmp_path):
    dataset = data.from_arrays(X[:80], Y[:80], SITE[:80])
    result = mldg_tf.compare(
        dataset, methods=["linear"], seeds=2, trials=2, steps=10, output_dir=tmp_path
    )
    assert result["config"]["selection"] == "held_out_sources"
    runs = pd.read_csv(tmp_path / "runs.csv")
    assert (runs.groupby(["method", "held_out", "trial"])["criterion"].nunique() == 1).all()
    assert runs["score"].notna().equals(runs["selected"])
    assert "weight_decay=0" in result["recommendation"]["command"]


def test_a_strong_step_is_measured_once():
    def alphas(scale):
        model = compiled(mldg_tf.MLDG(mlp(), alpha_scale=scale, seed=0))
        return model.fit(X, Y, domains=SITE, epochs=3, steps_per_epoch=64, verbose=0).history[
            "alpha"
        ]

    assert len(set(alphas(10))) == 3
    assert len(set(alphas(30))) == 1


@pytest.mark.slow
def test_the_search_finds_the_step_that_ignores_a_shortcut():
    dataset = data.load("shortcut", sources=23)
    runner, new = Runner(dataset, Recipe()), tuple(dataset.rows)[15:]
    scores = {}
    for name in ("erm", "mldg"):
        method = learners.BY_NAME[name]
        job, _ = searching.searched(runner, Job(method, runner.default_settings(method), 0, new), 3)
        scores[name] = np.mean([entry["score"] for entry in runner.run(job).targets.values()])
    assert scores["mldg"] > scores["erm"] + 0.15


@pytest.mark.slow
def test_the_shortcut_experiment_draws_its_figure(tmp_path):
    result = shortcut.run(draws=2, steps=10, output_dir=tmp_path)
    assert result["by_step"]["30"]["erm"] == result["by_sources"]["15"]["erm"]
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
