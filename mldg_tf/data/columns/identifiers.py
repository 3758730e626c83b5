"""Row numbers, keys and names, which say nothing about a new site. No label is read."""

import re

import numpy as np
import pandas as pd

_LEAST_VALUES = 20
_SAMPLE = 2_000
_NAMED_AS_KEY = re.compile(
    r"[a-z]I[dD]$|(?i:(^|[\W_])(id|idx|uuid|key|mrn)$"
    r"|^(unnamed: \d+|level_0|index|row.?(no|num\w*|index)?|n[or]\.?|#)$)"
)
_NAMED_AS_MEASURE = re.compile(r"(?i)time|date|day|week|month|year|hour|(^|_)age|step|cycle|dose")
_CHANCE_REPEATS = 10  # How many times fewer repeats than by chance mark a row number.


def is_identifier(values: pd.Series, domains: np.ndarray) -> bool:
    """`domains` numbers each row's domain. Most domains must agree, so that no one decides."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        known = (values != "").to_numpy()
        return _is_never_shared(values.cat.codes.to_numpy()[known], domains[known], unique_too=True)
    if values.dtype.kind != "f":
        return False
    x = values.to_numpy()
    if np.mean(x[:: -(-len(x) // _SAMPLE)] % 1 == 0) <= 0.5:
        return False
    whole, named = x % 1 == 0, bool(_NAMED_AS_KEY.search(str(values.name)))
    if named and _is_never_shared(x[whole], domains[whole], unique_too=False):
        return True
    head = pd.DataFrame({"x": x[:_SAMPLE], "domain": domains[:_SAMPLE]})
    if head.duplicated().mean() > 0.5 or (not named and _NAMED_AS_MEASURE.search(str(values.name))):
        return False
    own = (
        pd.Series(np.where(whole, x, np.nan))
        .groupby(domains)
        .agg(["size", "nunique", "min", "max"])
    )
    distinct = own[own["nunique"] >= 0.98 * own["size"]]
    if 2 * len(distinct) <= len(own) or distinct["size"].max() < 5 or len(x) < _LEAST_VALUES:
        return False
    pairs = distinct["size"] * (distinct["size"] - 1) / 2
    by_chance = (pairs / (distinct["max"] - distinct["min"] + 1)).sum()
    # The same numbers in every domain are a design, such as wavelengths, unless they count rows.
    counts_rows = distinct["min"].median() <= 1 or values.nunique() > 0.5 * len(x)
    repeats = (distinct["size"] - distinct["nunique"]).sum()
    return named or (by_chance >= _CHANCE_REPEATS * (1 + repeats) and counts_rows)


def _is_never_shared(codes: np.ndarray, domains: np.ndarray, unique_too: bool) -> bool:
    """Whether there are many values, each of one domain or, if `unique_too`, of one row."""
    pairs = pd.DataFrame({"code": codes, "domain": domains})
    if (count := pairs["code"].nunique()) < _LEAST_VALUES:
        return False
    if (
        unique_too
        and count > 0.5 * len(pairs)
        and pairs["code"].value_counts().max() < 0.05 * len(pairs) + 5
    ):
        return True
    shared = pairs.groupby("code")["domain"].transform("nunique") > 1
    by_domain = shared.groupby(pairs["domain"]).mean()
    return len(by_domain) > 1 and count > 2 * len(by_domain) and bool(by_domain.median() < 0.05)
