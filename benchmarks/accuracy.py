"""Our default beside stock models, on the tables and folds that a suite's manifest lists."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from scipy import stats
from sklearn import compose, dummy, ensemble, impute, linear_model, metrics, pipeline, preprocessing

import mldg_tf

_ERRORS = {
    "rmse": metrics.root_mean_squared_error,
    "accuracy": lambda y, found: 100 - 100 * np.mean(y == found.argmax(axis=1)),
    "auroc": lambda y, found: 100 - 100 * metrics.roc_auc_score(y, found[:, 1]),
}


def report(suite: Path) -> None:
    """Prints each model's error, and ours over that of the best stock model for the set."""
    columns, ratios = ["constant", "linear", "forest", "boosting", "auto"], []
    titles = "".join(f"{name:>10}" for name in columns)
    print(f"\n{'error':27}{'metric':>9}{titles}{'ratio':>7}{'auto s':>8}")
    for entry, table in tables(suite):
        errors = [_error(model, table, entry) for model in _stock(entry["metric"] == "rmse")]
        start = time.perf_counter()
        ours = _error(estimator(entry), table, entry)
        ratios.append(ours / min(errors))
        cells = "".join(f"{error:10.4g}" for error in (*errors, ours))
        seconds = time.perf_counter() - start
        print(
            f"{entry['name']:27}{entry['metric']:>9}{cells}{ratios[-1]:7.3f}{seconds:8.0f}",
            flush=True,
        )
    print(f"Error ratio: {stats.gmean(ratios):.3f}. On the worst set: {max(ratios):.3f}.")


def against_erm(suite: Path) -> None:
    """Prints MLDG's error over that of ERM, when both choose their settings on held-out sources."""
    ratios = []
    print(f"\n{'error':27}{'metric':>9}{'erm':>10}{'mldg':>10}{'ratio':>7}")
    for entry, table in tables(suite):
        erm, mldg = (_error(estimator(entry, method=m), table, entry) for m in ("erm", "mldg"))
        ratios.append(mldg / erm)
        cells = f"{entry['metric']:>9}{erm:10.4g}{mldg:10.4g}{ratios[-1]:7.3f}"
        print(f"{entry['name']:27}{cells}", flush=True)
    print(f"Error ratio: {stats.gmean(ratios):.3f}. On the worst set: {max(ratios):.3f}.")


def tables(suite: Path) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    for entry in json.loads((suite / "manifest.json").read_text()):
        if entry["kind"] == "table":
            yield entry, pd.read_csv(suite / entry["file"], dtype={entry["domain"]: str})


def estimator(entry: dict[str, Any], **options: Any) -> Any:
    kind = mldg_tf.Regressor if entry["metric"] == "rmse" else mldg_tf.Classifier
    return kind(metric=entry["metric"], allow_shift=True, **options)


def _stock(regression: bool) -> list[Any]:
    """A constant, a linear model, a random forest and LightGBM, at about their defaults."""
    forest = {"n_estimators": 200, "n_jobs": -1, "random_state": 0}
    if regression:
        models = [dummy.DummyRegressor(), linear_model.RidgeCV(np.logspace(-2, 4, 13))]
        models += [
            ensemble.RandomForestRegressor(max_features=1 / 3, **forest),
            lightgbm.LGBMRegressor(verbose=-1),
        ]
    else:
        models = [dummy.DummyClassifier(), linear_model.LogisticRegression(max_iter=1000)]
        models += [ensemble.RandomForestClassifier(**forest), lightgbm.LGBMClassifier(verbose=-1)]
    return [pipeline.make_pipeline(_encoder(), model) for model in models]


def _encoder() -> Any:
    numbers = pipeline.make_pipeline(
        impute.SimpleImputer(add_indicator=True), preprocessing.StandardScaler()
    )
    names = preprocessing.OneHotEncoder(
        handle_unknown="ignore", sparse_output=False, max_categories=100
    )
    selector = compose.make_column_selector(dtype_include="number")
    return compose.make_column_transformer((numbers, selector), remainder=names)


def _error(model: Any, table: pd.DataFrame, entry: dict[str, Any]) -> float:
    """Returns the mean over held-out domains."""
    sites, y, errors = table[entry["domain"]], table[entry["label"]], []
    x = table.drop(columns=[entry["domain"], entry["label"], *filter(None, [entry.get("group")])])
    if entry["metric"] != "rmse":
        y = pd.Series(pd.factorize(y, sort=True)[0])
    for fold in entry["folds"]:
        seen = ~sites.isin(fold)
        ours = isinstance(model, mldg_tf.Classifier | mldg_tf.Regressor)
        model.fit(x[seen], y[seen], **({"domains": sites[seen]} if ours else {}))
        for rows in (sites == site for site in fold):
            if entry["metric"] == "rmse":
                found = model.predict(x[rows])
            else:
                found = np.zeros((rows.sum(), y.max() + 1))
                found[:, model.classes_] = model.predict_proba(x[rows])
            errors.append(_ERRORS[entry["metric"]](y[rows], found))
    return float(np.mean(errors))
