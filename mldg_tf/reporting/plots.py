"""Figures. This is the only module that imports matplotlib."""

import contextlib
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from mldg_tf.reporting import tables
from mldg_tf.study.records import Outcome, Trial

_STYLE: Any = {
    "text.parse_math": False,  # A name with dollar signs stays text.
    "svg.hashsalt": "mldg_tf",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "axes.prop_cycle": cycler(color=[*mpl.color_sequences["tab10"], *mpl.color_sequences["Set3"]]),
}
_MOST_DOMAINS = 30
_MOST_ANNOTATED = 12
_LONGEST_LABEL = 22


@contextlib.contextmanager
def figure(width: float, height: float) -> Iterator[Figure]:
    """Yields a figure in the house style, which leaves pyplot's global state alone."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure((width, height), layout="constrained")


def encoded(drawn: Figure, kind: str = "svg") -> bytes:
    buffer = io.BytesIO()
    drawn.savefig(buffer, format=kind, dpi=110, metadata={"Date": None} if kind == "svg" else None)
    return buffer.getvalue()


def domain_scores(result: Mapping[str, Any]) -> bytes:
    """Each method's score on the held-out domains (the first 30), with intervals over seeds."""
    methods, scale = result["methods"], 100 if tables.is_percent(result["metric"]) else 1
    domains = list(methods[result["baseline"]]["targets"])[:_MOST_DOMAINS]
    with figure(5.5, 1.4 + len(domains) * (0.15 + 0.09 * len(methods))) as drawn:
        axes = drawn.subplots()
        for index, (name, method) in enumerate(methods.items()):
            targets = [method["targets"][domain] for domain in domains]
            axes.errorbar(
                [scale * target["score"] for target in targets],
                np.arange(len(domains)) + 0.75 * ((index + 0.5) / len(methods) - 0.5),
                xerr=[scale * (target["interval"] or 0) for target in targets],
                fmt="o",
                markersize=4,
                label=name,
            )
        for row in range(0, len(domains), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0)
        axes.set_yticks(range(len(domains)), _short(domains))
        axes.set(
            ylim=(len(domains) - 0.5, -0.5),
            xlabel=tables.metric_label(result["metric"]),
            ylabel="held-out domain",
        )
        drawn.legend(loc="outside upper center", ncols=3)
        return encoded(drawn)


def curves(
    trials: Sequence[Trial], key: str, label: str, scale: float = 1, kind: str = "svg"
) -> bytes:
    """One line for each method: the mean of `key` over the runs that reached each checkpoint."""
    with figure(5, 3.4) as drawn:
        axes = drawn.subplots()
        for name in dict.fromkeys(trial.method for trial in trials if trial.outcome.record.curve):
            own = [pd.DataFrame(t.outcome.record.curve) for t in trials if t.method == name]
            means = pd.concat(own).groupby(level=0).mean()
            axes.plot(means["step"], scale * means[key], marker=".", label=name)
        axes.set(xlabel="step", ylabel=label)
        drawn.legend(loc="outside upper center", ncols=3)
        return encoded(drawn, kind)


def returns_by_parameter(
    outcomes: Mapping[str, Outcome], domains: Mapping[str, Mapping[str, float]]
) -> bytes:
    """One draw's returns against the first parameter, in a panel for each value of the others."""
    table = pd.DataFrame.from_dict(dict(domains), orient="index")
    along, *others = table.columns[table.nunique() > 1]
    panels = table.groupby(others or (lambda _: ""))
    with figure(3.2 + 2.6 * len(panels), 4) as drawn:
        for axes, (value, panel) in zip(
            drawn.subplots(1, len(panels), sharey=True, squeeze=False)[0], panels, strict=True
        ):
            for name, outcome in outcomes.items():
                scores = {**outcome.record.sources, **outcome.targets}
                axes.plot(
                    panel[along],
                    [scores[d]["score"] for d in panel.index],
                    marker="o",
                    markersize=4,
                    label=name,
                )
            for source in panel.index.intersection(list(outcome.record.sources)):
                axes.axvline(panel[along][source], color="0.88", linewidth=12, zorder=0)
            title = ", ".join(f"{n} = {v:g}" for n, v in zip(others, value, strict=False))
            axes.set(xlabel=f"{along} (grey: sources)", title=title)
            axes.locator_params("x", nbins=5)
        drawn.supylabel("return", size="medium")
        drawn.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
        return encoded(drawn, "png")


def matrix(values: pd.DataFrame, labels: tuple[str, str], signed: bool) -> bytes:
    """A heat map of cosines, if `signed`, or else of shares."""
    side = max(4.0, 1.8 + 0.22 * len(values))
    with figure(side, side * 0.92) as drawn:
        axes = drawn.subplots()
        axes.imshow(values, cmap="RdBu" if signed else "Blues", vmin=-1 if signed else 0, vmax=1)
        axes.set_xticks(range(values.shape[1]), _short(values.columns), rotation=45, ha="right")
        axes.set_yticks(range(values.shape[0]), _short(values.index))
        axes.set(ylabel=labels[0], xlabel=labels[1])
        if len(values) <= _MOST_ANNOTATED:
            for (row, column), value in np.ndenumerate(values.to_numpy()):
                if not np.isnan(value):
                    text = f"{value:.2f}" if signed else f"{100 * value:.0f}"
                    colour = "white" if abs(value) > 0.6 else "black"
                    axes.text(column, row, text, ha="center", va="center", color=colour, size=7)
        return encoded(drawn)


def reliability(bins: np.ndarray) -> bytes:
    """How often answers are right against their confidence, from `calibration.bins`."""
    count, confidence, right = bins[bins[:, 0] > 0].T
    with figure(4, 3.7) as drawn:
        axes = drawn.subplots()
        axes.plot([0, 100], [0, 100], color="0.7", linewidth=1)
        axes.scatter(100 * confidence / count, 100 * right / count, 10 + 200 * count / count.max())
        axes.set(xlabel="probability of the answer (%)", ylabel="answers that are right (%)")
        return encoded(drawn)


def _short(labels: Any) -> list[str]:
    return [n if len(n) <= _LONGEST_LABEL else f"{n[: _LONGEST_LABEL - 1]}…" for n in labels]
