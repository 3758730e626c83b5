"""Estimate the score on unseen domains, train, and export."""

import dataclasses
import functools
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from mldg_tf import callbacks, data, files, progress, seeds
from mldg_tf.data.checks.audit import Audit
from mldg_tf.data.dataset import Dataset
from mldg_tf.engine import replicas
from mldg_tf.errors import UserError
from mldg_tf.learners import methods
from mldg_tf.pipeline import metrics
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.serving import export, exported
from mldg_tf.study import run_folder
from mldg_tf.study.folds import make_folds
from mldg_tf.study.run_folder import RunFolder
from mldg_tf.study.runs import Job, Runner

_OUTPUTS = ("saved_model", "model.keras", "logs")


def train(
    dataset: Dataset | files.StrPath,
    *,
    method: str = "mldg",
    variant: str | None = None,
    target: str | None = None,
    folds: int | None = None,
    seed: int = 0,
    settings: Mapping[str, float] | None = None,
    strategy: str | tf.distribute.Strategy | None = None,
    output_dir: files.StrPath | None = None,
    overwrite: bool = False,
    on_audit: Callable[[Audit], None] | None = None,
    **recipe: Any,
) -> dict[str, Any]:
    """Does what `bin/train` does, and returns the content of `result.json`.

    Args:
        dataset: A `Dataset`, or a name or path for `mldg_tf.data.load`.
        method: A key of `mldg_tf.learners.methods.METHODS`.
        variant: For "mldg": "vanilla", "gc" or "gn".
        target: The domain to hold out of the exported model. Without it, folds estimate the
            score on an unseen domain, and the exported model trains on all domains.
        folds: How many folds. By default one for each domain, up to 12. With 0 there is none.
        seed: Fixes the validation split, the initial weights and the batches.
        settings: A baseline's own settings, in place of their defaults.
        strategy: "mirrored", "multi_worker" or a `tf.distribute` strategy. Only the chief writes.
        output_dir: By default a new folder under `runs/`.
        overwrite: Whether a finished run there may be replaced.
        on_audit: Gets the audit, before training starts.
        **recipe: See `mldg_tf.pipeline.recipe.Recipe`. It also takes `learning_rate`, and the
            arguments of `MLDG`.
    """
    seeds.check(seed)
    strategy = replicas.make_strategy(strategy)
    options = {key: recipe.pop(key) for key in methods.MLDG_OPTIONS if key in recipe}
    settings = {
        **(settings or {}),
        **{k: recipe.pop(k) for k in methods.COMMON_SETTINGS if k in recipe},
    }
    name, chosen = methods.resolve(method, variant, **options)
    if target is not None and folds:
        raise UserError("Give `target` or `folds`, not both.")
    dataset = dataset if isinstance(dataset, Dataset) else data.load(dataset)
    plan = Recipe(**recipe).for_dataset(dataset)
    final = () if target is None else (dataset.find_domain(target),)
    alone = dataset.options.make_domains and len(dataset.rows) == 1 and folds is None
    estimates = [] if final or alone else make_folds(list(dataset.rows), folds)
    runner = Runner(dataset, plan, strategy=strategy)
    values = runner.default_settings(dataclasses.replace(chosen, settings=settings))
    runner.check([chosen], [*estimates, final])
    path = output_dir or run_folder.default_path(dataset.name, name, *final, fresh=not overwrite)

    jobs = [Job(chosen, values, seed, held_out) for held_out in [*estimates, final]]
    # Workers train in step, so none may skip what an earlier attempt did.
    resumable = not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
    if not replicas.is_chief(strategy):
        for job in jobs:
            runner.run(job)
        return {}

    with RunFolder.open(path, _OUTPUTS, overwrite) as folder:
        audit = data.audit(dataset)
        if on_audit:
            on_audit(audit)
        folder.claim("logs")
        targets: dict[str, Any] = {}
        for index, job in enumerate(jobs, start=1):
            logs = folder.path / "logs" / ("final" if job is jobs[-1] else f"fold{index}")
            backup = folder.backup_dir(runner.identity(job)) if resumable else None
            run = functools.partial(
                _watched_run, runner, job, f"Training {index} of {len(jobs)}", logs, backup
            )
            record = (
                folder.record(runner.identity(job), run)
                if resumable and job is not jobs[-1]
                else run()
            )
            targets |= record.get("targets", {})

        model, description = runner.trained()
        description |= {
            "inputs": exported.kind_of(dataset.inputs),
            "metric": plan.metric,
            "dataset": dataset.name if dataset.name in data.reading.BUILT_IN else None,
            "sources": runner.source_names(final),
            "read": dataset.options.about_content(),
        }
        with files.replacing(folder.path / "model.keras") as draft:
            model.save(draft)
            folder.unfinish()
        export.export(model, description, folder.path / "saved_model")
        config = {
            "method": name,
            **runner.suited(chosen).options,
            **values,
            "target": final[0] if final else None,
            "folds": len(estimates),
            "seed": seed,
        }
        return folder.finish(
            {
                "config": {**describe(dataset, plan), **config},
                "metric": plan.metric,
                **metrics.summary(
                    {n: targets[n] for n in dataset.rows if n in targets}, plan.metric
                ),
                "exported": {
                    "classes": description["classes"],
                    **{k: record[k] for k in ("step", "sources", "curve", "temperature")},
                },
                "audit": audit.as_dict(),
            }
        )


def describe(dataset: Dataset, recipe: Recipe) -> dict[str, Any]:
    """Returns the part of a result's `config` that says what was trained on, and from what."""
    if recipe.keep_weights:
        start = "the network file's own, which may have seen the held-out domains"
    elif callable(recipe.network):
        start = "those that the network function gives"
    else:
        start = f"pretrained {recipe.backbone}" if recipe.pretrained else "random"
    split = "seeded, by group" if dataset.groups is not None else "seeded, stratified"
    return {
        "dataset": dataset.name,
        **dataset.options.given(),
        "task": "regression" if dataset.is_regression else "classification",
        **recipe.as_dict(),
        "initial_weights": start,
        "split": split if dataset.validation is None else "the authors' lists",
    }


def _watched_run(
    runner: Runner, job: Job, label: str, logs: Path, backup: Path | None
) -> dict[str, Any]:
    if backup is None or not backup.exists():
        shutil.rmtree(logs, ignore_errors=True)  # Another run's curves would overlap.

    def watchers(member: int) -> list[keras.callbacks.Callback]:
        own = f"member{member + 1}" if runner.recipe.ensemble > 1 else ""
        board = keras.callbacks.TensorBoard(logs / own, write_graph=False)
        hooks = [_StepBar(f"{label} {own}".strip()), board]
        if backup is not None:
            hooks.append(callbacks.BackupAndRestore(backup / own, delete_checkpoint=False))
        return hooks

    return runner.run(job, watchers)


class _StepBar(keras.callbacks.Callback):
    needs_every_batch = False

    def __init__(self, label: str):
        super().__init__()
        self._label = label

    def on_train_begin(self, logs: Any = None) -> None:
        total = self.params["epochs"] * self.params["steps"]
        self._bar = progress.bar(self._label, total, " steps")

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._bar.set_postfix(loss=f"{logs['loss']:.3f}", refresh=False)
        self._bar.update(self.model.steps_taken - self._bar.n)

    def on_train_end(self, logs: Any = None) -> None:
        self._bar.close()
