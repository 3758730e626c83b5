"""A study's tables as CSV, Markdown and LaTeX."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd
from pandas.io.formats.style import Styler

from mldg_tf import files
from mldg_tf.reporting.tables import Table
from mldg_tf.study.records import Trial

OUTPUTS = ("runs.csv", "table.md", "table.tex")
# What pandas leaves alone, though LaTeX would not print it as it is.
_LATEX = str.maketrans(
    {"±": r"$\pm$", "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*"}
)


def texts(
    result: dict[str, Any], trials: Sequence[Trial], parts: Sequence[Table]
) -> dict[str, Any]:
    """Returns the content of each of `OUTPUTS`."""
    latex = "\n".join(_latex(*part) for part in parts)
    contents = files.csv_text(_runs(result, trials)), markdown(parts), latex
    return dict(zip(OUTPUTS, contents, strict=True))


def _runs(result: dict[str, Any], trials: Sequence[Trial]) -> pd.DataFrame:
    """One row for each run and held-out domain."""
    return pd.DataFrame(
        {"method": trial.method, "seed": trial.seed, "trial": trial.number}
        | {"selected": trial.selected, "criterion": trial.criterion}
        | {key: getattr(trial.outcome.record, key) for key in ("validation", "step", "diverged")}
        | {"selection": result["config"]["selection"], "metric": result["metric"]}
        | {"held_out": domain}
        | {key: trial.outcome.targets.get(domain, {}).get(key) for key in ("score", "examples")}
        | dict(trial.settings)
        for trial in trials
        for domain in trial.held_out
    )


def markdown(parts: Sequence[Table]) -> str:
    def one(title: str, rows: list[list[str]]) -> str:
        header, *body = ([re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", c) for c in row] for row in rows)
        style = {"colalign": ["left"] + ["right"] * (len(header) - 1), "disable_numparse": True}
        return (
            f"{title}\n\n{pd.DataFrame(body, columns=header).to_markdown(index=False, **style)}\n"
        )

    return "\n".join(one(*part) for part in parts)


def _latex(title: str, rows: list[list[str]]) -> str:
    def escaped(cells: list[list[str]]) -> Styler:
        return pd.DataFrame(cells).style.format(escape="latex").hide().hide(axis="columns")

    caption = escaped([[title]]).to_string().strip()
    columns = "l" + "r" * (len(rows[0]) - 1)
    text = escaped(rows).to_latex(
        caption=caption, column_format=columns, position_float="centering"
    )
    return text.translate(_LATEX).replace(" \\\\\n", " \\\\\n\\hline\n", 1)
