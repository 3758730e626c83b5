"""From the trials of a sweep to each method's scores and verdict."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from mldg_tf.errors import UserError
from mldg_tf.pipeline import metrics
from mldg_tf.study import verdict
from mldg_tf.study.records import Trial, mean_score

_SIDE_FIGURES = ("failure_rate", "calibration_error", "before")


def summarise(
    trials: Sequence[Trial],
    domains: Sequence[str],
    metric: str,
    baseline: str,
    key: str | None = None,
) -> dict[str, dict[str, Any]]:
    """Averages each method's selected runs over seeds, and judges it against the baseline.

    `key` names scores in an outcome's `more`, in place of its targets. `interval` is over domains.
    """
    results, by_run = {}, {}
    for name in dict.fromkeys(trial.method for trial in trials):
        own = [trial for trial in trials if trial.method == name]
        chosen = {(t.held_out, t.seed): t.outcome for t in own if t.selected and t.outcome.targets}
        if len(chosen) < len({(trial.held_out, trial.seed) for trial in own}):
            raise UserError(
                f"Every trial of {name} diverged in some fold. Leave it out of `methods`."
            )
        runs = {run: o.more[key] if key else o.targets for run, o in chosen.items()}
        entries = collections.defaultdict(list)
        for domain, entry in (item for scores in runs.values() for item in scores.items()):
            entries[domain].append(entry)
        targets = {domain: _over_seeds(entries[domain]) for domain in domains if domain in entries}
        results[name] = {**metrics.summary(targets, metric), **_totals(targets)}
        several = any(len(scores) > 1 for scores in runs.values())
        by_run[name] = {run: mean_score(scores) or 0.0 for run, scores in runs.items() if several}
        validations = [
            o.record.validation for o in chosen.values() if o.record.validation is not None
        ]
        if validations:
            results[name]["validation"] = float(np.mean(validations))
    scores = {n: np.array([t["score"] for t in r["targets"].values()]) for n, r in results.items()}
    sign = metrics.sign(metric)
    for name in results.keys() - {baseline}:
        gains = sign * (scores[name] - scores[baseline])
        run_gains = [sign * (by_run[name][run] - score) for run, score in by_run[baseline].items()]
        results[name]["against_baseline"] = dataclasses.asdict(
            verdict.judge(gains, len(results) - 1, run_gains)
        )
    return results


def _totals(targets: dict[str, dict[str, Any]]) -> dict[str, Any]:
    totals = {"interval": verdict.half_width([target["score"] for target in targets.values()])}
    for key in _SIDE_FIGURES:
        if values := [target[key] for target in targets.values() if key in target]:
            totals[key] = float(np.mean(values))
    return totals


def _over_seeds(entries: list[dict[str, Any]]) -> dict[str, Any]:
    scores = [entry["score"] for entry in entries]
    mean, interval = float(np.mean(scores)), verdict.half_width(scores)
    merged = {**entries[0], "score": mean, "interval": interval, "seeds": scores}
    for key in merged.keys() & _SIDE_FIGURES:
        merged[key] = float(np.mean([entry[key] for entry in entries]))
    return merged


def best_settings(trials: Sequence[Trial], method: str, metric: str) -> dict[str, float]:
    """Returns the settings of the method's trial with the best mean criterion over all folds."""
    own = [trial for trial in trials if trial.method == method]

    def merit(trial: Trial) -> float:
        criteria = np.array([t.criterion for t in own if t.number == trial.number], float)
        return float(np.nan_to_num(metrics.sign(metric) * criteria.mean(), nan=-np.inf))

    return dict(max(own, key=merit).settings)
