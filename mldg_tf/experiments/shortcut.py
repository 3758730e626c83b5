"""MLDG's gain on the `shortcut` data, against the number of sources and against the inner step."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mldg_tf import data, files, learners, seeds
from mldg_tf.data.builtin import shortcut
from mldg_tf.learners import ladder
from mldg_tf.learners.methods import Method
from mldg_tf.models.mldg import MLDG
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.reporting import table_writing, tables
from mldg_tf.study import run_folder, selection, verdict
from mldg_tf.study.records import Trial, mean_score
from mldg_tf.study.run_folder import RunFolder
from mldg_tf.study.runs import Runner
from mldg_tf.study.sweep import Sweep, seed_range
from mldg_tf.workflows import driver

SOURCES = (3, 6, 10, shortcut.SOURCES, 24)
SCALES = (1, 10, 30, 100, 300, 1000)
_SITES = 64


def run(
    *,
    draws: int = 4,
    steps: int | None = None,
    seed: int = 0,
    output_dir: files.StrPath | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Trains on a few of 64 sites, and scores all the others. `figure.png` shows the result.

    Args:
        draws: How many times the sources are drawn, each with its own seed.
    """
    runner = Runner(data.load("shortcut", sources=_SITES - 1), Recipe(steps=steps))
    sites, all_seeds = list(runner.dataset.rows), seed_range(seed, 2, draws=draws)
    folds = {
        count: [
            (tuple(sorted(seeds.generator(s, "sites").permutation(sites)[count:].tolist())), s)
            for s in all_seeds
        ]
        for count in SOURCES
    }
    strong = {**ladder.TRAINING, **ladder.BY_VARIANT["vanilla"][1]}
    fixed = {str(s): Method(MLDG, settings={**strong, "alpha_scale": s}) for s in SCALES}
    sweep = Sweep(
        runner,
        dict(map(learners.resolve, ("erm", "mldg"))) | fixed,
        [fold for own in folds.values() for fold in own],
        ladder.RUNGS,
        selection.HELD_OUT_SOURCES,
        only_on=dict.fromkeys(fixed, folds[shortcut.SOURCES]),
    )

    def conclude(tried: list[Trial]) -> driver.Conclusion:
        scores = {
            (t.method, t.held_out, t.seed): mean_score(t.outcome.targets)
            for t in tried
            if t.selected
        }

        def entry(method: str, count: int) -> dict[str, Any]:
            erm, own = (
                np.array([scores[name, *fold] for fold in folds[count]]) for name in ("erm", method)
            )
            gain = {"gain": np.mean(own - erm), "interval": verdict.half_width(list(own - erm))}
            return {"erm": erm.mean(), "mldg": own.mean(), **gain}

        result = {
            "config": {"experiment": "shortcut", "draws": draws, "steps": steps, "seed": seed},
            "metric": runner.metric,
            "by_sources": {str(count): entry("mldg", count) for count in SOURCES},
            "by_step": {name: entry(name, shortcut.SOURCES) for name in fixed},
        }
        text = table_writing.markdown(result_tables(result))
        return result, {"table.md": text, "figure.png": _figure(result)}

    path = output_dir or run_folder.default_path("shortcut", sweep.fingerprint[:8])
    return driver.conduct(sweep, conclude, RunFolder(path, ("table.md", "figure.png")), overwrite)


def result_tables(result: dict[str, Any]) -> list[tables.Table]:
    def rows(first: str, entries: dict[str, Any]) -> list[list[str]]:
        return [[first, "erm", "mldg", "gain"]] + [
            [
                name,
                *(tables.number(e[key], "accuracy") for key in ("erm", "mldg")),
                f"{100 * e['gain']:+.1f} ± {100 * e['interval']:.1f}",
            ]
            for name, e in entries.items()
        ]

    about = f"Accuracy (%) at new sites, with 95% intervals over {result['config']['draws']} draws."
    return [
        (f"{about} Both methods are tuned.", rows("sources", result["by_sources"])),
        (
            f"The same with {shortcut.SOURCES} sources, half of them meta-test, and a fixed step.",
            rows("alpha_scale", result["by_step"]),
        ),
    ]


def _figure(result: dict[str, Any]) -> bytes:
    from mldg_tf.reporting import plots

    def gains(axes: Any, entries: dict[str, Any], places: Sequence[int]) -> None:
        gain, half = (
            100 * np.array([e[k] for e in entries.values()]) for k in ("gain", "interval")
        )
        axes.axhline(0, color="0.6", linewidth=1)
        axes.errorbar(places, gain, half, marker="o", capsize=3)

    with plots.figure(10.5, 3.3) as drawn:
        sample, by_sources, by_step = drawn.subplots(1, 3)
        for site in range(3):
            for index, spectra in enumerate(shortcut.spectra(site)):
                label = None if site else f"{shortcut.CLASSES[index]} peak"
                sample.plot(spectra[0] + 4 * site, color=f"C{1 + index}", label=label)
        sample.set(title="Each site has its own baselines", xlabel="channel", ylim=(-3, 13))
        sample.set_yticks([0, 4, 8], ["site 1", "site 2", "site 3"])
        sample.legend(loc="upper center", ncols=2)
        gains(by_sources, result["by_sources"], SOURCES)
        by_sources.set(
            title="MLDG over plain training, both tuned", xlabel="sources", xticks=SOURCES
        )
        by_sources.set(ylabel="gain at new sites (points)")
        by_step.sharey(by_sources)
        gains(by_step, result["by_step"], SCALES)
        by_step.set(title=f"Fixed steps, {shortcut.SOURCES} sources", xscale="log")
        by_step.set(xlabel="inner step (alpha_scale)")
        by_step.set_xticks(SCALES, map(str, SCALES))
        return plots.encoded(drawn, "png")
