"""What an export says of its sources, so that new input can be checked against them."""

import numpy as np

from mldg_tf import seeds
from mldg_tf.data.checks import agreement, shift
from mldg_tf.data.dataset import Dataset
from mldg_tf.data.kinds.base import Contract
from mldg_tf.pipeline import reliance
from mldg_tf.pipeline.trained import Trained

_MOST_VALUES = 2**23
_MOST_COMPARED, _MOST_CLASSES, _ROWS_FOR_AGREEMENT = 20, 50, 20_000


def profile(trained: Trained, dataset: Dataset, rows: np.ndarray) -> dict[str, dict[str, float]]:
    """Describes each column over these source rows. For images there is nothing to say."""
    export = Contract(trained.description())
    if (gauge := trained.kind.gauge(export)) is None:
        return {}
    rows = seeds.generator("profile").permutation(rows)[
        : max(_MOST_VALUES // export.chunk_shape[0], 2000)
    ]
    measured = [gauge.measure(r.arguments) for r in dataset.kind.take(rows).requests(export)]
    found = shift.profile(table := np.concatenate(measured), dataset.domains[rows], gauge)
    few = rows[: reliance.sample_size(gauge, export.chunk_shape[0])]
    changes = reliance.changes(trained, trained.encoder.apply(dataset.kind, few), gauge)
    for entry, share in zip(found.values(), changes.mean(axis=1), strict=True):
        entry["reliance"] = round(float(share), 5)
    task, rows = trained.task, rows[:_ROWS_FOR_AGREEMENT]
    y = task.training_targets(dataset.labels[rows])
    targets = y[:, None] == np.arange(min(task.outputs, _MOST_CLASSES)) if task.classes else y
    for index in np.argsort(-changes.mean(axis=1), kind="stable")[:_MOST_COMPARED]:
        name, trait = list(gauge.traits.items())[index]
        counts = agreement.agreeing(
            table[: len(rows), index],
            trait == "category",
            targets.astype(float),
            dataset.domains[rows],
        )
        found[name] |= dict(zip(("agreeing", "compared"), counts, strict=True))
    return found
