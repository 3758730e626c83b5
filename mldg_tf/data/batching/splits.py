"""Seeded training and validation parts, taken within each domain."""

import numpy as np
import pandas as pd

from mldg_tf import seeds
from mldg_tf.data.batching.examples import rows_by_name
from mldg_tf.errors import UserError


def validation_mask(
    domains: np.ndarray,
    fraction: float,
    seed: int,
    strata: np.ndarray | None = None,
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """Marks a fraction of each domain for validation.

    Without groups, a domain's part depends only on its own name and rows, and on the seed.

    Args:
        domains: One name per example.
        fraction: The share of each domain to mark.
        seed: Picks the split.
        strata: Classes or target values, which both parts then cover in proportion.
        groups: Rows of one group stay on one side, across domains too. Overrides `strata`.
    """
    if not 0 < fraction < 1:
        raise UserError(f"The validation fraction must lie between 0 and 1. Received: {fraction}")
    mask = np.zeros(len(domains), bool)
    by_domain = rows_by_name(domains)
    for name, rows in by_domain.items():
        count = int(len(rows) * fraction + 0.5)
        if not 0 < count < len(rows):
            raise UserError(
                f"Domain {name!r} has {len(rows)} examples, too few to split at a validation "
                f"fraction of {fraction}. Add examples, or merge it with another domain."
            )
        if groups is None:
            own_strata = None if strata is None else strata[rows]
            chosen = _spread(len(rows), count, own_strata, seeds.generator(seed, "split", name))
        else:
            chosen = _whole_groups(groups[rows], count, seed)
        mask[rows[chosen]] = True
    if groups is not None:
        mask = pd.Series(groups).isin(groups[mask]).to_numpy(copy=True)
        for name, rows in by_domain.items():
            if mask[rows].all():
                raise UserError(
                    f"Domain {name!r} has too few groups ({len(set(groups[rows]))}) to keep some "
                    "for training and others for validation."
                )
    return mask


def evenly(domains: np.ndarray, most: int | None, seed: int) -> np.ndarray:
    """Returns the positions of up to `most` examples, leaving out those of the largest domains."""
    if most is None or len(domains) <= most:
        return np.arange(len(domains))
    order = seeds.generator(seed, "sample").permutation(len(domains))
    turn = pd.Series(order).groupby(domains[order]).cumcount().to_numpy()
    return np.sort(order[np.argsort(turn, kind="stable")[:most]])


def _spread(
    size: int, count: int, strata: np.ndarray | None, random: np.random.Generator
) -> np.ndarray:
    """Takes evenly spaced entries of a shuffled order sorted by stratum.

    scikit-learn's stratified splitters refuse a class with one example, and continuous targets.
    """
    order = random.permutation(size)
    if strata is not None:
        # Names are ranked by first appearance: how they are spelled can depend on other domains.
        ranks = pd.factorize(strata, sort=strata.dtype != object)[0]
        order = order[np.argsort(ranks[order], kind="stable")]
    return order[((np.arange(count) + random.random()) * size / count).astype(int)]


def _whole_groups(groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Takes groups until there are `count` rows, in an order that all domains share."""
    rows = rows_by_name(groups)
    shuffled = [rows[name] for name in sorted(rows, key=lambda g: seeds.derive(seed, "group", g))]
    needed = np.searchsorted(np.cumsum([len(r) for r in shuffled]), count) + 1
    return np.concatenate(shuffled[: max(1, min(int(needed), len(shuffled) - 1))])
