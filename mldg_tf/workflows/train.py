"""Estimate the score on unseen domains, train, and export."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from mldg_tf import data, files, learners, seeds
from mldg_tf.data.checks.audit import Audit
from mldg_tf.data.dataset import Dataset
from mldg_tf.data.options import split_off
from mldg_tf.data.reading import Data
from mldg_tf.engine import replicas
from mldg_tf.errors import UserError
from mldg_tf.learners import methods
from mldg_tf.learners.base import Learner
from mldg_tf.pipeline import metrics
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.serving import export, profiling
from mldg_tf.study import run_folder
from mldg_tf.study.executors.watched import Watched
from mldg_tf.study.folds import make_folds
from mldg_tf.study.records import Job, Trial
from mldg_tf.study.run_folder import RunFolder
from mldg_tf.study.runs import Runner
from mldg_tf.study.sweep import Sweep
from mldg_tf.workflows import driver

_OUTPUTS = ("saved_model", "model.keras", "logs")


def train(
    dataset: Dataset | Data,
    network: Any = None,
    *,
    method: str | Learner = "mldg",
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

    `dataset` is a `Dataset`, or whatever `mldg_tf.data.load` takes. `network` is the recipe's.

    Args:
        method: mldg (the default), erm, pooled or another baseline.
        variant: MLDG's objective: vanilla (the default), gc or gn.
        target: The domain to hold out of the exported model. Without it, folds estimate the
            score on an unseen domain, and the exported model trains on all domains.
        folds: How many folds. By default one for each domain, up to 12. With 0 there is none.
        seed: Fixes the validation split, the initial weights and the batches.
        settings: A baseline's own settings, by name, in place of their defaults.
        learning_rate (float): The optimizer's. The default depends on the network.
        strategy: mirrored (all local GPUs), multi_worker (see TF_CONFIG) or, in Python, any
            strategy of tf.distribute. Only the chief writes.
        output_dir: Where results go. By default a new folder under runs/.
        overwrite: Whether a finished run there may be replaced.
        on_audit: Gets the audit, before training starts.
        **recipe: See `mldg_tf.pipeline.recipe.Recipe`. It also takes the arguments of `MLDG`,
            and the options of `mldg_tf.data.load`.
    """
    seeds.check(seed)
    strategy = replicas.make_strategy(strategy)
    options = {key: recipe.pop(key) for key in methods.MLDG_OPTIONS if key in recipe}
    settings = {
        **(settings or {}),
        **{k: recipe.pop(k) for k in methods.COMMON_SETTINGS if k in recipe},
    }
    name, chosen = learners.resolve(method, variant, **options)
    if target is not None and folds:
        raise UserError("Give `target` or `folds`, not both.")
    dataset = data.reading.given(dataset, split_off(recipe))
    runner = Runner(dataset, Recipe(network=network, **recipe), strategy)
    final = () if target is None else (dataset.find_domain(target),)
    alone = dataset.options.make_domains and len(dataset.rows) == 1 and folds is None
    estimates = [] if final or alone else make_folds(list(dataset.rows), folds)
    chosen = dataclasses.replace(chosen, settings={**chosen.settings, **settings})  # type: ignore[type-var]
    values = runner.default_settings(chosen)
    runner.check([chosen], [*estimates, final])
    if not replicas.is_chief(strategy):
        for held_out in [*estimates, final]:
            runner.train(Job(chosen, values, seed, held_out))
        return {}

    path = output_dir or run_folder.default_path(
        run_folder.stem(dataset.name), name, *final, fresh=not overwrite
    )
    folder, audit = RunFolder(path, _OUTPUTS), data.audit(dataset)
    # Workers train in step, so none may skip what an earlier attempt did.
    resumable = not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)
    watched = Watched(folder, [*estimates, final], resumable)
    config = {"method": name, **chosen.options_on(runner.start), **values}
    config |= {"target": final[0] if final else None, "folds": len(estimates), "seed": seed}

    def conclude(trials: list[Trial]) -> driver.Conclusion:
        trained, record = watched.train(runner, job := Job(chosen, values, seed, final))
        outcomes = [*(trial.outcome for trial in trials), runner.score(job, trained, record)]
        targets = {name: entry for o in outcomes for name, entry in o.targets.items()}
        about = {
            "metric": runner.metric,
            "dataset": dataset.name if dataset.name in data.reading.BUILT_IN else None,
            "sources": runner.source_names(final),
            "read": dataset.options.about_content(),
            "profile": profiling.profile(
                trained, dataset, dataset.rows_of(runner.source_names(final))
            ),
        }
        kept = {key: getattr(record, key) for key in ("step", "sources", "curve", "temperature")}
        result = {
            "config": {**runner.describe(), **config},
            "metric": runner.metric,
            **metrics.summary({n: targets[n] for n in dataset.rows if n in targets}, runner.metric),
            "exported": {"classes": trained.task.classes, **kept},
            "audit": audit.as_dict(),
        }
        saved_model = functools.partial(export.export, trained, about)
        return result, {"model.keras": trained.model.save, "saved_model": saved_model}

    return driver.conduct(
        Sweep(runner, {name: chosen}, [(held_out, seed) for held_out in estimates], trials=1),
        conclude,
        folder,
        overwrite,
        execute=watched,
        on_start=functools.partial(on_audit, audit) if on_audit else None,
        reopens=False,
        reuse=resumable,
    )
