"""`report.html`: one self-contained page about a comparison, or about a trained model."""

import base64
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from mldg_tf.data import names
from mldg_tf.reporting import advice, tables
from mldg_tf.study.records import Outcome, Trial

OUTPUT = "report.html"


def comparison_page(result: dict[str, Any], trials: Sequence[Trial]) -> str:
    from mldg_tf.reporting import plots

    metric, selected = result["metric"], [trial for trial in trials if trial.selected]
    label, scale = tables.metric_label(metric), 100 if tables.is_percent(metric) else 1
    confusions = {}
    for name in result["methods"]:
        own = [entry for t in selected if t.method == name for entry in t.outcome.confusion]
        if (counts := _pivot(own, "sum")) is not None:
            confusions[name] = _confusion(counts)
    cosines = _pivot([entry for t in selected for entry in t.outcome.record.alignment], "mean")

    return _rendered(
        "comparison.html",
        result=result,
        headline=advice.headline(result),
        scores=plots.domain_scores(result),
        loss_curves=plots.curves(selected, "loss", "training loss"),
        validation_curves=plots.curves(selected, "validation", f"source validation {label}", scale),
        alignment=None
        if cosines is None
        else plots.matrix(cosines, ("source", "source"), signed=True),
        confusions=confusions,
        diverged=sum(bool(trial.outcome.record.diverged) for trial in trials),
    )


def model_page(result: dict[str, Any], outcomes: Sequence[Outcome], profile: dict[str, Any]) -> str:
    from mldg_tf.reporting import plots

    counts = _pivot([entry for outcome in outcomes for entry in outcome.confusion], "sum")
    bins = [outcome.reliability for outcome in outcomes if outcome.reliability]
    return _rendered(
        "model.html",
        result=result,
        headline=advice.estimate(result),
        warning=advice.warning(result),
        classes=None if counts is None else tables.class_rows(counts.fillna(0)),
        confusion=None if counts is None else _confusion(counts),
        reliability=plots.reliability(np.sum(bins, axis=0)) if bins else None,
        profile=profile,
    )


def policy_page(
    result: dict[str, Any], parts: Sequence[tables.Table], trials: Sequence[Trial]
) -> str:
    from mldg_tf.reporting import plots

    selected = [trial for trial in trials if trial.selected]
    curves = plots.curves(selected, "validation", "return in the sources")
    values = {"headline": advice.about_policy(result), "parts": parts, "curves": curves}
    return _rendered("policy.html", result=result, **values)


def _confusion(counts: pd.DataFrame) -> bytes:
    from mldg_tf.reporting import plots

    shares = counts.fillna(0).div(counts.sum(axis=1), axis=0)
    return plots.matrix(shares, ("true class", "predicted class"), signed=False)


def leaderboard_table(result: dict[str, Any]) -> str:
    """Returns HTML for a notebook."""
    return _rendered("leaderboard.html", result=result)


def _rendered(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mldg_tf.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["svg"] = lambda svg: (
        f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    )
    return environment.get_template(template).render(tables=tables, **values)


def _pivot(triples: Sequence[list[Any]], combine: str) -> pd.DataFrame | None:
    """Combines [row, column, value] entries into one square table."""
    entries = pd.DataFrame(triples)
    if entries.empty:
        return None
    order = names.in_order([*entries[0], *entries[1]])
    return entries.groupby([0, 1])[2].agg(combine).unstack().reindex(index=order, columns=order)
