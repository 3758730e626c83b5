"""Our default beside stock models, on the tables and folds that a suite's manifest lists."""

import collections
import functools
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn import metrics

import mldg_tf
from benchmarks import stock

_ERRORS = {
    "rmse": metrics.root_mean_squared_error,
    "accuracy": lambda y, found: 100 - 100 * np.mean(y == found.argmax(axis=1)),
    "auroc": lambda y, found: 100 - 100 * metrics.roc_auc_score(y, found[:, 1]),
}
_LABELS, _LEAST_ROWS, _DRAWS = 20, 50, 2
_TABLES = {
    "whole": ("As it is, and with a site's unlabelled rows", ("auto", "adapted", "coral")),
    "labelled": (f"With {_LABELS} labels, on the other rows", ("auto", "adapted", "fine-tuned")),
}


def report(suite: Path) -> None:
    """Prints each model's error, and its ratio to that of the best stock model for the set."""
    rows: dict[str, dict[str, Any]] = {part: {} for part in _TABLES}
    for entry, table in tables(suite):
        start, errors = time.perf_counter(), _errors(table, entry)
        for part, (_, columns) in _TABLES.items():
            found = pd.DataFrame(errors[part]).groupby("site").mean().mean()
            ratios = found[list(columns)] / found[list(stock.NAMES)].min()
            rows[part][entry["name"]] = pd.concat({"error": found, "ratio": ratios})
        print(f"{entry['name']}: {time.perf_counter() - start:.0f} s", flush=True)
    for part, (title, _) in _TABLES.items():
        found = pd.DataFrame(rows[part]).T
        print(f"\n{title}\n{found.to_string(float_format='{:.4g}'.format)}")
        means = ", ".join(f"{n} {stats.gmean(c):.3f}" for n, c in found["ratio"].items())
        harm = (found["error", "adapted"] / found["error", "auto"]).max()
        print(f"Error ratio: {means}. At worst, adapting multiplies an error by {harm:.3f}.")


def against_erm(suite: Path) -> None:
    """Prints MLDG's error over that of ERM, when both choose their settings on held-out sources."""
    ratios = []
    print(f"\n{'error':27}{'metric':>9}{'erm':>10}{'mldg':>10}{'ratio':>7}")
    for entry, table in tables(suite):
        regression = entry["metric"] == "rmse"
        with tempfile.TemporaryDirectory() as folder:
            found = mldg_tf.compare(
                table.drop(columns=[*filter(None, [entry.get("group")])]),
                label_column=entry["label"],
                domain_column=entry["domain"],
                task="regression" if regression else "classification",
                metric=entry["metric"],
                methods=["erm", "mldg"],
                seeds=1,
                folds=min(table[entry["domain"]].nunique(), 5),
                output_dir=folder,
            )["methods"]
        erm, mldg = (m["mean"] if regression else 100 - 100 * m["mean"] for m in found.values())
        ratios.append(mldg / erm)
        cells = f"{entry['metric']:>9}{erm:10.4g}{mldg:10.4g}{ratios[-1]:7.3f}"
        verdict = found["mldg"]["against_baseline"]["verdict"]
        print(f"{entry['name']:27}{cells}  {verdict}", flush=True)
    print(f"Error ratio: {stats.gmean(ratios):.3f}. On the worst set: {max(ratios):.3f}.")


def against_autogluon(suite: Path, python: str) -> None:
    """Prints the seconds and the error of one fit of each, on every table's first fold."""
    rows = {}
    for entry, table in tables(suite):
        label, metric, sites = entry["label"], entry["metric"], table[entry["domain"]]
        table = table.drop(columns=[entry["domain"], *filter(None, [entry.get("group")])])
        if metric != "rmse":
            table[label] = pd.factorize(table[label], sort=True)[0]
        held, x, y = sites.isin(entry["folds"][0]), table.drop(columns=label), table[label]
        start = time.perf_counter()
        kind = mldg_tf.Regressor if metric == "rmse" else mldg_tf.Classifier
        ours = kind(metric=metric, allow_shift=True).fit(x[~held], y[~held], domains=sites[~held])
        seconds = time.perf_counter() - start
        with tempfile.TemporaryDirectory() as folder:
            table[~held].to_csv(Path(folder, "train.csv"), index=False)
            x[held].to_csv(Path(folder, "test.csv"), index=False)
            script = Path(__file__).with_name("autogluon_peer.py")
            subprocess.run([python, "-P", script, folder, label, metric], check=True)
            with np.load(Path(folder, "found.npz")) as found:
                theirs, their_seconds = found["answers"], float(found["seconds"])
        own = stock.answers(ours, x[held], classes=0 if metric == "rmse" else y.max() + 1)
        by_site = sites[held].groupby(sites[held]).indices.values()
        errors = [
            np.mean([_ERRORS[metric](y[held].to_numpy()[at], answers[at]) for at in by_site])
            for answers in (own, theirs)
        ]
        rows[entry["name"]] = [seconds, their_seconds, *errors]
        print(entry["name"], np.round(rows[entry["name"]], 3).tolist(), flush=True)
    found = pd.DataFrame(rows, ["our seconds", "their seconds", "our error", "their error"]).T
    print(f"\n{found.to_string(float_format='{:.4g}'.format)}")
    speed = found["their seconds"].sum() / found["our seconds"].sum()
    ratio = stats.gmean(found["our error"] / found["their error"])
    print(f"auto is {speed:.2f} times as fast, at {ratio:.3f} times the error.")


def tables(suite: Path) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    for entry in json.loads((suite / "manifest.json").read_text()):
        if entry["kind"] == "table":
            yield entry, pd.read_csv(suite / entry["file"], dtype={entry["domain"]: str})


def _errors(table: pd.DataFrame, entry: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """Returns every model's error at each held-out site, whole and after each draw of labels."""
    sites, y, metric = table[entry["domain"]], table[entry["label"]].to_numpy(), entry["metric"]
    groups = table[entry["group"]].to_numpy() if entry.get("group") else np.arange(len(y))
    x = table.drop(columns=[entry["domain"], entry["label"], *filter(None, [entry.get("group")])])
    regression, errors = metric == "rmse", collections.defaultdict(list)
    y = y if regression else pd.factorize(y, sort=True)[0]
    answer = functools.partial(stock.answers, classes=0 if regression else y.max() + 1)
    kind = mldg_tf.Regressor if regression else mldg_tf.Classifier
    for fold in entry["folds"]:
        seen = ~sites.isin(fold).to_numpy()
        ours = kind(metric=metric, allow_shift=True, adaptable=True)
        ours.fit(x[seen], y[seen], domains=sites[seen], groups=groups[seen])
        peers = stock.Peers(x[seen], y[seen], regression)
        for site in fold:
            own_x, own_y, own_groups = (a[(sites == site).to_numpy()] for a in (x, y, groups))
            found = {n: answer(m, own_x) for n, m in {**peers.stock, "auto": ours}.items()}
            tried = {"adapted": ours.adapt(own_x), "coral": peers.coral(own_x)}
            trials = [("whole", np.ones(len(own_y), bool), tried)]
            for known, scored in _draws(own_groups):
                tried = {"adapted": ours.adapt(own_x, np.where(known, own_y, None))}
                tried["fine-tuned"] = peers.fine_tuned(own_x[known], own_y[known])
                trials.append(("labelled", scored, tried))
            for part, rows, tried in trials:
                every = found | {name: answer(model, own_x) for name, model in tried.items()}
                scores = {n: _ERRORS[metric](own_y[rows], a[rows]) for n, a in every.items()}
                errors[part].append({"site": site, **scores})
    return errors


def _draws(groups: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Marks the rows that get a label, and those of all other groups."""
    for draw in range(_DRAWS if len(groups) >= _LEAST_ROWS else 0):
        known = np.random.default_rng(draw).permutation(len(groups)) < _LABELS
        yield known, ~np.isin(groups, groups[known])
