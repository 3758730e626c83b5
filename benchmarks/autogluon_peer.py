"""AutoGluon's `medium_quality`, under an interpreter of its own.

Run as `python autogluon_peer.py FOLDER LABEL METRIC`. The folder has `train.csv` and `test.csv`.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from autogluon.tabular import TabularPredictor

_METRICS = {"rmse": "root_mean_squared_error", "accuracy": "accuracy", "auroc": "roc_auc"}


def main(path: str, label: str, metric: str) -> None:
    folder, regression = Path(path), metric == "rmse"
    train, test = (pd.read_csv(folder / f"{name}.csv") for name in ("train", "test"))
    start, kind = time.perf_counter(), "regression" if regression else None
    predictor = TabularPredictor(label, kind, _METRICS[metric], str(folder / "model"), verbosity=0)
    predictor.fit(train, presets="medium_quality")
    seconds = time.perf_counter() - start
    if regression:
        answers = predictor.predict(test)
    else:
        shares = predictor.predict_proba(test)
        answers = shares.reindex(columns=range(train[label].max() + 1), fill_value=0)
    np.savez(folder / "found.npz", seconds=seconds, answers=np.asarray(answers, float))


if __name__ == "__main__":
    main(*sys.argv[1:])
