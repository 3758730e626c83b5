"""What the cart-pole and mountain-car experiments share: draws, the sweep and the outputs."""

import dataclasses
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mldg_tf import files, rl, seeds
from mldg_tf.errors import check_choice
from mldg_tf.experiments import animation
from mldg_tf.learners.methods import Method
from mldg_tf.pipeline.recipe import CHECKPOINTS
from mldg_tf.reporting import table_writing, tables
from mldg_tf.rl.physics import Physics
from mldg_tf.rl.playing import Policy
from mldg_tf.study import run_folder
from mldg_tf.study.policies import EPISODES, PolicyRecipe, PolicyRunner
from mldg_tf.study.run_folder import RunFolder
from mldg_tf.study.selection import Record
from mldg_tf.study.summary import best_settings, summarise
from mldg_tf.study.sweep import Sweep, seed_range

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
    study = sweep.fingerprint()
    path = output_dir or run_folder.default_path(experiment.name, split, study[:8])

    with RunFolder.open(path, _OUTPUTS, overwrite, study) as folder:
        records = sweep.run(folder)
        total = (
            recipe.steps
            * recipe.episodes_per_domain
            * (len(domains.names) - _HELD_OUT)
            * domains.max_steps
        )
        config = {
            "experiment": experiment.name,
            "split": split,
            "draws": draws,
            "trials": trials,
            "seed": seed,
            "selection": "source_validation",
        }
        result = {
            "study": study,
            "config": {**config, **recipe.as_dict(), **domains.describe()},
            "metric": runner.metric,
            "selection": "return in the source domains",
            "baseline": BASELINE,
            "environment_steps": {"final": total, "early": total // CHECKPOINTS},
            "draws": [
                {"seed": s, "held_out": h, "sources": runner.source_names(h)} for h, s in folds
            ],
            "methods": _summary(records, domains),
        }
        if experiment.reference:
            result["reference"] = _reference(experiment.reference, domains, folds)
        folder.unfinish()
        table_writing.write(
            folder.path,
            result,
            records,
            [*tables.policy_tables(result), *tables.comparison_tables(result)],
        )
        _write_pictures_and_policies(folder.path, experiment, runner, sweep, result, records)
        return folder.finish(result)


def _held_out(names: Sequence[str], split: str, seed: int) -> tuple[str, ...]:
    order = (
        np.arange(len(names))
        if split == "extrapolate"
        else seeds.generator(seed, "draw").permutation(len(names))
    )
    return tuple(names[index] for index in sorted(order[-_HELD_OUT:]))


def _summary(records: Sequence[Record], domains: Physics) -> dict[str, Any]:
    final, early = (
        summarise(records, domains.names, "return", BASELINE, key) for key in ("targets", "early")
    )
    return {
        name: {
            **final[name],
            "early": early[name],
            "best_settings": best_settings(records, name, "return"),
        }
        for name in final
    }


def _reference(
    rule: Policy, domains: Physics, folds: Sequence[tuple[tuple[str, ...], int]]
) -> dict[str, Any]:
    records = [
        {
            "method": "rule",
            "seed": seed,
            "held_out": held_out,
            "selected": True,
            "targets": rl.play(rule, domains.subset(held_out), EPISODES, seed),
        }
        for held_out, seed in folds
    ]
    return summarise(records, domains.names, "return", "rule")["rule"]


def _write_pictures_and_policies(
    folder: Path,
    experiment: Experiment,
    runner: PolicyRunner,
    sweep: Sweep,
    result: dict[str, Any],
    records: Sequence[Record],
) -> None:
    """The learning curves cover all draws. The rest shows the first."""
    from mldg_tf.reporting import plots

    domains, (held_out, seed) = runner.domains, sweep.folds[0]
    selected = [record for record in records if record["selected"]]
    first = {record["method"]: record for record in selected if record["seed"] == seed}
    files.write_bytes(
        folder / "curves.png",
        plots.curves(selected, "validation", "return in the sources", kind="png"),
    )
    files.write_bytes(folder / "returns.png", plots.returns_by_parameter(first, domains.domains))
    about = {**domains.describe(), "sources": runner.source_names(held_out), "seed": seed}
    shown = "mldg" if "mldg" in first else BASELINE
    shutil.rmtree(folder / "policies", ignore_errors=True)  # An earlier study may have had others.
    for name, record in first.items():
        agent = runner.trained(sweep.methods[name], record["weights"])
        agent.export(folder / "policies" / name, **about)
        if name == shown:
            agent.export(folder / "saved_model", **about)
            files.write_bytes(
                folder / "policy.gif",
                animation.gif(agent.act, domains, held_out[-1], experiment.draw),
            )
