"""Results as rows of text."""

from typing import Any

import numpy as np
import pandas as pd

from mldg_tf.pipeline.metrics import METRICS

Table = tuple[str, list[list[str]]]  # A caption, and rows that start with the header.


def is_percent(metric: str) -> bool:
    return metric in METRICS and not METRICS[metric].regression


def number(value: float, metric: str, sign: str = "") -> str:
    """Spells a score: a share in percent, a return to one decimal, an error to four digits."""
    if metric in METRICS and not is_percent(metric):
        return f"{value:{sign}.4g}"
    return f"{value * (100 if is_percent(metric) else 1):{sign}.1f}"


def metric_label(metric: str) -> str:
    if metric in METRICS and not is_percent(metric):
        return f"{metric} (lower is better)"
    return f"{metric} (%)" if is_percent(metric) else metric


def caption(result: dict[str, Any]) -> str:
    return (
        f"Held-out {metric_label(result['metric'])}: the mean over seeds, with half its 95% "
        f"interval. Selection: {result['selection']}."
    )


def score_rows(result: dict[str, Any]) -> list[list[str]]:
    """Returns a header, a row for each held-out domain, the mean and the worst."""
    metric, methods = result["metric"], result["methods"]

    def cell(target: dict[str, Any]) -> str:
        spread = "" if target["interval"] is None else f" ± {number(target['interval'], metric)}"
        return number(target["score"], metric) + spread

    rows = [["held-out domain", "examples", *methods]]
    for domain, target in methods[result["baseline"]]["targets"].items():
        cells = [cell(method["targets"][domain]) for method in methods.values()]
        rows.append([domain, f"{target['examples']:,}", *cells])
    return rows + [
        [k, "", *(number(m[k], metric) for m in methods.values())] for k in ("mean", "worst")
    ]


def verdict_rows(result: dict[str, Any]) -> list[list[str]]:
    """Returns a header, and each method's verdict against the baseline."""
    metric = result["metric"]
    oracle = " (oracle)" if result["config"].get("selection") == "oracle" else ""
    rows = [
        ["method", f"against {result['baseline']}{oracle}", "gain", "interval", "detectable gain"]
    ]
    for name, method in result["methods"].items():
        if v := method.get("against_baseline"):
            gain, low, high = (number(v[key], metric, "+") for key in ("gain", "low", "high"))
            rows.append(
                [name, v["verdict"], gain, f"{low} to {high}", number(v["detectable"], metric)]
            )
    return rows


def verdict_note(result: dict[str, Any]) -> str:
    domains = len(result["methods"][result["baseline"]]["targets"])
    return (
        f"Paired 95% t intervals over {domains} domains, corrected for the number of comparisons "
        f"({len(result['methods']) - 1}). Where a run is scored on several domains, they are at "
        "least as wide as those over runs. They are approximate, since folds share data. "
        "The detectable gain is the smallest that this study would find four times in five."
    )


def comparison_tables(result: dict[str, Any]) -> list[Table]:
    scores = [(caption(result), score_rows(result)), (verdict_note(result), verdict_rows(result))]
    return scores + calibration_tables(result)


def calibration_tables(result: dict[str, Any]) -> list[Table]:
    """Returns each held-out domain's calibration error, if the task is classification."""
    methods = result["methods"]
    if "calibration_error" not in methods[result["baseline"]]:
        return []
    rows = [
        [
            domain,
            *(f"{100 * m['targets'][domain]['calibration_error']:.1f}" for m in methods.values()),
        ]
        for domain in methods[result["baseline"]]["targets"]
    ]
    title = "Calibration error (%): the mean gap between confidence and accuracy."
    return [(title, [["held-out domain", *methods], *rows])]


def gain_cells(method: dict[str, Any], metric: str) -> list[str]:
    """Returns a method's gain with its interval, and its verdict. The baseline has neither."""
    if not (v := method.get("against_baseline")):
        return ["", ""]
    gain, low, high = (number(v[key], metric, "+") for key in ("gain", "low", "high"))
    return [f"{gain} ({low} to {high})", v["verdict"]]


def method_rows(result: dict[str, Any], methods: dict[str, Any], unit: str) -> list[list[str]]:
    """Returns a header, and each method's mean, worst `unit`, failures if any, and gain."""
    metric, failing = result["metric"], "failure_rate" in methods[result["baseline"]]
    rows = [
        [
            "method",
            "mean",
            f"worst {unit}",
            *["failures (%)"] * failing,
            f"gain over {result['baseline']}",
            "verdict",
        ]
    ]
    for name, method in methods.items():
        mean, spread, worst = (number(method[key], metric) for key in ("mean", "interval", "worst"))
        failures = [f"{100 * method['failure_rate']:.1f}"] if failing else []
        rows.append([name, f"{mean} ± {spread}", worst, *failures, *gain_cells(method, metric)])
    return rows


def policy_tables(result: dict[str, Any]) -> list[Table]:
    """Returns an RL study's returns: at the end, on average while training, and after adapting."""
    methods, steps = result["methods"], result["environment_steps"]["final"]
    rule = {"hand-written rule": result["reference"]} if "reference" in result else {}
    area, adapted = (
        method_rows(result, {name: method[key] for name, method in methods.items()}, "domain")
        for key in ("area", "adapted")
    )
    adapted[0].insert(1, "before")
    for row, method in zip(adapted[1:], methods.values(), strict=True):
        row.insert(1, number(method["adapted"]["before"], "return"))
    if "cap" in result:
        area[0].append(f"steps to a return of {result['cap']:g}")
        for row, method in zip(area[1:], methods.values(), strict=True):
            row.append(f"{method['steps_to_cap']:,.0f}")
    return [
        (
            f"Held-out return after {steps:,} environment steps, with 95% intervals over domains.",
            method_rows(result, methods | rule, "domain"),
        ),
        ("Area under the learning curve: the mean held-out return over ten checkpoints.", area),
        (
            f"Return after one gradient step on {result['adapting_episodes']} episodes of the "
            "held-out domain.",
            adapted,
        ),
    ]


def returns(result: dict[str, Any]) -> list[Table]:
    """Returns one policy's return in each held-out domain, if there are any."""
    rows = [[name, number(entry["score"], "return")] for name, entry in result["targets"].items()]
    return [("Return in domains that were held out.", [["domain", "return"], *rows])] * bool(rows)


def leaderboard(result: dict[str, Any]) -> list[Table]:
    """Returns the candidates' scores and weights, best first, if the model is a blend."""
    metric, entries = result["metric"], result["exported"]["leaderboard"]
    scored = sorted(
        (e for e in entries if e["score"] is not None),
        key=lambda e: -METRICS[metric].sign * e["score"],
    )
    rows = [
        [
            e["candidate"],
            "not scored" if e["score"] is None else number(e["score"], metric),
            f"{e['weight']:.2f}",
        ]
        for e in scored + [e for e in entries if e["score"] is None]
    ]
    title = "Candidates, scored on held-out sources, and their weights in the exported model"
    return [(title, [["candidate", metric_label(metric), "weight"], *rows])] * bool(entries)


def search(result: dict[str, Any]) -> list[Table]:
    """Returns the settings that were tried for the exported model, if any were."""
    metric, tried = result["metric"], result["search"]
    frame = pd.DataFrame([entry["settings"] for entry in tried])
    varied = frame.loc[:, frame.nunique() > 1]
    rows = [
        [
            f"{index + 1}{', chosen' * entry['chosen']}",
            *(f"{value:g}" for value in varied.iloc[index]),
            "diverged" if entry["score"] is None else number(entry["score"], metric),
        ]
        for index, entry in enumerate(tried)
    ]
    title = "Settings, scored on held-out sources. The first wins unless another is clearly better"
    return [(title, [["trial", *varied, metric_label(metric)], *rows])] * bool(tried)


def adapted(result: dict[str, Any]) -> list[Table]:
    """Returns what adapting gave on the held-out domains, if that was asked for."""
    metric, found = result["metric"], result["adapted"] or {}
    rows = [
        [
            f"with {key} labels" if key.isdigit() else "with unlabelled rows",
            str(entry["domains"]),
            *(number(entry[when], metric) for when in ("before", "after")),
        ]
        for key, entry in found.items()
    ]
    title = (
        f"Estimated {metric_label(metric)} on a new domain, before and after adapting to it. Each "
        "line covers the held-out domains that have enough rows."
    )
    return [(title, [["", "domains", "as it is", "adapted"], *rows])] * bool(rows)


def domain_rows(result: dict[str, Any]) -> list[list[str]]:
    """Returns a trained model's score on each held-out domain, beside a constant's."""
    metric, constant = result["metric"], result["constant"]["targets"]
    return [["held-out domain", "examples", "this model", "a constant"]] + [
        [
            name,
            f"{entry['examples']:,}",
            *(number(e["score"], metric) for e in (entry, constant[name])),
        ]
        for name, entry in result["targets"].items()
    ]


def class_rows(counts: pd.DataFrame) -> list[list[str]]:
    """Returns each class's recall and precision, from counts by true and predicted class."""
    right, totals = np.diag(counts), counts.sum(axis=1)
    shares = (100 * right / counts.sum(axis=axis) for axis in (1, 0))
    return [["class", "examples", "recall (%)", "precision (%)"]] + [
        [name, f"{total:,.0f}", *("" if np.isnan(share) else f"{share:.1f}" for share in pair)]
        for name, total, *pair in zip(counts.index, totals, *shares, strict=True)
    ]


def input_rows(profile: dict[str, dict[str, float]], most: int = 20) -> list[list[str]]:
    """Returns the columns that a model relies on most."""
    ranked = sorted(profile.items(), key=lambda item: -item[1]["reliance"])[:most]
    return [["input", "reliance", "sources that agree"]] + [
        [
            name,
            f"{e['reliance']:.2f}",
            f"{e['agreeing']} of {e['compared']}" if e.get("compared") else "cannot be told",
        ]
        for name, e in ranked
    ]


def count_rows(counts: dict[str, dict[str, int]], most_classes: int) -> list[list[str]]:
    """Returns the audit's counts: a header, and a row for each domain."""
    classes = list(next(iter(counts.values())))
    shown = classes if 1 < len(classes) <= most_classes else []
    rows = [["domain", "examples", *(shown or ["classes"] * (len(classes) > 1))]]
    for domain, row in counts.items():
        cells = [row[name] for name in shown] or [sum(map(bool, row.values()))] * (len(classes) > 1)
        rows.append([domain, *(f"{count:,}" for count in [sum(row.values()), *cells])])
    return rows
