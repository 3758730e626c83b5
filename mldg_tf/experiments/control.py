"""What the cart-pole and mountain-car experiments share: draws, the sweep and the outputs."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from mldg_tf import files, rl, seeds
from mldg_tf.errors import check_choice
from mldg_tf.experiments import animation
from mldg_tf.learners.methods import Method
from mldg_tf.pipeline.starts.base import CHECKPOINTS
from mldg_tf.reporting import table_writing, tables
from mldg_tf.rl.physics import Physics
from mldg_tf.rl.playing import Policy
from mldg_tf.study import run_folder
from mldg_tf.study.policies import EPISODES, PolicyRecipe, PolicyRunner
from mldg_tf.study.records import Outcome, Trial
from mldg_tf.study.run_folder import RunFolder
from mldg_tf.study.summary import best_settings, summarise
from mldg_tf.study.sweep import Sweep, seed_range
from mldg_tf.workflows import driver

BASELINE = "rl-all"
SPLITS = ("random", "extrapolate", "development")
_HELD_OUT = 3
_META_TEST = 2
_OUTPUTS = (
    *table_writing.OUTPUTS,
    "curves.png",
    "returns.png",
    "policy.gif",
    "saved_model",
    "policies",
)
_METHODS = {
    "rl-random-source": Method(rl.RandomSource),
    BASELINE: Method(rl.All),
    "rl-undo-bias": Method(rl.UndoBias),
    "mldg": Method(rl.MLDG, {"num_meta_test": _META_TEST}),
    "mldg-gc": Method(rl.MLDG, {"num_meta_test": _META_TEST, "variant": "gc"}),
    "mldg-gn": Method(rl.MLDG, {"num_meta_test": _META_TEST, "variant": "gn"}),
}


@dataclasses.dataclass(frozen=True)
class Experiment:
    """An RL experiment.

    Attributes:
        name: Names the default output folder.
        domains: The nine domains, with those that `extrapolate` holds out last.
        development: Nine other domains, on which the settings were chosen.
        recipe: How every method trains.
        tuned: For each method, the settings that differ from its defaults.
        draw: Draws one observation, given the domain's parameters.
        reference: A hand-written rule that is only scored, on the same starts.
    """

    name: str
    domains: Physics
    development: Physics
    recipe: PolicyRecipe
    tuned: Mapping[str, Mapping[str, float]]
    draw: Callable[[np.ndarray, Mapping[str, float]], Image.Image]
    reference: Policy | None = None


def run(
    experiment: Experiment,
    *,
    split: str = "random",
    methods: Sequence[str] = tuple(_METHODS),
    draws: int = 10,
    trials: int = 1,
    steps: int | None = None,
    seed: int = 0,
    output_dir: files.StrPath | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Trains each method in six domains and plays three others, in each of several draws.

    With `split="development"`, the trials are drawn around the untuned defaults, and
    `best_settings` has each method's best on the sources. That is how `tuned` was found.

    Args:
        split: random (the default), extrapolate (hold out the three largest), or development.
        methods: The methods to compare. By default all six.
        draws: How many times the domains are drawn, each with its own seed.
        steps: Training steps, in tens.
    """
    check_choice("`split`", split, SPLITS)
    for name in methods:
        check_choice("Each of `methods`", name, _METHODS)
    developing = split == "development"
    chosen = {
        name: dataclasses.replace(
            method, defaults={} if developing else experiment.tuned.get(name, {})
        )
        for name, method in _METHODS.items()
        if name in (*methods, BASELINE)
    }
    domains = experiment.development if developing else experiment.domains
    recipe = (
        experiment.recipe if steps is None else dataclasses.replace(experiment.recipe, steps=steps)
    )
    runner = PolicyRunner(domains, recipe)
    folds = [(_held_out(domains.names, split, s), s) for s in seed_range(seed, 1, draws=draws)]
    sweep = Sweep(runner, chosen, folds, trials)
    sources = len(domains.names) - _HELD_OUT
    total = recipe.steps * recipe.episodes_per_domain * sources * domains.max_steps
    config = {"experiment": experiment.name, "split": split, "draws": draws, "trials": trials}
    config |= {"seed": seed, "selection": "source_validation"}

    def conclude(tried: list[Trial]) -> driver.Conclusion:
        result = {
            "config": {**config, **recipe.as_dict(), **domains.describe()},
            "metric": runner.metric,
            "selection": "return in the source domains",
            "baseline": BASELINE,
            "environment_steps": {"final": total, "early": total // CHECKPOINTS},
            "draws": [
                {"seed": s, "held_out": h, "sources": runner.source_names(h)} for h, s in folds
            ],
            "methods": _summary(tried, domains),
        }
        if experiment.reference:
            result["reference"] = _reference(experiment.reference, domains, folds)
        parts = [*tables.policy_tables(result), *tables.comparison_tables(result)]
        written = _pictures_and_policies(experiment, runner, sweep, tried)
        return result, written | table_writing.texts(result, tried, parts)

    path = output_dir or run_folder.default_path(experiment.name, split, sweep.fingerprint[:8])
    return driver.conduct(sweep, conclude, RunFolder(path, _OUTPUTS), overwrite)


def _held_out(names: Sequence[str], split: str, seed: int) -> tuple[str, ...]:
    order = (
        np.arange(len(names))
        if split == "extrapolate"
        else seeds.generator(seed, "draw").permutation(len(names))
    )
    return tuple(names[index] for index in sorted(order[-_HELD_OUT:]))


def _summary(trials: Sequence[Trial], domains: Physics) -> dict[str, Any]:
    final, early = (
        summarise(trials, domains.names, "return", BASELINE, key) for key in (None, "early")
    )
    return {
        name: {
            **final[name],
            "early": early[name],
            "best_settings": best_settings(trials, name, "return"),
        }
        for name in final
    }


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

    domains, (held_out, seed) = runner.domains, sweep.folds[0]
    selected = [trial for trial in trials if trial.selected]
    first = {trial.method: trial.outcome for trial in selected if trial.seed == seed}
    agents = {n: runner.trained(sweep.methods[n], o.more["weights"]) for n, o in first.items()}
    about = {**domains.describe(), "sources": runner.source_names(held_out), "seed": seed}
    shown = agents.get("mldg", agents[BASELINE])
    return {
        "curves.png": plots.curves(selected, "validation", "return in the sources", kind="png"),
        "returns.png": plots.returns_by_parameter(first, domains.domains),
        "policy.gif": animation.gif(shown.act, domains, held_out[-1], experiment.draw),
        "saved_model": lambda path: shown.export(path, **about),
        "policies": lambda path: [a.export(path / name, **about) for name, a in agents.items()],
    }
