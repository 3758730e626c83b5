"""What to do, given a comparison."""

from collections.abc import Mapping, Sequence
from typing import Any

from mldg_tf import learners
from mldg_tf.data.dataset import Dataset
from mldg_tf.learners.base import Learner
from mldg_tf.learners.methods import MLDG_OPTIONS, Method
from mldg_tf.models.mldg import MLDG
from mldg_tf.reporting import commands
from mldg_tf.study.records import Trial
from mldg_tf.study.summary import best_settings


def recommend(
    result: dict[str, Any],
    trials: Sequence[Trial],
    methods: Mapping[str, Learner],
    dataset: Dataset,
    recipe: Mapping[str, Any],
) -> dict[str, Any]:
    """Plain training unless a method is better, with the trial that selection liked best."""
    verdicts = {
        n: r["against_baseline"] for n, r in result["methods"].items() if n != result["baseline"]
    }
    oracle = result["config"]["selection"] == "oracle"  # Its wins are no ground for advice.
    better = [name for name, v in verdicts.items() if v["verdict"] == "better" and not oracle]
    name = max(better, key=lambda name: verdicts[name]["gain"], default=result["baseline"])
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
