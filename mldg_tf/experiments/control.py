"""What the cart-pole and mountain-car experiments share: draws, the sweep and the outputs."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mldg_tf import files, rl, seeds
from mldg_tf.errors import check_choice
from mldg_tf.experiments import animation
from mldg_tf.learners.policies import BASELINE, BY_NAME
from mldg_tf.reporting import table_writing, tables
from mldg_tf.rl.physics import Physics
from mldg_tf.rl.playing import Policy
from mldg_tf.study import run_folder
from mldg_tf.study.policies import EPISODES, PolicyRecipe, PolicyRunner
from mldg_tf.study.records import Outcome, Trial
from mldg_tf.study.run_folder import RunFolder
from mldg_tf.study.summary import summarise
from mldg_tf.study.sweep import Sweep, seed_range
from mldg_tf.workflows import driver, policies

SPLITS = ("random", "extrapolate", "development")
_OUTPUTS = (
    *table_writing.OUTPUTS,
    "curves.png",
    "returns.png",
    "policy.gif",
    "saved_model",
    "policies",
)


@dataclasses.dataclass(frozen=True)
class Experiment:
    """An RL experiment.

    Attributes:
        name: Names the default output folder.
        domains: The domains, with those that `extrapolate` holds out last.
        development: Other domains, on which the settings were chosen.
        recipe: How every method trains.
        tuned: For each method, the settings that differ from its defaults.
        draw: Draws one observation, given the domain's parameters.
        reference: A hand-written rule that is only scored, on the same starts.
        sources: How many of the domains are sources in a draw.
        cap: A return that counts as solving a domain.
    """

    name: str
    domains: Physics
    development: Physics
    recipe: PolicyRecipe
    tuned: Mapping[str, Mapping[str, float]]
    draw: Callable[[np.ndarray, Mapping[str, float]], Image.Image]
    reference: Policy | None = None
    sources: int = 6
    cap: float | None = None


def run(
    experiment: Experiment,
    *,
    split: str = "random",
    methods: Sequence[str] = tuple(BY_NAME),
    draws: int = 10,
    trials: int = 1,
    steps: int | None = None,
    seed: int = 0,
    output_dir: files.StrPath | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Trains each method in some domains and plays the others, in each of several draws.

    With `split="development"`, the trials start from the untuned defaults, and `best_settings` has
    each method's best on held-out sources. That is how `tuned` was found.

    Args:
        split: random (the default), extrapolate (hold out the largest), or development.
        methods: The methods to compare. By default all six.
        draws: How many times the domains are drawn, each with its own seed.
        trials: How many settings each method tries on held-out sources. The whole search has 6.
            By default there is only one, which was chosen on other domains.
        steps: Training steps, in tens.
    """
    check_choice("`split`", split, SPLITS)
    for name in methods:
        check_choice("Each of `methods`", name, BY_NAME)
    developing = split == "development"
    chosen = {
        name: dataclasses.replace(
            method, defaults={} if developing else experiment.tuned.get(name, {})
        )
        for name, method in BY_NAME.items()
        if name in (*methods, BASELINE)
    }
    domains = experiment.development if developing else experiment.domains
    recipe = (
        experiment.recipe if steps is None else dataclasses.replace(experiment.recipe, steps=steps)
    )
    runner = PolicyRunner(domains, recipe)
    folds = [
        (_held_out(domains.names, experiment.sources, split, s), s)
        for s in seed_range(seed, 1, draws=draws)
    ]
    sweep = Sweep(runner, chosen, folds, trials, policies.rule_for(trials))
    config = {"experiment": experiment.name, "split": split, "draws": draws}

    def conclude(tried: list[Trial]) -> driver.Conclusion:
        result = policies.comparison(sweep, tried, config)
        if experiment.cap is not None:
            result["cap"], budget = experiment.cap, result["environment_steps"]["final"]
            for name, method in result["methods"].items():
                own = [
                    t.outcome.more["by_checkpoint"]
                    for t in tried
                    if t.selected and t.method == name
                ]
                shares = [
                    share_until(curve, experiment.cap) for run in own for curve in run.values()
                ]
                method["steps_to_cap"] = budget * float(np.mean(shares))
        if experiment.reference:
            result["reference"] = _reference(experiment.reference, domains, folds)
        parts = [*tables.policy_tables(result), *tables.comparison_tables(result)]
        written = _pictures_and_policies(experiment, runner, sweep, tried)
        return result, written | table_writing.texts(result, tried, parts)

    path = output_dir or run_folder.default_path(experiment.name, split, sweep.fingerprint[:8])
    return driver.conduct(sweep, conclude, RunFolder(path, _OUTPUTS), overwrite)


def _held_out(names: Sequence[str], sources: int, split: str, seed: int) -> tuple[str, ...]:
    shuffled = seeds.generator(seed, "draw").permutation(len(names))
    order = np.arange(len(names)) if split == "extrapolate" else shuffled
    return tuple(names[index] for index in sorted(order[sources:]))


def share_until(curve: Sequence[float], cap: float) -> float:
    """Returns the share of training after which a curve first reaches the cap, or else 1.

    >>> share_until([0, 100, 200, 200, 100], 150)
    0.375
    """
    first = next((index for index, value in enumerate(curve) if value >= cap), None)
    if not first:
        return float(first is None)
    crossing = np.interp(cap, curve[first - 1 : first + 1], [first - 1, first])
    return float(crossing) / (len(curve) - 1)


def _reference(
    rule: Policy, domains: Physics, folds: Sequence[tuple[tuple[str, ...], int]]
) -> dict[str, Any]:
    played = [
        Trial(
            "rule",
            names,
            seed,
            Outcome(targets=rl.play(rule, domains.subset(names), EPISODES, seed)),
        )
        for names, seed in folds
    ]
    return summarise(played, domains.names, "return", "rule")["rule"]


def _pictures_and_policies(
    experiment: Experiment, runner: PolicyRunner, sweep: Sweep, trials: Sequence[Trial]
) -> dict[str, Any]:
    """The learning curves cover all draws. The rest shows the first."""
    from mldg_tf.reporting import plots

    domains: Any = runner.domains
    (held_out, seed), selected = sweep.folds[0], [trial for trial in trials if trial.selected]
    first = {trial.method: trial for trial in selected if trial.seed == seed}
    shown = first.get("mldg", first[BASELINE])
    weights, sources = shown.outcome.more["weights"], runner.source_names(held_out)
    agent = runner.trained(sweep.methods[shown.method], weights, sources)
    outcomes = {name: trial.outcome for name, trial in first.items()}

    def export_all(path: Path) -> None:
        for name, trial in first.items():
            policies.export(sweep, trial, path / name)

    return {
        "curves.png": plots.curves(selected, "validation", "return in the sources", kind="png"),
        "returns.png": plots.returns_by_parameter(outcomes, domains.domains),
        "policy.gif": animation.gif(agent.act, domains, held_out[-1], experiment.draw),
        "saved_model": functools.partial(policies.export, sweep, shown),
        "policies": export_all,
    }
