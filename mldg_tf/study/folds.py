"""Which domains each fold holds out."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mldg_tf import seeds
from mldg_tf.data import names
from mldg_tf.data.columns import Date
from mldg_tf.data.options import ReadOptions
from mldg_tf.errors import UserError, listing

_MOST_FOLDS = 12
_REHEARSED_FOLDS = 5  # Choosing within each of k folds takes k (k + 1) / 2 fits.


def make_folds(domains: Sequence[str], folds: int | None) -> list[tuple[str, ...]]:
    """Holds out each domain in turn or, with more domains than folds, fixed groups of them."""
    if folds == 0:
        return []
    if len(domains) < 2:
        raise UserError(f"The only domain, {domains[0]!r}, cannot be held out. Pass folds=0.")
    count = min(len(domains), _MOST_FOLDS) if folds is None else folds
    if not 2 <= count <= len(domains):
        raise UserError(
            f"`folds` must be 0, or from 2 to the {len(domains)} domains. Received: {folds}"
        )
    # Neighbouring names are often alike, so groups are dealt in a shuffled order.
    order = seeds.generator("folds").permutation(len(domains))
    groups = sorted(sorted(order[start::count]) for start in range(count))
    return [tuple(domains[index] for index in group) for group in groups]


def in_time(domains: Sequence[str], options: ReadOptions) -> list[str]:
    """Puts the names of periods in order, or refuses names that leave it open.

    >>> in_time(["Q1 2024", "Q4 2023"], ReadOptions())
    ['Q4 2023', 'Q1 2024']
    """
    cells, numbers = pd.Series(domains, name="domain"), [re.findall(r"\d+", n) for n in domains]
    if (
        names.are_numbers(list(domains))
        and not cells.str.fullmatch(r"\d{4}\.\d\d?|\d\d?\.\d{4}").any()
    ):
        return names.in_order(domains)
    if date := Date.recognised(cells, options):
        return list(cells[np.argsort(date.parse(cells, options))])
    if cells.str.replace(r"\d+", "0", regex=True).str.casefold().nunique() == 1 and all(numbers):
        years = [i for i in range(len(numbers[0])) if all(len(own[i]) == 4 for own in numbers)]
        if len(numbers[0]) == 1 or years[:1] == [0] or (len(numbers[0]) == 2 and years):
            keys = {
                n: [*(own[i] for i in years[:1]), *own]
                for n, own in zip(domains, numbers, strict=True)
            }
            return sorted(domains, key=lambda name: list(map(int, keys[name])))
    raise UserError(
        "With folds=forward, the domains' names must give their order, as 2023, 2024-03, Q1 2024 "
        f"or batch7 do. Received: {listing(domains)}"
    )


def forward_folds(domains: Sequence[str], options: ReadOptions, few: bool) -> list[tuple[str, ...]]:
    """Holds out each of the latest periods that have two before them."""
    if len(domains) < 3:
        raise UserError(f"folds=forward needs three periods. Received: {listing(domains)}")
    return [
        (name,)
        for name in in_time(domains, options)[2:][-(_REHEARSED_FOLDS if few else _MOST_FOLDS) :]
    ]


def count_of(folds: int | str | None) -> int | None:
    """Reads the flag, which is a number or "forward"."""
    if not isinstance(folds, str) or is_forward(folds):
        return None if isinstance(folds, str) else folds
    if not folds.strip().isdecimal():
        raise UserError(f"`folds` is a number, or forward. Received: {folds!r}")
    return int(folds)


def is_forward(folds: int | str | None) -> bool:
    return str(folds).strip().lower() == "forward"


def few_folds(domains: Sequence[str]) -> list[tuple[str, ...]]:
    return make_folds(domains, min(len(domains), _REHEARSED_FOLDS)) if len(domains) > 1 else []


def search_groups(sources: Sequence[str]) -> list[tuple[str, ...]]:
    """Holds out each of a few sources, or else a third of them at a time."""
    return make_folds(sources, len(sources) if len(sources) <= _REHEARSED_FOLDS else 3)


def rehearsal_folds(domains: Sequence[str], sources: Sequence[str]) -> list[tuple[str, ...]]:
    """Groups the sources as all domains are grouped, unless that leaves too few groups."""
    kept = set(sources)
    folds = [own for fold in few_folds(domains) if (own := tuple(n for n in fold if n in kept))]
    return (
        folds if len(folds) >= min(len(sources), _REHEARSED_FOLDS - 1) > 1 else few_folds(sources)
    )
