"""Whether a column goes with the label in the same way in every domain."""

import numpy as np
import pandas as pd

_BINS = 6
_MOST_CATEGORIES = 20
_LEAST_ROWS = 10


def agreeing(
    values: np.ndarray, is_category: bool, targets: np.ndarray, domains: np.ndarray
) -> tuple[int, int]:
    """Returns how many domains agree with the others, and how many could be compared.

    The other domains give the mean target [N, K] in each bin of the values, less their own means.
    A domain agrees if its own targets lean the same way.
    """
    column = pd.Series(values)
    if is_category or column.nunique() <= _BINS:
        bins = column.where(column.isin(column.value_counts().index[:_MOST_CATEGORIES]))
    else:
        bins = np.ceil(_BINS * column.rank(pct=True))
    centred = pd.DataFrame(targets) - pd.DataFrame(targets).groupby(domains).transform("mean")
    cells = centred.groupby([domains, bins.fillna(-2).to_numpy()])
    sums, counts = cells.sum(), cells.size()
    elsewhere = counts.groupby(level=1).transform("sum") - counts
    expected = (sums.groupby(level=1).transform("sum") - sums).div(elsewhere.clip(lower=1), axis=0)
    lean = (expected * sums).sum(axis=1).groupby(level=0).sum()
    compared = (counts.groupby(level=0).sum() >= _LEAST_ROWS) & (lean.abs() > 1e-9)
    return int((lean[compared] > 0).sum()), int(compared.sum())
