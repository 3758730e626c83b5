"""Names of classes, domains and categories, as people type them."""

import collections
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from mldg_tf.data import gaps
from mldg_tf.errors import UserError

WHOLE = r"^(-?\d+)[.,](?:00?|0{4,})$"  # Three zeros may be thousands.
SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "crossval", "full"}
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\ufeff"))


def as_text(value: Any) -> str:
    """Spells a cell one way: trimmed, with composed accents, and 3.0 as 3. Missing is ""."""
    if isinstance(value, bytes):
        value = value.decode()
    if pd.isna(value):
        return ""
    text = " ".join(unicodedata.normalize("NFC", str(value)).translate(_INVISIBLE).split())
    return re.sub(WHOLE, r"\1", text)


def texts(values: Any) -> np.ndarray:
    """Applies `as_text` to a column, once for each distinct value."""
    codes, distinct = pd.factorize(pd.Series(values), use_na_sentinel=False)
    return np.array([as_text(value) for value in distinct], object)[codes]


def without_gaps(values: Any, keep: Iterable[str] = ()) -> np.ndarray:
    """Like `texts`, with "" for markers such as "nan" and "?", other than those to `keep`."""
    codes, distinct = pd.factorize(texts(values))
    markers = {*gaps.ALWAYS} - {*keep}
    return np.array(["" if name.lower() in markers else name for name in distinct], object)[codes]


def are_splits(names: Iterable[str]) -> bool:
    return {name.lower() for name in names} <= SPLITS


def without_splits(name: str, others: Iterable[str] = ()) -> str:
    """Takes words such as "train", and the `others`, out of a file's name.

    >>> without_splits("north-east_Train")
    'north-east'
    """
    word = "|".join([*SPLITS, *others])
    return re.sub(rf"(?i)(^|[_. -]+)({word})(?=$|[_. -])", "", name).strip("_. -")


def key(name: Any) -> str:
    """Returns what is left of a name when case, spacing and a number's zeros are ignored."""
    return re.sub(r"^0+(\d+)$", r"\1", as_text(name).casefold())


class Index:
    """Finds the name that a user means, whatever its letter case and spacing.

    >>> Index(["Age", "AA", "Aa"]).find(" age"), Index(["AA", "Aa"]).find("aa")
    ('Age', None)
    """

    def __init__(self, names: Iterable[str]):
        self._exact, self._by_key = set(names), collections.defaultdict(list)
        for name in self._exact:
            self._by_key[key(name)].append(name)

    def find(self, name: Any) -> str | None:
        """Returns None if there is no such name, or several."""
        matches = [name] if name in self._exact else self._by_key.get(key(name), [])
        return matches[0] if len(matches) == 1 else None


def in_order(names: Any) -> list[str]:
    """Returns the distinct names as a person sorts them.

    >>> in_order(["10", "b", "9", "A", "9"])
    ['9', '10', 'A', 'b']
    """

    def natural(name: str) -> tuple[list[Any], str]:
        parts = re.split(r"([0-9]+)", name.casefold())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)], name

    distinct = list(map(str, pd.unique(np.asarray(names, object))))
    return sorted(
        distinct, key=(lambda name: (float(name), name)) if are_numbers(distinct) else natural
    )


def are_numbers(names: list[str]) -> bool:
    return all(re.fullmatch(r"[-+]?[0-9]+(\.[0-9]+)?", name) for name in names)


def unify_case(
    names: np.ndarray, domains: np.ndarray | None, what: str, letter_case: str | None
) -> tuple[np.ndarray, list[str]]:
    """Merges names that differ only in letter case, and says which.

    Two spellings in different domains are one name. Within one domain they may be two (the
    genotypes AA and Aa), so that needs `letter_case`: "ignore" or "keep".
    """
    counts = pd.Series(names).value_counts(sort=False).sort_values(ascending=False, kind="stable")
    spellings: dict[str, list[str]] = {}
    for name in counts.index:
        spellings.setdefault(name.casefold(), []).append(name)
    clashes = [group for group in spellings.values() if len(group) > 1]
    if not clashes or letter_case == "keep":
        return names, []
    usual = {name: group[0] for group in spellings.values() for name in group}
    merged = pd.Series(names).map(usual).to_numpy(object)
    if letter_case is None:
        cells = pd.DataFrame({"domain": 0 if domains is None else domains, "merged": merged})
        distinct = cells.assign(name=names).drop_duplicates()
        if (both := distinct.duplicated(["domain", "merged"])).any():
            group = spellings[distinct["merged"][both].iloc[0].casefold()]
            raise UserError(
                f"In {what}, {group[0]!r} and {group[1]!r} differ only in letter case. Pass "
                "letter_case=ignore if they mean the same, or letter_case=keep if not."
            )
    return merged, [f"In {what}, {' and '.join(map(repr, g))} count as one." for g in clashes[:20]]
