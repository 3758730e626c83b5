"""`train` and `compare` where the domains are environments."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, TypeIs

import numpy as np

from mldg_tf import files, rl
from mldg_tf.data.batching.sampling import DEFAULT_MOST_DOMAINS
from mldg_tf.errors import DivergedError, UserError, check_at_least, check_choice, listing
from mldg_tf.learners import policies
from mldg_tf.pipeline import metrics
from mldg_tf.pipeline.starts.base import CHECKPOINTS
from mldg_tf.reporting import advice, report, table_writing, tables
from mldg_tf.rl.actor import Domains
from mldg_tf.rl.agent import as_algorithm
from mldg_tf.rl.playing import as_environments
from mldg_tf.study import run_folder, searching, selection, verdict
from mldg_tf.study.folds import count_of, is_forward, make_folds
from mldg_tf.study.policies import ADAPTING_EPISODES, PolicyRecipe, PolicyRunner
from mldg_tf.study.records import Trial
from mldg_tf.study.run_folder import RunFolder
from mldg_tf.study.summary import best_settings, summarise
from mldg_tf.study.sweep import Sweep, seed_range
from mldg_tf.workflows import driver

RECIPE = PolicyRecipe(
    rl.PPO(), (64, 64), 50, 4, learning_rate=1e-3, activation="tanh", adapting_step=0.05
)
_DEFAULT_METHODS = (policies.BASELINE, "mldg")
_MOST_FOLDS = 4
_OUTPUTS = (*table_writing.OUTPUTS, report.OUTPUT, "saved_model")
_RECIPE_OPTIONS = {"algorithm", "steps", "episodes_per_domain", "learning_rate"}


def are_environments(given: Any) -> TypeIs[Domains]:
    return isinstance(given, rl.Environments | Mapping)


def compare_policies(
    environments: Domains,
    *,
    methods: Sequence[str] | Mapping[str, Any] | None = None,
    seeds: int = 3,
    trials: int | None = None,
    seed: int = 0,
    folds: int | str | None = None,
    output_dir: files.StrPath | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Compares agents on held-out environments, and exports the recommended one, trained on all.

    Args:
        environment (str): In place of a data set, a Gymnasium id such as Pendulum-v1.
        parameters (Sequence): The environment's parameters. Each combination of values is a domain,
            so g=2,4,6 makes three, and g=2,4,m=1,2 makes four.
        algorithm (str): For environments: ppo (the default), reinforce or q_learning.
        episodes_per_domain (int): For environments, how many episodes run side by side in each.
    """
    runner = _runner(environments, options)
    if isinstance(methods, Mapping):
        raise UserError("With environments, `methods` is a list of names.")
    chosen = {name: _method(name) for name in (policies.BASELINE, *(methods or _DEFAULT_METHODS))}
    verdict.check_domains(len(runner.domains.names))
    check_at_least(2, folds=count_of(folds))
    paired = list(itertools.product(_folds(runner, folds), seed_range(seed, 1, seeds=seeds)))
    # The exported policy is chosen only after the verdict, so each method gets one.
    sweep = _sweep(runner, chosen, [*paired, ((), seed)], trials)
    config = {"methods": list(chosen), "seeds": seeds, "folds": len(paired) // seeds}

    def conclude(tried: list[Trial]) -> driver.Conclusion:
        scored = [trial for trial in tried if trial.held_out]
        result = comparison(sweep, scored, config)
        name = advice.best_method(result)
        final = _selected(tried, name, ())
        result["recommendation"] = {"method": name, "settings": dict(final.settings)}
        parts = [*tables.policy_tables(result), *tables.comparison_tables(result)]
        return result, table_writing.texts(result, scored, parts) | {
            report.OUTPUT: report.policy_page(result, parts, scored),
            "saved_model": lambda path: export(sweep, final, path),
        }

    return _conduct(sweep, conclude, "compare", output_dir, overwrite)


def train_policy(
    environments: Domains,
    *,
    method: Any = None,
    variant: str | None = None,
    target: str | None = None,
    folds: int | str | None = None,
    trials: int | None = None,
    seed: int = 0,
    settings: Mapping[str, float] | None = None,
    output_dir: files.StrPath | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Estimates the return in an unseen environment, trains a policy and exports it."""
    given: Any = {**(settings or {})}
    given |= {key: options.pop(key) for key in ("alpha", "beta") if key in options}
    runner = _runner(environments, options)
    name = method or ("mldg" if variant else policies.BASELINE)
    name += f"-{variant}" if variant not in (None, "vanilla") else ""
    if "learning_rate" in options:
        given["learning_rate"] = options["learning_rate"]
    chosen = dataclasses.replace(_method(name), settings=given)
    if target is not None:
        if folds:
            raise UserError("Give `target` or `folds`, not both.")
        check_choice("`target`", target, runner.domains.names)
    final = () if target is None else (target,)
    held = [*([] if final else _folds(runner, folds)), final]
    sweep = _sweep(runner, {name: chosen}, [(fold, seed) for fold in held], trials)

    def conclude(tried: list[Trial]) -> driver.Conclusion:
        outcomes = [_selected(tried, name, fold).outcome for fold in held]
        targets = {domain: entry for o in outcomes for domain, entry in o.targets.items()}
        targets = {domain: targets[domain] for domain in runner.domains.names if domain in targets}
        exported = _selected(tried, name, final)
        config = {"method": name, "target": target, "folds": len(held) - 1, **exported.settings}
        result = {
            "config": {**_config(sweep), **config},
            "metric": runner.metric,
            **metrics.summary(targets, runner.metric),
            "interval": verdict.half_width([entry["score"] for entry in targets.values()]),
            "exported": {
                "step": exported.outcome.record.step,
                "curve": exported.outcome.record.curve,
            },
        }
        return result, {
            report.OUTPUT: report.policy_page(result, tables.returns(result), tried),
            "saved_model": lambda path: export(sweep, exported, path),
        }

    return _conduct(sweep, conclude, name, output_dir, overwrite)


def comparison(sweep: Sweep, trials: Sequence[Trial], config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns each method's scores and verdicts: final, early, on average, and adapted."""
    runner: Any = sweep.runner
    recipe, domains = runner.recipe, runner.domains
    found = {
        key: summarise(trials, domains.names, runner.metric, policies.BASELINE, key)
        for key in (None, "early", "area", "adapted")
    }
    methods = {
        name: {**final, **{key: found[key][name] for key in found if key}}
        | {"best_settings": best_settings(trials, name, runner.metric)}
        for name, final in found[None].items()
    }
    folds = [(held_out, seed) for held_out, seed in sweep.folds if held_out]
    searched = any(trial.number for trial in trials)  # It takes three sources.
    in_batch = np.mean([min(len(runner.source_names(h)), DEFAULT_MOST_DOMAINS) for h, _ in folds])
    total = round(recipe.steps * recipe.episodes_per_domain * in_batch * domains.max_steps)
    return {
        "config": {**_config(sweep), **config},
        "metric": runner.metric,
        "selection": "held-out sources" if searched else "return in the source domains",
        "baseline": policies.BASELINE,
        "environment_steps": {"final": total, "early": total // CHECKPOINTS},
        "adapting_episodes": ADAPTING_EPISODES,
        "draws": [{"seed": s, "held_out": h, "sources": runner.source_names(h)} for h, s in folds],
        "methods": methods,
    }


def export(sweep: Sweep, trial: Trial, path: Any) -> None:
    runner: Any = sweep.runner
    sources = runner.source_names(trial.held_out)
    agent = runner.trained(sweep.methods[trial.method], trial.outcome.more["weights"], sources)
    episodes = runner.recipe.scored_episodes
    agent.export(
        path, **runner.domains.describe(), sources=sources, seed=trial.seed, episodes=episodes
    )


def _runner(environments: Domains, options: Mapping[str, Any]) -> PolicyRunner:
    given = {name: value for name, value in options.items() if value is not None}
    if unused := given.keys() - _RECIPE_OPTIONS:
        raise UserError(f"{listing(sorted(unused))} cannot be used with environments.")
    given["algorithm"] = as_algorithm(given.get("algorithm", RECIPE.algorithm))
    return PolicyRunner(as_environments(environments), dataclasses.replace(RECIPE, **given))


def _method(name: Any) -> policies.PolicyMethod:
    check_choice("With environments, a method", name, policies.BY_NAME)
    return policies.BY_NAME[name]


def _folds(runner: PolicyRunner, folds: int | str | None) -> list[tuple[str, ...]]:
    names = runner.domains.names
    if is_forward(folds):
        raise UserError("folds=forward cannot be used with environments.")
    return make_folds(names, min(len(names), _MOST_FOLDS) if folds is None else count_of(folds))


def _sweep(
    runner: PolicyRunner,
    methods: Mapping[str, Any],
    folds: Sequence[tuple[tuple[str, ...], int]],
    trials: int | None,
) -> Sweep:
    for method, (held_out, _) in itertools.product(methods.values(), folds):
        method.model.check_domains(runner.source_names(held_out))
    trials = policies.RUNGS if trials is None else trials
    return Sweep(runner, methods, folds, trials, rule_for(trials))


def rule_for(trials: int) -> str:
    return selection.HELD_OUT_SOURCES if trials > 1 else selection.SOURCE_VALIDATION


def _config(sweep: Sweep) -> dict[str, Any]:
    runner: Any = sweep.runner
    own = {"trials": sweep.trials, "seed": sweep.folds[0][1], "selection": sweep.rule}
    return {**own, **runner.recipe.as_dict(), **runner.domains.describe()}


def _selected(trials: Sequence[Trial], method: str, held_out: tuple[str, ...]) -> Trial:
    for trial in trials:
        is_own = (trial.method, trial.held_out) == (method, held_out)
        if is_own and trial.selected and "weights" in trial.outcome.more:
            return trial
    raise DivergedError(searching.ALL_DIVERGED)


def _conduct(
    sweep: Sweep, conclude: Any, name: str, output_dir: files.StrPath | None, overwrite: bool
) -> dict[str, Any]:
    path = output_dir or run_folder.default_path("policy", name, sweep.fingerprint[:8])
    return driver.conduct(sweep, conclude, RunFolder(path, _OUTPUTS), overwrite)
