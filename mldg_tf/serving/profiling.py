"""What an export says of its sources, so that new input can be checked against them."""

import numpy as np

from mldg_tf import seeds
from mldg_tf.data.checks import shift
from mldg_tf.data.dataset import Dataset
from mldg_tf.data.kinds.base import Contract
from mldg_tf.pipeline import reliance
from mldg_tf.pipeline.trained import Trained

_MOST_VALUES = 2**23


def profile(trained: Trained, dataset: Dataset, rows: np.ndarray) -> dict[str, dict[str, float]]:
    """Describes each column over these source rows. For images there is nothing to say."""
    export = Contract(trained.description())
    if (gauge := trained.kind.gauge(export)) is None:
        return {}
    rows = seeds.generator("profile").permutation(rows)[
        : max(_MOST_VALUES // export.chunk_shape[0], 2000)
    ]
    measured = [gauge.measure(r.arguments) for r in dataset.kind.take(rows).requests(export)]
    found = shift.profile(np.concatenate(measured), dataset.domains[rows], gauge)
    few = rows[: reliance.sample_size(gauge, export.chunk_shape[0])]
    changes = reliance.changes(trained, trained.encoder.apply(dataset.kind, few), gauge)
    for entry, share in zip(found.values(), changes.mean(axis=1), strict=True):
        entry["reliance"] = round(float(share), 5)
    return found
