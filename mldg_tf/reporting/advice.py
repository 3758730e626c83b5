"""What to do, given a result."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from mldg_tf import learners
from mldg_tf.data.dataset import Dataset
from mldg_tf.learners.base import Learner
from mldg_tf.learners.methods import MLDG_OPTIONS, Method
from mldg_tf.models.mldg import MLDG
from mldg_tf.pipeline import metrics
from mldg_tf.reporting import commands, tables
from mldg_tf.study.records import Trial
from mldg_tf.study.summary import best_settings


def best_method(result: dict[str, Any]) -> str:
    """Returns the method that gains most among those that beat the baseline, or else that."""
    verdicts = {
        n: r["against_baseline"] for n, r in result["methods"].items() if n != result["baseline"]
    }
    better = [name for name, v in verdicts.items() if v["verdict"] == "better"]
    return max(better, key=lambda name: verdicts[name]["gain"], default=result["baseline"])


def recommend(
    result: dict[str, Any],
    trials: Sequence[Trial],
    methods: Mapping[str, Learner],
    dataset: Dataset,
    recipe: Mapping[str, Any],
) -> dict[str, Any]:
    """Plain training unless a method is better, with the trial that selection liked best."""
    oracle = result["config"]["selection"] == "oracle"  # Its wins are no ground for advice.
    name = result["baseline"] if oracle else best_method(result)
    untuned = [trial for trial in trials if trial.number == 0]
    settings = best_settings(untuned if oracle else trials, name, result["metric"])
    flags = {**recipe, **_method_flags(methods[name]), **commands.setting_flags(settings)}
    in_python = f"mldg_tf.train(dataset, method=methods[{name!r}], settings={settings!r})"
    return {
        "method": name,
        "settings": settings,
        "command": commands.command("train", dataset, flags) if "method" in flags else in_python,
    }


def _method_flags(method: Learner) -> dict[str, Any]:
    """Returns the flags that choose this method, or none if only Python can."""
    if name := next((n for n, known in learners.BY_NAME.items() if known.key == method.key), None):
        return {"method": name}
    if (
        isinstance(method, Method)
        and method.model is MLDG
        and {*method.options} <= {"variant", *MLDG_OPTIONS}
    ):
        return {"method": "mldg", **method.options}
    return {}


def headline(result: dict[str, Any]) -> str:
    """Says in one sentence what to do."""
    method = result["recommendation"]["method"]
    if result["config"]["selection"] == "oracle":
        return "Oracle scores cannot show that a method helps: use plain training (erm)."
    if method == result["baseline"]:
        return "No method is detectably better than plain training on this data: use erm."
    return f"{method} is better than {result['baseline']} on this data: use {method}."


def estimate(result: dict[str, Any]) -> str:
    """Says what to expect of a trained model at a new site."""
    metric, mean, half = result["metric"], result["mean"], result["interval"]
    if mean is None:
        return "No domain was held out, so there is no estimate for a new one."
    own, constant = (tables.number(value, metric) for value in (mean, result["constant"]["mean"]))
    if half is not None:
        top = 1 if tables.is_percent(metric) else math.inf
        low, high = (
            tables.number(end, metric) for end in (max(mean - half, 0), min(mean + half, top))
        )
        own += f" (95% interval of the mean over domains: {low} to {high})"
    label = tables.metric_label(metric)
    return (
        f"Estimated {label} on a new domain: {own}.\nA constant answer, learned from the other "
        f"domains, gets {constant}."
    )


def about_policy(result: dict[str, Any]) -> str:
    """Says which agent to use, or what to expect of the one that was trained."""
    if "recommendation" in result:
        if (method := result["recommendation"]["method"]) == result["baseline"]:
            return (
                f"No method is detectably better than training on all sources alike: use {method}."
            )
        return f"{method} is better than {result['baseline']} in held-out domains: use {method}."
    if result["mean"] is None:
        return estimate(result)
    half = "" if result["interval"] is None else f" ± {result['interval']:.1f} (95% interval)"
    return f"Estimated return in a new domain: {result['mean']:.1f}{half}."


def adapted(report: dict[str, Any]) -> str:
    """Says what adapting did, and what to expect of it."""
    given = f"From {report['rows']:,} rows, {report['labels']:,} of them with a label"
    if not report["done"]:
        advice = " Labels may help: put some in the label column. --suggest=20 says which rows."
        return (
            f"{given}: nothing was changed, since adapting with such rows did not clearly help "
            "on the sources. The export gives the answers of the original."
        ) + advice * (not report["labels"])
    return (
        f"{given}: {'; '.join(report['done'])}.\nOn the sources, this removed "
        f"{report['expected_gain']:.0%} of the error. These steps were picked on the same "
        "sources, so expect a little less."
    )


def warning(result: dict[str, Any]) -> str | None:
    """Says so if a trained model is no better than ignoring every input."""
    if result["mean"] is not None:
        beaten = metrics.sign(result["metric"]) * (result["mean"] - result["constant"]["mean"]) > 0
    else:
        shares = {
            entry["candidate"]: entry["weight"] for entry in result["exported"]["leaderboard"]
        }
        beaten = shares.get("constant", 0) < 0.5
    if beaten or result["config"]["method"] == "constant":
        return None
    return "On held-out domains, this model does not beat a constant answer. Do not rely on it."
