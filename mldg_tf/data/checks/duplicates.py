"""Examples that would reward memory if they were scored."""

import numpy as np
import pandas as pd

from mldg_tf.data.dataset import Dataset

_COMMON = 5
_SAMPLE = 2_000
_MOST_CHANCE_MATCHES = 0.01  # The share of new rows that may match a seen one by chance.


def known(dataset: Dataset, seen: np.ndarray, scored: np.ndarray) -> np.ndarray:
    return copies(dataset, seen, scored) | repeats(dataset, seen, scored)


def copies(dataset: Dataset, seen: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """Marks the `scored` rows that are exact copies of a `seen` row."""
    originals = dataset.copy_keys[seen][~is_common(dataset, seen)]
    found = pd.Series(dataset.copy_keys[scored]).isin(originals).to_numpy()
    return found & (found.any() and is_distinctive(dataset, seen))


def repeats(dataset: Dataset, seen: np.ndarray, scored: np.ndarray) -> np.ndarray:
    """Marks the `scored` rows that look like a `seen` image, or are of a `seen` row's group."""
    if dataset.options.score_repeats:
        return np.zeros(len(scored), bool)
    groups = dataset.group_codes
    found = np.isin(groups[scored], groups[seen]) & (groups[scored] >= 0)
    if dataset.looks is not None:
        found |= np.isin(dataset.looks[scored], dataset.looks[seen])
    return found


def is_common(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Marks rows, such as all zeros, that recur often and in several domains. They are no copies.

    A row that was oversampled recurs in its own domain only.
    """
    if dataset.kind.flat(rows[:1]) is None:
        return np.zeros(len(rows), bool)
    digests = pd.Series(dataset.copy_keys[rows], rows)
    often = digests[digests.map(digests.value_counts()) >= _COMMON]
    spread = pd.Series(dataset.domains[often.index], often.index).groupby(often).nunique()
    return digests.isin(spread.index[spread > 1]).to_numpy()


def is_distinctive(dataset: Dataset, rows: np.ndarray) -> bool:
    """Whether equal inputs mean a copy. With a few coarse columns, they are coincidence.

    The chance that two rows match is taken as the product of that chance over the columns.
    """
    if any(column.trait == "prose" for column in getattr(dataset.kind, "types", {}).values()):
        return True
    if (sample := dataset.kind.flat(rows[:: -(-len(rows) // _SAMPLE)])) is None:
        return True
    chance, pairs = float(len(rows)), max(len(sample) * (len(sample) - 1), 1)
    for _, column in sample.items():
        counts = column.value_counts(dropna=False).to_numpy()
        chance *= (counts * (counts - 1)).sum() / pairs
        if chance < _MOST_CHANCE_MATCHES:
            return True
    return False
