"""Results on the terminal."""

import shutil
from typing import Any

import rich.box
import rich.console
import rich.table

from mldg_tf.engine import devices
from mldg_tf.reporting import advice, tables

_MOST_ROWS = 60


def table(rows: list[list[str]], title: str = "", totals: int = 0) -> None:
    """Prints a header and rows, the last `totals` of them set apart."""
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(rows[0]):
        grid.add_column(name, justify="right" if index else "left", no_wrap=True)
    body, last = rows[1 : len(rows) - totals], rows[len(rows) - totals :]
    for row in body[:_MOST_ROWS]:
        grid.add_row(*row)
    if len(body) > _MOST_ROWS:
        grid.add_row(f"and {len(body) - _MOST_ROWS:,} more")
    for row in last:
        grid.add_row(*row, style="bold")
    # A wide table wraps in the terminal rather than lose digits, and names are never markup.
    width = max(
        shutil.get_terminal_size().columns,
        sum(max(map(len, c)) + 3 for c in zip(*rows, strict=True)) + 4,
    )
    if title:
        print(title)
    rich.console.Console(width=width, markup=False, emoji=False, highlight=False).print(grid)


def notes(sentences: list[str]) -> None:
    for sentence in sentences:
        print(f"note: {sentence}", flush=True)


def device() -> None:
    print(f"Running on {devices.described()}.", flush=True)


def audit(found: Any) -> None:
    device()
    table(
        tables.count_rows(found.as_dict()["counts"], most_classes=10),
        "Examples by domain and class",
    )
    notes(found.findings)


def scores(result: dict[str, Any]) -> None:
    """Prints each domain with its role, count and score, then the mean and the worst."""
    metric, targets = result["metric"], result["targets"]
    rows = [["domain", "role", "examples", tables.metric_label(metric), "calibration error (%)"]]
    for name, target in targets.items():
        role, score = target.get("role", "held-out"), tables.number(target["score"], metric)
        error = 100 * target.get("calibration_error", 0)
        rows.append([name, role, f"{target['examples']:,}", score, f"{error:.1f}"])
    totals = ("mean", "worst") if len(targets) > 1 else ()
    roles = {target.get("role") for target in targets.values()}
    over = "held-out" if roles == {"source", "held-out"} else ""
    rows += [[key, over, "", tables.number(result[key], metric), ""] for key in totals]
    classified = all("calibration_error" in target for target in targets.values())
    table([row if classified else row[:-1] for row in rows], totals=len(totals))
    for name, target in result["targets"].items():
        if classes := target.get("unknown_classes"):
            notes([f"In {name}, these classes are new and count as wrong: {', '.join(classes)}."])
        if count := target.get("duplicates_left_out"):
            notes([f"In {name}, {count:,} examples that repeat a source's were not scored."])


def trained(result: dict[str, Any]) -> None:
    config, folder = result["config"], result["output_dir"]
    if warning := advice.warning(result):
        print(f"warning: {warning}\n")
    for title, rows in tables.leaderboard(result) + tables.search(result):
        table(rows, title)
    if result["exported"]["curve"]:
        print(
            f"Method: {config['method']}. Initial weights: {config['initial_weights']}. "
            f"Validation split: {config['split']}."
        )
    if result["targets"]:
        print("Each domain, scored by a model that did not train on it")
        scores(result)
        print(advice.estimate(result))
    for title, rows in tables.adapted(result):
        table(rows, f"\n{title}")
    if config["threshold"] is not None:
        second = result["exported"]["classes"][1]
        print(f"The answer is {second!r} from a probability of {config['threshold']} on.")
    trained_on = f"all domains but {config['target']}" if config["target"] else "all domains"
    print(f"Report: {folder}/report.html\nExported {folder}/saved_model, trained on {trained_on}.")


def comparison(result: dict[str, Any]) -> None:
    table(tables.score_rows(result), f"\n{tables.caption(result)}", totals=2)
    table(tables.verdict_rows(result), tables.verdict_note(result))


def policy(result: dict[str, Any]) -> None:
    compared, folder = "methods" in result, result["output_dir"]
    for title, rows in (tables.policy_tables if compared else tables.returns)(result):
        table(rows, title)
    print(f"{advice.about_policy(result)}\nReport: {folder}/report.html")
    print(f"Exported {folder}/saved_model.")


def control(result: dict[str, Any]) -> None:
    for title, rows in tables.policy_tables(result):
        table(rows, title)
    if result["config"]["trials"] > 1:
        for name, method in result["methods"].items():
            print(f"Best settings of {name} on held-out sources: {method['best_settings']}")
    print(f"{tables.verdict_note(result)}\nTables, plots and policies: {result['output_dir']}")
