"""The paper's synthetic experiment: does a method find the diagonal that all domains share?"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from mldg_tf import files, learners
from mldg_tf.data.builtin import synthetic
from mldg_tf.data.kinds import Array
from mldg_tf.data.options import ReadOptions
from mldg_tf.learners.base import Learner
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.reporting import table_writing, tables
from mldg_tf.study import run_folder, verdict
from mldg_tf.study.records import Job, Outcome, Runs, Trial
from mldg_tf.study.run_folder import RunFolder
from mldg_tf.study.runs import Runner
from mldg_tf.study.summary import summarise
from mldg_tf.study.sweep import Sweep, seed_range
from mldg_tf.workflows import driver

BASELINE = "pooled"
_HELD_OUT = f"domain{synthetic.DOMAINS}"
_HIDDEN_UNITS = 50
_GRID = np.linspace(-1, 1, 60)


def _network(input_shape: tuple[int, ...], outputs: int) -> keras.Model:
    hidden = keras.layers.Dense(_HIDDEN_UNITS, "relu")
    return keras.Sequential([keras.Input(input_shape), hidden, keras.layers.Dense(outputs)])


class _Draws(Runs):
    """Runs a job on the nine domains that its seed draws. The last one is held out."""

    metric = "accuracy"
    is_light = True

    def __init__(self, steps: int):
        self._recipe = Recipe(network=_network, steps=steps)
        self._runners: dict[int, Runner] = {}

    def runner(self, draw: int) -> Runner:
        if draw not in self._runners:
            self._runners[draw] = Runner(synthetic.read(ReadOptions(), draw), self._recipe)
            self._runners[draw].compiled = next(iter(self._runners.values())).compiled
        return self._runners[draw]

    def source_names(self, held_out: Sequence[str]) -> list[str]:
        return self.runner(0).source_names([_HELD_OUT])

    def default_settings(self, method: Learner) -> dict[str, float]:
        return method.default_settings(learning_rate=0.01)

    def identity(self, job: Job) -> Any:
        return ["synthetic", self.runner(job.seed).identity(job)]

    def run(self, job: Job) -> Outcome:
        runner, (draw,) = self.runner(job.seed), job.held_out
        trained, record = runner.train(job := dataclasses.replace(job, held_out=(_HELD_OUT,)))
        x, y = (axis.ravel() for axis in np.meshgrid(_GRID, _GRID))
        answers = trained.answer(Array(np.c_[x, y]), np.arange(len(x)))
        above = answers[:, (trained.task.classes or []).index("above")]
        agreement = float(np.mean(((above > 0.5) == (y > x))[y != x]))
        more = {
            "agreement": {draw: {"score": agreement, "examples": int(np.sum(y != x))}},
            "above": above.astype(float).round(4).reshape(len(_GRID), -1).tolist(),
        }
        targets = runner.score(job, trained, record).targets
        return Outcome(record, {draw: targets[_HELD_OUT]}, more=more)


def run(
    *,
    methods: Sequence[str] = (BASELINE, "mldg", "mldg-gc", "mldg-gn"),
    draws: int = 20,
    trials: int = 1,
    steps: int = 1000,
    seed: int = 0,
    output_dir: files.StrPath | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Scores each method on every draw's held-out domain and against the diagonal.

    Draws are independent, so each is one unit of the intervals. `figure.png` shows the first.

    Args:
        draws: How many times the domains are drawn, each with its own seed.
        steps: Training steps, in tens.
    """
    chosen, runner = dict(map(learners.resolve, (BASELINE, *methods))), _Draws(steps)
    names = {f"draw{draw}": draw for draw in seed_range(seed, verdict.LEAST_DOMAINS, draws=draws)}
    sweep = Sweep(runner, chosen, [((name,), draw) for name, draw in names.items()], trials)
    config = {"experiment": "synthetic", "draws": draws, "trials": trials, "steps": steps}

    def conclude(tried: list[Trial]) -> driver.Conclusion:
        accuracy, agreement = (
            summarise(tried, list(names), runner.metric, BASELINE, key)
            for key in (None, "agreement")
        )
        result = {
            "config": {**config, "seed": seed, "selection": "source_validation"},
            "metric": runner.metric,
            "baseline": BASELINE,
            "methods": {name: {**accuracy[name], "agreement": agreement[name]} for name in chosen},
        }
        shown = {t.method: t.outcome.more["above"] for t in tried if t.selected and t.seed == seed}
        figure = _figure(runner.runner(seed).dataset, seed, shown)
        return result, table_writing.texts(result, tried, result_tables(result)) | {
            "figure.png": figure
        }

    path = output_dir or run_folder.default_path("synthetic", sweep.fingerprint[:8])
    folder = RunFolder(path, (*table_writing.OUTPUTS, "figure.png"))
    return driver.conduct(sweep, conclude, folder, overwrite)


def result_tables(result: dict[str, Any]) -> list[tables.Table]:
    agreement = {name: method["agreement"] for name, method in result["methods"].items()}
    over = f"(%) over {result['config']['draws']} draws, with 95% intervals."
    return [
        (f"Held-out accuracy {over}", tables.method_rows(result, result["methods"], "draw")),
        (f"Agreement with the diagonal {over}", tables.method_rows(result, agreement, "draw")),
    ]


def _figure(dataset: Any, draw: int, above: dict[str, np.ndarray]) -> bytes:
    from mldg_tf.reporting import plots

    columns = max(2, -(-len(above) // 2))
    with plots.figure(5.4 + 2.7 * columns, 5.6) as drawn:
        left, right = drawn.subfigures(1, 2, squeeze=False, width_ratios=[2, columns])[0]
        for domain, (axes, (name, rows)) in enumerate(
            zip(left.subplots(3, 3).flat, dataset.rows.items(), strict=True)
        ):
            colours = np.where(dataset.labels[rows] == "above", "C0", "C1")
            axes.scatter(*dataset.inputs[rows].T, c=colours, s=4)
            axes.plot(_GRID, synthetic.boundary(draw, domain, _GRID), "k", linewidth=1)
            axes.set_title(name + " (held out)" * (name == _HELD_OUT), size=9)
        for index, (name, shares) in enumerate(above.items()):
            axes = right.add_subplot(2, columns, index + 1, title=name)
            axes.contourf(_GRID, _GRID, shares, [-1, 0.5, 2], colors=["C1", "C0"], alpha=0.35)
            axes.plot(_GRID, _GRID, "k--", linewidth=1)
        for axes in drawn.axes:
            axes.set(xlim=(-1, 1), ylim=(-1, 1), xticks=[], yticks=[], aspect=1)
            axes.spines[:].set_visible(True)
        return plots.encoded(drawn, "png")
