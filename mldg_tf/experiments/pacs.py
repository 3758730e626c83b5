"""The paper's PACS table, with its ablations and today's usual rivals."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeGuard

from mldg_tf import learners
from mldg_tf.data.builtin.pacs import DOMAINS
from mldg_tf.data.dataset import Dataset
from mldg_tf.errors import check_choice
from mldg_tf.learners.base import Learner
from mldg_tf.learners.methods import Method
from mldg_tf.models.mldg import MLDG
from mldg_tf.networks import backbones
from mldg_tf.reporting import table_writing, tables
from mldg_tf.workflows.compare import compare

# Accuracy with a fine-tuned AlexNet, from https://arxiv.org/abs/1710.03463: four targets, the mean.
PUBLISHED = {
    "dmtae": (60.27, 58.65, 91.12, 47.86, 64.48),
    "pooled": (64.91, 64.28, 86.67, 53.08, 67.24),
    "dsn": (61.13, 66.54, 83.25, 58.58, 67.37),
    "tucker": (62.86, 66.97, 89.50, 57.51, 69.21),
    "mldg": (66.23, 66.88, 88.00, 58.96, 70.01),
}
_PAPER_RECIPE = {"tune": "all", "optimizer": "sgd", "batch_size": 64}
_PAPER_RATE = 5e-4
_PAPER_MLDG = {"alpha": 5e-4, "beta": 1.0}


def run(
    dataset: Dataset, *, methods: Sequence[str] | None = None, trials: int = 1, **options: Any
) -> dict[str, Any]:
    """Compares the methods on PACS, and adds `paper.md`. `options` are those of `compare`.

    With AlexNet the defaults are the paper's settings. When a backbone is fine-tuned, methods
    that need a vector as input are left out unless they are asked for.
    """
    alexnet = backbones.is_alexnet(options.get("backbone") or "")
    options = {**(_PAPER_RECIPE if alexnet else {}), **options}
    tuned = options.get("tune", "none") != "none"
    # On a frozen trunk every trained layer is dense, so the ablation keeps only the last.
    dense = ("fc6", "fc7", "output") if alexnet and tuned else ("output",)
    available = {
        **{name: m for name, m in learners.BY_NAME.items() if _compared(m)},
        "mldg-alpha0": Method(MLDG, settings={"alpha": 0.0}),
        "mldg-first-order": Method(MLDG, {"second_order": False}),
        "mldg-dense-only": Method(MLDG, {"adapt": dense}),
    }
    for name in methods or ():
        check_choice("Each of `methods`", name, available)
    suited = [
        name for name, method in available.items() if not (tuned and method.model.needs_flat_inputs)
    ]
    defaults = {"learning_rate": _PAPER_RATE} if options.get("optimizer") == "sgd" else {}

    def with_defaults(method: Method) -> Method:
        as_in_paper = alexnet and method.model is MLDG and "variant" not in method.options
        return dataclasses.replace(method, defaults=defaults | (_PAPER_MLDG if as_in_paper else {}))

    chosen = {name: with_defaults(available[name]) for name in methods or suited}
    pages = {"paper.md": _as_markdown}
    return compare(dataset, methods=chosen, trials=trials, binary="pacs", pages=pages, **options)


def _compared(method: Learner) -> TypeGuard[Method]:
    """Methods that are made for adapting have no part in a table without it."""
    return isinstance(method, Method) and not hasattr(method.model, "adapted")


def _as_markdown(result: dict[str, Any]) -> str:
    return table_writing.markdown(result_tables(result))


def result_tables(result: dict[str, Any]) -> list[tables.Table]:
    """Returns our table in the paper's layout, and the published one."""
    config, methods = result["config"], result["methods"]
    domains = list(methods[result["baseline"]]["targets"])
    rows = [
        [
            "method",
            *domains,
            "mean",
            f"gain over {result['baseline']}",
            "verdict",
            "source validation",
        ]
    ]
    for name, method in methods.items():
        scores = [*(target["score"] for target in method["targets"].values()), method["mean"]]
        cells = [
            tables.number(score, result["metric"]) for score in (*scores, method["validation"])
        ]
        rows.append([name, *cells[:-1], *tables.gain_cells(method, result["metric"]), cells[-1]])
    trunk = {"none": "frozen", "last": "partly fine-tuned", "all": "fine-tuned"}[config["tune"]]
    ours = (
        f"Measured {tables.metric_label(result['metric'])} with {trunk} {config['backbone']}, over "
        f"{config['seeds']} seeds. Selection: {result['selection']}."
    )
    published = [
        [name, *(f"{score:.2f}" for score in scores)] for name, scores in PUBLISHED.items()
    ]
    theirs = "Published accuracy (%) with a fine-tuned AlexNet. Other backbones do not compare."
    return [(ours, rows), (theirs, [["method", *DOMAINS, "mean"], *published])]
