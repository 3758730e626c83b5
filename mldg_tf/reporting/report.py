"""`report.html`: one self-contained page about a comparison."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from mldg_tf import files
from mldg_tf.data import names
from mldg_tf.reporting import tables

OUTPUT = "report.html"


def headline(result: dict[str, Any]) -> str:
    """Says in one sentence what to do."""
    method = result["recommendation"]["method"]
    if result["config"]["selection"] == "oracle":
        return "Oracle scores cannot show that a method helps: use plain training (erm)."
    if method == result["baseline"]:
        return "No method is detectably better than plain training on this data: use erm."
    return f"{method} is better than {result['baseline']} on this data: use {method}."


def write(folder: Path, result: dict[str, Any], records: Sequence[dict[str, Any]]) -> None:
    from mldg_tf.reporting import plots

    metric, selected = result["metric"], [record for record in records if record["selected"]]
    label, scale = tables.metric_label(metric), 100 if tables.is_percent(metric) else 1
    confusions = {}
    for name in result["methods"]:
        own = [record for record in selected if record["method"] == name]
        if (counts := _pivot(own, "confusion", "sum")) is not None:
            shares = counts.fillna(0).div(counts.sum(axis=1), axis=0)
            confusions[name] = plots.matrix(shares, ("true class", "predicted class"), signed=False)
    cosines = _pivot(selected, "alignment", "mean")

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mldg_tf.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["svg"] = lambda svg: (
        f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    )
    page = environment.get_template(OUTPUT).render(
        result=result,
        headline=headline(result),
        tables=tables,
        scores=plots.domain_scores(result),
        loss_curves=plots.curves(selected, "loss", "training loss"),
        validation_curves=plots.curves(selected, "validation", f"source validation {label}", scale),
        alignment=None
        if cosines is None
        else plots.matrix(cosines, ("source", "source"), signed=True),
        confusions=confusions,
        diverged=sum("diverged" in record for record in records),
    )
    files.write_text(folder / OUTPUT, page)


def _pivot(records: Sequence[dict[str, Any]], key: str, combine: str) -> pd.DataFrame | None:
    """Combines the records' [row, column, value] entries into one square table."""
    entries = pd.DataFrame([entry for record in records for entry in record.get(key, ())])
    if entries.empty:
        return None
    order = names.in_order([*entries[0], *entries[1]])
    return entries.groupby([0, 1])[2].agg(combine).unstack().reindex(index=order, columns=order)
