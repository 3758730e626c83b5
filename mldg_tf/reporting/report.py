"""`report.html`: one self-contained page about a comparison."""

import base64
from collections.abc import Sequence
from typing import Any

import jinja2
import pandas as pd

from mldg_tf.data import names
from mldg_tf.reporting import advice, tables
from mldg_tf.study.records import Trial

OUTPUT = "report.html"


def page(result: dict[str, Any], trials: Sequence[Trial]) -> str:
    from mldg_tf.reporting import plots

    metric, selected = result["metric"], [trial for trial in trials if trial.selected]
    label, scale = tables.metric_label(metric), 100 if tables.is_percent(metric) else 1
    confusions = {}
    for name in result["methods"]:
        own = [entry for t in selected if t.method == name for entry in t.outcome.confusion]
        if (counts := _pivot(own, "sum")) is not None:
            shares = counts.fillna(0).div(counts.sum(axis=1), axis=0)
            confusions[name] = plots.matrix(shares, ("true class", "predicted class"), signed=False)
    cosines = _pivot([entry for t in selected for entry in t.outcome.record.alignment], "mean")

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mldg_tf.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["svg"] = lambda svg: (
        f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    )
    return environment.get_template(OUTPUT).render(
        result=result,
        headline=advice.headline(result),
        tables=tables,
        scores=plots.domain_scores(result),
        loss_curves=plots.curves(selected, "loss", "training loss"),
        validation_curves=plots.curves(selected, "validation", f"source validation {label}", scale),
        alignment=None
        if cosines is None
        else plots.matrix(cosines, ("source", "source"), signed=True),
        confusions=confusions,
        diverged=sum(bool(trial.outcome.record.diverged) for trial in trials),
    )


def _pivot(triples: Sequence[list[Any]], combine: str) -> pd.DataFrame | None:
    """Combines [row, column, value] entries into one square table."""
    entries = pd.DataFrame(triples)
    if entries.empty:
        return None
    order = names.in_order([*entries[0], *entries[1]])
    return entries.groupby([0, 1])[2].agg(combine).unstack().reindex(index=order, columns=order)
