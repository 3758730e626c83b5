"""The rows of a new site that adapting uses."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from mldg_tf import seeds
from mldg_tf.data.kinds.base import Request
from mldg_tf.errors import UserError, listing

MOST_ROWS = 2_000  # With labels, and again without. More are sampled.


def check_one_site(domains: Iterable[str]) -> None:
    named = {name.casefold(): name for name in domains if name}
    if len(named) > 1:
        raise UserError(
            f"Adapt to one site at a time. The input has: {listing(sorted(named.values()))}"
        )


class Sample:
    """Keeps a bounded, seeded sample of a site's encoded rows, in their order.

    `truth` has each row's class index or value, or NaN. `names` says where a user finds a kept row.
    """

    def __init__(self, truth: np.ndarray | None):
        self._truth, self._seen, self._domains = truth, 0, set[str]()
        self._x: np.ndarray | None = None
        self._places, self.rows = np.zeros(0, int), 0
        self._errors: list[str] = []
        self.names = pd.DataFrame()

    def add(self, x: np.ndarray, request: Request) -> None:
        self._domains |= {*(() if request.domains is None else pd.unique(request.domains))}
        check_one_site(self._domains)
        readable = np.array([not error for error in request.errors or [""] * len(x)], bool)
        self._errors += filter(None, request.errors)
        places = np.r_[self._places, self._seen + np.flatnonzero(readable)]
        names = pd.DataFrame(request.names or {"index": self._seen + np.arange(len(x))})[readable]
        self._seen, self.rows = self._seen + len(x), self.rows + int(readable.sum())
        x = x[readable] if self._x is None else np.concatenate([self._x, x[readable]])
        turns = pd.Series(seeds.mix("sample", places)).groupby(np.isnan(self._truth_at(places)))
        kept = turns.rank().to_numpy() <= MOST_ROWS
        self._x, self._places = x[kept], places[kept]
        self.names = pd.concat([self.names, names], ignore_index=True)[kept]

    def _truth_at(self, places: np.ndarray) -> np.ndarray:
        if self._truth is None:
            return np.full(len(places), np.nan)
        if self._seen > len(self._truth):
            raise self._mismatch("more")
        return self._truth[places]

    def _mismatch(self, more: str) -> UserError:
        count = 0 if self._truth is None else len(self._truth)
        return UserError(
            f"The input has {more} rows than the {count:,} labels. Give one for each row, "
            "with None where it is unknown."
        )

    def whole(self) -> tuple[np.ndarray, np.ndarray]:
        if self._x is None or not self.rows:
            raise UserError(
                f"The input has no rows that the model can read. {''.join(self._errors[:1])}"
            )
        if self._truth is not None and self._seen < len(self._truth):
            raise self._mismatch("fewer")
        return self._x, self._truth_at(self._places)

    @property
    def notes(self) -> list[str]:
        sampled = [f"A sample of {len(self._places):,} rows was used."]
        return self._errors[:10] + sampled * (len(self._places) < self.rows)
