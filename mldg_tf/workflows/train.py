"""Estimate the score on unseen domains, train, and export."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from mldg_tf import data, files, learners, seeds
from mldg_tf.adaptation import rehearsing
from mldg_tf.adaptation.adapter import Adapter
from mldg_tf.data.checks.audit import Audit
from mldg_tf.data.dataset import Dataset
from mldg_tf.data.options import split_off
from mldg_tf.data.reading import Data
from mldg_tf.engine import replicas
from mldg_tf.errors import DivergedError, UserError, check_at_least
from mldg_tf.learners.base import Learner
from mldg_tf.learners.checkpoints import Scores
from mldg_tf.pipeline import metrics
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.reporting import report
from mldg_tf.rl.actor import Domains
from mldg_tf.serving import export
from mldg_tf.study import run_folder, searching, verdict
from mldg_tf.study.executors import cluster
from mldg_tf.study.executors.watched import Watched
from mldg_tf.study.folds import count_of, few_folds, forward_folds, is_forward, make_folds
from mldg_tf.study.records import Job, Outcome, Trial
from mldg_tf.study.run_folder import RunFolder
from mldg_tf.study.runs import Runner
from mldg_tf.workflows import driver, policies

_OUTPUTS = ("saved_model", "model.keras", "logs", report.OUTPUT)


def train(
    dataset: Dataset | Data | Domains,
    network: Any = None,
    *,
    method: str | Learner | None = None,
    variant: str | None = None,
    target: str | None = None,
    folds: int | str | None = None,
    trials: int | None = None,
    seed: int = 0,
    settings: Mapping[str, float] | None = None,
    strategy: str | tf.distribute.Strategy | None = None,
    scheduler: str | None = None,
    output_dir: files.StrPath | None = None,
    overwrite: bool = False,
    on_audit: Callable[[Audit], None] | None = None,
    **recipe: Any,
) -> dict[str, Any]:
    """Does what `bin/train` does, and returns the content of `result.json`.

    `dataset` is a `Dataset`, or whatever `mldg_tf.data.load` takes, or environments.
    `network` is the recipe's.

    Args:
        method: What to train: auto, constant, linear, forest, boosting, mldg, erm (plain training)
            or another baseline. The default is auto, which blends the best of many models. It is
            mldg if a variant, a network or one of MLDG's settings is given.
        variant: MLDG's objective: vanilla (the default), gc or gn.
        target: A domain to keep out of the exported model, and to score it on.
        folds (str): In how many rounds the domains are held out and scored. By default each domain
            has its own, up to 12, or up to 5 for auto, a search or `adaptable`. 0 skips the
            estimate. With "forward", the domains are periods, and each is scored by a model of the
            earlier ones.
        trials: How many settings are tried on held-out sources. 1 skips that search. By default
            4 for mldg and erm where runs are cheap, and otherwise 1.
        seed: Fixes the validation split, the initial weights and the batches.
        settings: The method's own settings by name, such as penalty=100 for linear.
        learning_rate (float): The optimizer's learning rate. The default depends on the network.
        strategy: Trains on several devices: mirrored uses this machine's GPUs, and multi_worker the
            cluster in TF_CONFIG. In Python it can be any strategy of tf.distribute.
        scheduler: The address of a Dask scheduler, whose workers then do the folds.
        output_dir: Where results go. By default a new folder under runs/.
        overwrite: Whether a finished run in that folder may be replaced.
        on_audit: Gets the audit, before training starts.
        **recipe: See `mldg_tf.pipeline.recipe.Recipe`. It also takes the arguments of `MLDG`,
            and the options of `mldg_tf.data.load`.
    """
    seeds.check(seed)
    if policies.are_environments(dataset):
        others = {"network": network, "strategy": strategy, "scheduler": scheduler, **recipe}
        return policies.train_policy(
            dataset,
            method=method,
            variant=variant,
            target=target,
            folds=folds,
            trials=trials,
            seed=seed,
            settings=settings,
            output_dir=output_dir,
            overwrite=overwrite,
            **others,
        )
    devices = replicas.make_strategy(strategy)
    forward, folds = is_forward(folds), count_of(folds)
    if target is not None and (folds or forward):
        raise UserError("Give `target` or `folds`, not both.")
    dataset = data.reading.given(dataset, split_off(recipe))
    recipe["network"], for_one_network = network, bool(strategy or dataset.options.make_domains)
    name, chosen = learners.asked_for(method, variant, settings, recipe, for_one_network)
    runner = Runner(dataset, Recipe(**recipe, forward=forward), devices)
    final = () if target is None else (dataset.find_domain(target),)
    check_at_least(1, trials=trials)
    if strategy and runner.recipe.adaptable:
        raise UserError("Rehearsing runs on one device. Give `strategy` or `adaptable`, not both.")
    if strategy and trials not in (None, 1):
        raise UserError("A search runs on one device. Give `strategy` or `trials`, not both.")
    trials = 1 if strategy else searching.trials_for(runner, chosen, trials)
    estimates = (
        []
        if final
        else _folds(runner, chosen.rehearses or trials > 1 or runner.recipe.adaptable, folds)
    )
    job = Job(chosen, runner.default_settings(chosen), seed, final)
    runner.check([chosen], [*estimates, final])
    if not replicas.is_chief(devices):
        for held_out in [*estimates, final]:
            runner.train(dataclasses.replace(job, held_out=held_out))
        return {}

    path = output_dir or run_folder.default_path(
        run_folder.stem(dataset.name), name, *final, fresh=not overwrite
    )
    folder, audit = RunFolder(path, _OUTPUTS), data.audit(dataset)
    # Workers train in step, so none may skip what an earlier attempt did.
    resumable = not isinstance(devices, tf.distribute.MultiWorkerMirroredStrategy)
    watched = Watched(folder, [*estimates, final], resumable)
    config = {"method": name, **chosen.options_on(runner.start), "trials": trials}
    config |= {"target": final[0] if final else None, "folds": len(estimates), "seed": seed}

    def conclude(tried: list[Trial]) -> driver.Conclusion:
        outcomes = [_outcome(tried, fold) for fold in estimates]
        best, search = searching.chosen_job(job, tried)
        trained, record = watched.train(runner, best)
        outcomes.append(runner.score(best, trained, record))
        about = export.about(trained, dataset, runner.source_names(final), runner.metric)
        extra = trained.adaptation and Adapter.of(trained).save
        kept = ("step", "sources", "curve", "temperature", "leaderboard")
        result = {
            "config": {**runner.describe(), **config, **best.settings},
            "metric": runner.metric,
            **_estimate(runner, outcomes, [*estimates, final]),
            "exported": {"classes": trained.task.classes, **{k: getattr(record, k) for k in kept}},
            "search": search,
            "adapted": _adapted(outcomes) if trained.adaptation else None,
            "audit": audit.as_dict(),
        }
        return result, {
            "model.keras": trained.model.save,
            "saved_model": functools.partial(export.export, trained.model, about, extra=extra),
            report.OUTPUT: report.model_page(result, outcomes, about["profile"]),
        }

    return driver.conduct(
        searching.sweep_for(runner, name, job, trials, estimates),
        conclude,
        folder,
        overwrite,
        execute=functools.partial(cluster.on_dask, scheduler) if scheduler else watched,
        on_start=functools.partial(on_audit, audit) if on_audit else None,
        reopens=False,
        reuse=resumable,
    )


def _outcome(tried: Sequence[Trial], fold: tuple[str, ...]) -> Outcome:
    own = [trial for trial in tried if trial.held_out == fold]
    outcome = next((trial.outcome for trial in own if trial.selected), own[0].outcome)
    if not outcome.targets:
        raise DivergedError(outcome.record.diverged or searching.ALL_DIVERGED)
    return outcome


def _adapted(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    return rehearsing.estimate(
        {n: s for o in outcomes for n, s in o.more.get("adapted", {}).items()}
    )


def _folds(runner: Runner, chooses: bool, folds: int | None) -> list[tuple[str, ...]]:
    dataset, domains = runner.dataset, list(runner.dataset.rows)
    if runner.recipe.forward:
        return forward_folds(domains, dataset.options, chooses)
    if folds is None and (chooses or (dataset.options.make_domains and not domains[1:])):
        return few_folds(domains)
    return make_folds(domains, folds)


def _estimate(
    runner: Runner, outcomes: Sequence[Outcome], folds: Sequence[Sequence[str]]
) -> dict[str, Any]:
    """Returns the held-out scores with half their 95% interval, and those of a constant."""

    def summary(parts: Iterable[Scores]) -> dict[str, Any]:
        found = {name: entry for part in parts for name, entry in part.items()}
        return metrics.summary(
            {n: found[n] for n in runner.dataset.rows if n in found}, runner.metric
        )

    own = summary(outcome.targets for outcome in outcomes)
    interval = verdict.half_width([entry["score"] for entry in own["targets"].values()])
    constant = summary(map(runner.constant_scores, filter(None, folds)))
    return {**own, "interval": interval, "constant": constant}
