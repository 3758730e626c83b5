"""Does MLDG help on this data? Methods by folds by seeds by trials, and a verdict."""

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mldg_tf import data, files
from mldg_tf.data.checks.audit import Audit
from mldg_tf.data.dataset import Dataset
from mldg_tf.errors import UserError, check_at_least, check_choice
from mldg_tf.learners import methods as registry
from mldg_tf.learners.methods import Method
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.reporting import commands, report, table_writing, tables
from mldg_tf.study import run_folder, verdict
from mldg_tf.study import selection as rules
from mldg_tf.study.executors import cluster
from mldg_tf.study.folds import make_folds
from mldg_tf.study.run_folder import RunFolder
from mldg_tf.study.runs import Runner
from mldg_tf.study.selection import Record
from mldg_tf.study.summary import best_settings, summarise
from mldg_tf.study.sweep import Sweep, seed_range
from mldg_tf.workflows import train as training

DEFAULT_METHODS = ("pooled", "erm", "mldg", "mldg-gc", "mldg-gn")
BASELINE = "erm"


def compare(
    dataset: Dataset | files.StrPath,
    network: Any = None,
    *,
    methods: Sequence[str] | Mapping[str, Method] = DEFAULT_METHODS,
    seeds: int = 3,
    trials: int = 3,
    seed: int = 0,
    folds: int | None = None,
    selection: str = "source_validation",
    scheduler: str | None = None,
    output_dir: files.StrPath | None = None,
    overwrite: bool = False,
    on_audit: Callable[[Audit], None] | None = None,
    binary: str = "compare",
    pages: Mapping[str, Callable[[dict[str, Any]], str]] | None = None,
    **recipe: Any,
) -> dict[str, Any]:
    """Does what `bin/compare` does, and returns the content of `result.json`.

    Args:
        dataset: A `Dataset`, or a name or path for `mldg_tf.data.load`.
        network: A function `(input_shape, outputs) -> keras.Model` that builds your network
            anew, or a .keras file. By default the data decides.
        methods: Names of methods, or a dict of your own `Method`s. If ERM is not among
            them it is added, at the learning rate that they share.
        seeds: How many seeds, counted from `seed`. All methods get the same.
        trials: How many settings each method tries. The first is the defaults.
        seed: The first seed. It also fixes the trials.
        folds: By default one for each domain, up to 12. Fewer hold out groups of domains.
        selection: "source_validation", "leave_one_out" or "oracle".
        scheduler: The address of a Dask scheduler, whose workers then do the runs.
        output_dir: By default a folder under `runs/` that is named for the data and settings.
        overwrite: Whether a different finished study there may be replaced.
        on_audit: Gets the audit, before training starts.
        binary: The command that the report names for repeating the study.
        pages: Further files to write: for each name, a function from the result to its text.
        **recipe: See `mldg_tf.pipeline.recipe.Recipe`.
    """
    check_choice("`selection`", selection, rules.RULES)
    all_seeds = seed_range(seed, 1, seeds=seeds)
    check_at_least(2, folds=folds)
    chosen = dict(methods if isinstance(methods, Mapping) else map(registry.resolve, methods))
    chosen = chosen if BASELINE in chosen else {BASELINE: _baseline_for(chosen), **chosen}
    dataset = dataset if isinstance(dataset, Dataset) else data.load(dataset)
    verdict.check_domains(len(dataset.rows), verdict.LEAST_DOMAINS + (selection == "leave_one_out"))
    plan = Recipe(network=network, **recipe).for_dataset(dataset)
    runner, held_out = Runner(dataset, plan), make_folds(list(dataset.rows), folds)
    runner.check(chosen.values(), held_out)
    paired = list(itertools.product(held_out, all_seeds))
    sweep = Sweep(runner, chosen, paired, trials, selection, alignment_of=BASELINE)
    own = {
        "methods": list(chosen),
        "seeds": seeds,
        "trials": trials,
        "seed": seed,
        "folds": len(held_out),
        "selection": selection,
    }
    study = sweep.fingerprint()
    path = output_dir or run_folder.default_path(binary, dataset.name, study[:8])

    outputs = (*table_writing.OUTPUTS, report.OUTPUT, *(pages or ()))
    with RunFolder.open(path, outputs, overwrite, study) as folder:
        audit = data.audit(dataset)
        if on_audit:
            on_audit(audit)
        workers = cluster.connected(scheduler, runner) if scheduler else contextlib.nullcontext()
        with workers as remote:
            records = sweep.run(folder, remote)
        results = summarise(records, list(dataset.rows), plan.metric, BASELINE)
        result = {
            "study": study,
            "config": {**training.describe(dataset, plan), **own},
            "metric": plan.metric,
            "selection": rules.RULES[selection],
            "baseline": BASELINE,
            "methods": results,
            "audit": audit.as_dict(),
        }
        flags = {"network": network, **recipe}
        result["recommendation"] = _recommend(result, records, dataset, flags)
        result["command"] = commands.command(binary, dataset, flags | own)
        folder.unfinish()
        table_writing.write(folder.path, result, records, tables.comparison_tables(result))
        report.write(folder.path, result, records)
        for name, page in (pages or {}).items():
            files.write_text(folder.path / name, page(result))
        return folder.finish(result)


def _baseline_for(methods: Mapping[str, Method]) -> Method:
    """ERM, with the learning rate that the methods share. Another would decide the verdict."""

    def rate(given: Mapping[str, float]) -> dict[str, float]:
        return {name: value for name, value in given.items() if name == "learning_rate"}

    plain = registry.METHODS[BASELINE]
    matching = [
        Method(plain.model, {}, rate(m.settings), rate(m.defaults)) for m in methods.values()
    ]
    if any(each != matching[0] for each in matching):
        raise UserError("The methods differ in learning rate. Add `erm`, with the rate for it.")
    return next(iter(matching), plain)


def _recommend(
    result: dict[str, Any], records: Sequence[Record], dataset: Dataset, recipe: Mapping[str, Any]
) -> dict[str, Any]:
    """Plain training unless a method is better, with the trial that selection liked best."""
    verdicts = {n: r["against_baseline"] for n, r in result["methods"].items() if n != BASELINE}
    oracle = result["config"]["selection"] == "oracle"  # Its wins are no ground for advice.
    better = [
        name
        for name, v in verdicts.items()
        if v["verdict"] == "better" and not oracle and name in registry.METHODS
    ]
    name = max(better, key=lambda name: verdicts[name]["gain"], default=BASELINE)
    untuned = [record for record in records if record["trial"] == 0]
    settings = best_settings(untuned if oracle else records, name, result["metric"])
    flags = {**recipe, "method": name, **commands.setting_flags(settings)}
    return {
        "method": name,
        "settings": settings,
        "command": commands.command("train", dataset, flags),
    }
