"""Does MLDG help on this data? Methods by folds by seeds by trials, and a verdict."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mldg_tf import data, files, learners
from mldg_tf.data.checks.audit import Audit
from mldg_tf.data.dataset import Dataset
from mldg_tf.data.options import split_off
from mldg_tf.data.reading import Data
from mldg_tf.errors import UserError, check_at_least, check_choice
from mldg_tf.learners import ladder
from mldg_tf.learners.base import Learner
from mldg_tf.learners.methods import Method
from mldg_tf.models.erm import ERM
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.reporting import advice, commands, report, table_writing, tables
from mldg_tf.rl.actor import Domains
from mldg_tf.study import run_folder, verdict
from mldg_tf.study import selection as rules
from mldg_tf.study.executors import cluster, local
from mldg_tf.study.folds import count_of, forward_folds, is_forward, make_folds
from mldg_tf.study.records import Trial
from mldg_tf.study.run_folder import RunFolder
from mldg_tf.study.runs import Runner
from mldg_tf.study.summary import summarise
from mldg_tf.study.sweep import Sweep, seed_range
from mldg_tf.workflows import driver, policies

DEFAULT_METHODS = ("pooled", "erm", "mldg", "mldg-gc", "mldg-gn")
DEFAULT_STOCK = ("linear", "boosting")  # Unless a backbone is tuned.
BASELINE = "erm"
_WITHHOLDING = ("leave_one_out", rules.HELD_OUT_SOURCES)
_RANDOM_TRIALS = 3


def compare(
    dataset: Dataset | Data | Domains,
    network: Any = None,
    *,
    methods: Sequence[str] | Mapping[str, Learner] | None = None,
    seeds: int = 3,
    trials: int | None = None,
    seed: int = 0,
    folds: int | str | None = None,
    selection: str | None = None,
    scheduler: str | None = None,
    output_dir: files.StrPath | None = None,
    overwrite: bool = False,
    on_audit: Callable[[Audit], None] | None = None,
    binary: str = "compare",
    pages: Mapping[str, Callable[[dict[str, Any]], str]] | None = None,
    **recipe: Any,
) -> dict[str, Any]:
    """Does what `bin/compare` does, and returns the content of `result.json`.

    `dataset` is a `Dataset`, or whatever `mldg_tf.data.load` takes, or environments.
    `network` is the recipe's.

    Args:
        methods: The methods to compare. If plain training (erm) is not among them it is added, at
            the learning rate that they share. In Python it can be a dict of your own.
        seeds: How many times each method trains, with seeds counted from `seed`. The default is 3.
        trials: How many settings each method tries, of which the first is its defaults. By default
            there are 4 if they are judged on held-out sources, and otherwise 3.
        seed: The first seed. It also fixes the trials.
        folds (str): In how many rounds the domains are held out and scored. By default each domain
            has its own, up to 12. With "forward", the domains are periods, and each is scored by a
            model of the earlier ones.
        selection: How each method's settings are chosen: held_out_sources, source_validation,
            leave_one_out, or oracle, which reads the held-out labels. The default is
            held_out_sources. It is source_validation with one trial, with `tune`, or if no source
            can be held out.
        scheduler: The address of a Dask scheduler, whose workers then do the runs.
        output_dir: Where results go. By default a folder under runs/, named for the settings.
        overwrite: Whether a different finished study in that folder may be replaced.
        on_audit: Gets the audit, before training starts.
        binary: The command that the report names for repeating the study.
        pages: Further files to write: for each name, a function from the result to its text.
        **recipe: See `mldg_tf.pipeline.recipe.Recipe`.
    """
    if policies.are_environments(dataset):
        others = {"network": network, "selection": selection, "scheduler": scheduler, **recipe}
        return policies.compare_policies(
            dataset,
            methods=methods,
            seeds=seeds,
            trials=trials,
            seed=seed,
            folds=folds,
            output_dir=output_dir,
            overwrite=overwrite,
            **others,
        )
    check_choice("`selection`", selection or rules.SOURCE_VALIDATION, rules.RULES)
    all_seeds = seed_range(seed, 1, seeds=seeds)
    forward, folds = is_forward(folds), count_of(folds)
    check_at_least(2, folds=folds)
    if methods is None:
        methods = DEFAULT_METHODS + DEFAULT_STOCK * (recipe.get("tune", "none") == "none")
    chosen = dict(methods if isinstance(methods, Mapping) else map(learners.resolve, methods))
    chosen = chosen if BASELINE in chosen else {BASELINE: _baseline_for(chosen), **chosen}
    dataset = data.reading.given(dataset, split_off(recipe))
    verdict.check_domains(len(dataset.rows), verdict.LEAST_DOMAINS + (selection in _WITHHOLDING))
    runner = Runner(dataset, Recipe(network=network, forward=forward, **recipe))
    domains = list(dataset.rows)
    held_out = (
        forward_folds(domains, dataset.options, few=False)
        if forward
        else make_folds(domains, folds)
    )
    if forward and len(held_out) < verdict.LEAST_DOMAINS:
        raise UserError(
            f"With folds=forward, a verdict needs five periods. Received: {len(domains)}"
        )
    runner.check(chosen.values(), held_out)
    if selection is None:
        asked = trials != 1 and runner.recipe.tune == "none"
        pairs = list(itertools.product(chosen.values(), held_out))
        can = asked and any(itertools.starmap(runner.search_groups, pairs))
        selection = rules.HELD_OUT_SOURCES if can else rules.SOURCE_VALIDATION
    if trials is None:
        trials = ladder.RUNGS if rules.RULES[selection].climbs else _RANDOM_TRIALS
    paired = list(itertools.product(held_out, all_seeds))
    sweep = Sweep(runner, chosen, paired, trials, selection, alignment_of=BASELINE)
    own = {
        "methods": list(chosen),
        "seeds": seeds,
        "trials": trials,
        "seed": seed,
        "folds": "forward" if forward else len(held_out),
        "selection": selection,
    }
    audit, flags = data.audit(dataset), {"network": network, **recipe}

    def conclude(tried: list[Trial]) -> driver.Conclusion:
        result = {
            "config": {**runner.describe(), **own},
            "metric": runner.metric,
            "selection": rules.RULES[selection].description,
            "baseline": BASELINE,
            "methods": summarise(tried, list(dataset.rows), runner.metric, BASELINE),
            "audit": audit.as_dict(),
            "command": commands.command(binary, dataset, flags | own),
        }
        result["recommendation"] = advice.recommend(result, tried, chosen, dataset, flags)
        written = table_writing.texts(result, tried, tables.comparison_tables(result))
        written |= {name: page(result) for name, page in (pages or {}).items()}
        return result, {**written, report.OUTPUT: report.comparison_page(result, tried)}

    path = output_dir or run_folder.default_path(
        binary, run_folder.stem(dataset.name), sweep.fingerprint[:8]
    )
    return driver.conduct(
        sweep,
        conclude,
        RunFolder(path, (*table_writing.OUTPUTS, report.OUTPUT, *(pages or ()))),
        overwrite,
        execute=functools.partial(cluster.on_dask, scheduler) if scheduler else local.side_by_side,
        on_start=functools.partial(on_audit, audit) if on_audit else None,
    )


def _baseline_for(methods: Mapping[str, Learner]) -> Method:
    """ERM, with the learning rate that the methods share. Another would decide the verdict."""

    def rate(given: Mapping[str, float]) -> dict[str, float]:
        return {name: value for name, value in given.items() if name == "learning_rate"}

    matching = [
        Method(ERM, {}, rate(m.settings), rate(m.defaults))
        for m in methods.values()
        if isinstance(m, Method)
    ]
    if any(each != matching[0] for each in matching):
        raise UserError("The methods differ in learning rate. Add `erm`, with the rate for it.")
    return next(iter(matching), Method(ERM))
