"""The paper's synthetic experiment: does a method find the diagonal that all domains share?"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from mldg_tf import files
from mldg_tf.data.builtin import synthetic
from mldg_tf.data.options import ReadOptions
from mldg_tf.learners import methods as registry
from mldg_tf.learners.fitter import Fitter
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.reporting import table_writing, tables
from mldg_tf.study import run_folder, verdict
from mldg_tf.study.run_folder import RunFolder
from mldg_tf.study.runs import Job, Runner
from mldg_tf.study.summary import summarise
from mldg_tf.study.sweep import Sweep, seed_range

BASELINE = "pooled"
_HELD_OUT = f"domain{synthetic.DOMAINS}"
_HIDDEN_UNITS = 50
_GRID = np.linspace(-1, 1, 60)


def _network(input_shape: tuple[int, ...], outputs: int) -> keras.Model:
    hidden = keras.layers.Dense(_HIDDEN_UNITS, "relu")
    return keras.Sequential([keras.Input(input_shape), hidden, keras.layers.Dense(outputs)])


class _Draws:
    """Runs a job on the nine domains that its seed draws. The last one is held out."""

    metric = "accuracy"
    is_light = True

    def __init__(self, steps: int):
        self._recipe = Recipe(network=_network, steps=steps)
        self._fitters: dict[str, Fitter] = {}
        self._runners: dict[int, Runner] = {}

    def runner(self, draw: int) -> Runner:
        if draw not in self._runners:
            dataset = synthetic.read(ReadOptions(), draw)
            self._runners[draw] = Runner(dataset, self._recipe.for_dataset(dataset), self._fitters)
        return self._runners[draw]

    def source_names(self, held_out: Sequence[str]) -> list[str]:
        return self.runner(0).source_names([_HELD_OUT])

    def default_settings(self, method: registry.Method) -> dict[str, float]:
        return method.default_settings(learning_rate=0.01)

    def identity(self, job: Job) -> Any:
        return ["synthetic", self.runner(job.seed).identity(job)]

    def run(self, job: Job) -> dict[str, Any]:
        runner = self.runner(job.seed)
        record = runner.run(dataclasses.replace(job, held_out=(_HELD_OUT,)))
        model, about = runner.trained()
        x, y = (axis.ravel() for axis in np.meshgrid(_GRID, _GRID))
        above = np.asarray(model(np.c_[x, y]))[:, about["classes"].index("above")]
        agreement = float(np.mean(((above > 0.5) == (y > x))[y != x]))
        return {
            **record,
            "targets": {job.held_out[0]: record["targets"][_HELD_OUT]},
            "agreement": {job.held_out[0]: {"score": agreement, "examples": int(np.sum(y != x))}},
            "above": above.astype(float).round(4).reshape(len(_GRID), -1).tolist(),
        }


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
    """
    chosen, runner = dict(map(registry.resolve, (BASELINE, *methods))), _Draws(steps)
    names = {f"draw{draw}": draw for draw in seed_range(seed, verdict.LEAST_DOMAINS, draws=draws)}
    sweep = Sweep(runner, chosen, [((name,), draw) for name, draw in names.items()], trials)
    study = sweep.fingerprint()
    path = output_dir or run_folder.default_path("synthetic", study[:8])
    with RunFolder.open(path, (*table_writing.OUTPUTS, "figure.png"), overwrite, study) as folder:
        records = sweep.run(folder)
        accuracy, agreement = (
            summarise(records, list(names), runner.metric, BASELINE, key)
            for key in ("targets", "agreement")
        )
        result = {
            "study": study,
            "config": {
                "experiment": "synthetic",
                "draws": draws,
                "trials": trials,
                "steps": steps,
                "seed": seed,
                "selection": "source_validation",
            },
            "metric": runner.metric,
            "baseline": BASELINE,
            "methods": {name: {**accuracy[name], "agreement": agreement[name]} for name in chosen},
        }
        folder.unfinish()
        table_writing.write(folder.path, result, records, result_tables(result))
        shown = {
            r["method"]: np.array(r["above"])
            for r in records
            if r["selected"] and r["seed"] == seed
        }
        files.write_bytes(
            folder.path / "figure.png", _figure(runner.runner(seed).dataset, seed, shown)
        )
        return folder.finish(result)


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
