"""From the records of a sweep to each method's scores and verdict."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from mldg_tf.errors import UserError
from mldg_tf.pipeline import metrics
from mldg_tf.study import verdict
from mldg_tf.study.selection import Record

_SIDE_FIGURES = ("failure_rate", "calibration_error")


def summarise(
    records: Sequence[Record],
    domains: Sequence[str],
    metric: str,
    baseline: str,
    key: str = "targets",
) -> dict[str, dict[str, Any]]:
    """Averages each method's selected runs over seeds, and judges it against the baseline.

    `key` names the records' scores by domain. `interval` is over domains.
    """
    entries: dict[str, dict[str, list[dict[str, Any]]]] = {}
    for record in records:
        cell = entries.setdefault(record["method"], {})
        if record["selected"]:
            for domain, entry in record.get(key, {}).items():
                cell.setdefault(domain, []).append(entry)
    results, by_run = {}, {}
    for name, by_domain in entries.items():
        cells = {(tuple(r["held_out"]), r["seed"]) for r in records if r["method"] == name}
        chosen = [r for r in records if r["method"] == name and r["selected"]]
        scored = [record for record in chosen if key in record]
        if len(scored) < len(cells):
            raise UserError(
                f"Every trial of {name} diverged in some fold. Leave it out of `methods`."
            )
        targets = {
            domain: _over_seeds(by_domain[domain]) for domain in domains if domain in by_domain
        }
        results[name] = {**metrics.summary(targets, metric), **_totals(targets)}
        by_run[name] = _runs_on_several_domains(scored, key)
        if all("validation" in record for record in chosen):
            results[name]["validation"] = float(np.mean([r["validation"] for r in chosen]))
    scores = {n: np.array([t["score"] for t in r["targets"].values()]) for n, r in results.items()}
    sign = metrics.sign(metric)
    for name in results.keys() - {baseline}:
        gains = sign * (scores[name] - scores[baseline])
        run_gains = [sign * (by_run[name][run] - score) for run, score in by_run[baseline].items()]
        results[name]["against_baseline"] = dataclasses.asdict(
            verdict.judge(gains, len(results) - 1, run_gains)
        )
    return results


def _runs_on_several_domains(runs: Sequence[Record], key: str) -> dict[tuple[Any, ...], float]:
    """Returns the runs' mean scores by fold and seed, unless each fold has just one domain."""
    if all(len(run[key]) == 1 for run in runs):
        return {}
    return {
        (*run["held_out"], run["seed"]): float(np.mean([t["score"] for t in run[key].values()]))
        for run in runs
    }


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


def best_settings(records: Sequence[Record], method: str, metric: str) -> dict[str, float]:
    """Returns the settings of the method's trial with the best mean criterion over all folds."""
    own = [record for record in records if record["method"] == method]

    def merit(record: Record) -> float:
        criteria = [r["criterion"] for r in own if r["trial"] == record["trial"]]
        return -np.inf if None in criteria else metrics.sign(metric) * float(np.mean(criteria))

    return max(own, key=merit)["settings"]
