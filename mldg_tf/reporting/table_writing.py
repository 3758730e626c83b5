"""A study's tables as CSV, Markdown and LaTeX files."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from mldg_tf import files
from mldg_tf.reporting.tables import Table

OUTPUTS = ("runs.csv", "table.md", "table.tex")
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


def write(
    folder: Path, result: dict[str, Any], records: Sequence[dict[str, Any]], parts: Sequence[Table]
) -> None:
    files.write_text(folder / "runs.csv", files.csv_text(_runs(result, records)))
    files.write_text(folder / "table.md", "\n".join(markdown(*part) for part in parts))
    files.write_text(folder / "table.tex", "\n".join(_latex(*part) for part in parts))


def _runs(result: dict[str, Any], records: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """One row for each run and held-out domain."""
    kept = ("method", "seed", "trial", "selected", "criterion", "validation", "step", "diverged")
    rows = []
    for record in records:
        for domain in record["held_out"]:
            target = record.get("targets", {}).get(domain, {})
            rows.append(
                {
                    **{key: record.get(key) for key in kept},
                    "selection": result["config"]["selection"],
                    "metric": result["metric"],
                    "held_out": domain,
                    "score": target.get("score"),
                    "examples": target.get("examples"),
                    **record["settings"],
                }
            )
    return pd.DataFrame(rows)


def markdown(title: str, rows: list[list[str]]) -> str:
    cells = [[re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", cell) for cell in row] for row in rows]
    lines = [cells[0], ["---"] + ["---:"] * (len(cells[0]) - 1), *cells[1:]]
    return f"{title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _latex(title: str, rows: list[list[str]]) -> str:
    def text(cell: str) -> str:
        return "".join(_LATEX.get(c, f"\\{c}" if c in "&%$#_{}" else c) for c in cell)

    header, *body = (" & ".join(map(text, row)) + r" \\" for row in rows)
    columns = "l" + "r" * (len(rows[0]) - 1)
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{text(title)}}}",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\hline",
        header,
        r"\hline",
        *body,
        r"\hline",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
