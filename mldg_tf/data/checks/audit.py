"""What a data set holds, and what in it would corrupt a result."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mldg_tf import seeds
from mldg_tf.data import names
from mldg_tf.data.checks import duplicates
from mldg_tf.data.columns.categories import MOST_CATEGORIES
from mldg_tf.data.dataset import Dataset
from mldg_tf.errors import listing

_FEW_EXAMPLES = 50
_FEW_DOMAINS = 4
_SAMPLE = 5_000
_GIVES_AWAY = 0.97  # The share of the labels' variation that one feature may explain.


@dataclasses.dataclass(frozen=True)
class Audit:
    """Counts, with a row per domain and a column per class, and findings as sentences."""

    counts: pd.DataFrame
    findings: list[str]

    def as_dict(self) -> dict[str, Any]:
        return {"counts": self.counts.to_dict("index"), "findings": self.findings}


def audit(dataset: Dataset) -> Audit:
    """Looks a data set over. It reads every domain, and so it only reports."""
    kinds = np.full(len(dataset), "examples") if dataset.is_regression else dataset.labels
    counts = pd.DataFrame({"domain": dataset.domains, "class": kinds}).value_counts()
    counts = counts.unstack(fill_value=0).loc[list(dataset.rows), names.in_order(kinds)]
    findings = [
        *dataset.notes,
        *_sizes(counts),
        *_classes(counts),
        *_duplicates(dataset),
        *_look_alikes(dataset),
        *_shared_groups(dataset),
        *_features(dataset),
    ]
    return Audit(counts, findings)


def _sizes(counts: pd.DataFrame) -> Iterator[str]:
    if len(counts) < _FEW_DOMAINS:
        yield f"With only {len(counts)} domains, a held-out score says little about a new one."
    sizes = counts.sum(axis=1)
    if len(small := sizes[sizes < _FEW_EXAMPLES]):
        which = listing(f"{name} ({size})" for name, size in small.items())
        yield f"Scores are noisy on domains with under {_FEW_EXAMPLES} examples: {which}."


def _classes(counts: pd.DataFrame) -> Iterator[str]:
    present = counts > 0
    lonely = present.sum() == 1 if len(counts) > 1 else present.sum() < 0
    if lonely.any():
        which = listing(f"{name!r} in {present[name].idxmax()}" for name in counts.columns[lonely])
        yield (
            "Some classes occur in one domain only, and count as wrong when it is held out: "
            f"{which}."
        )
    gaps = [
        f"{name!r} from {listing(counts.index[~present[name]], 5)}"
        for name in counts.columns[~present.all() & ~lonely]
    ]
    if gaps:
        yield (
            f"Some classes are missing from some domains: {listing((f'[{g}]' for g in gaps), 10)}."
        )


def _duplicates(dataset: Dataset) -> Iterator[str]:
    rows = pd.DataFrame({"digest": dataset.digests, "domain": dataset.domains})
    common = duplicates.is_common(dataset, np.arange(len(dataset)))
    rows = rows[rows.duplicated("digest", keep=False) & ~common]
    if rows.empty:
        return
    if not duplicates.is_distinctive(dataset, np.arange(len(dataset))):
        yield (
            f"{len(rows):,} rows have equal inputs. The columns are coarse enough for that to be "
            "chance, so all are scored."
        )
        return
    across = rows.groupby("digest")["domain"].transform("nunique") > 1
    consequences = {
        "across domains. Copies of a source example leave the held-out score": rows[across],
        "within a domain. Copies of a training example leave the validation part": rows[~across],
    }
    for consequence, found in consequences.items():
        if len(found):
            pairs = _some_pairs(dataset, found, "digest", " = ")
            yield (
                f"{len(found):,} examples are exact duplicates {consequence}. For example: {pairs}."
            )


def _look_alikes(dataset: Dataset) -> Iterator[str]:
    if dataset.looks is None:
        return
    rows = pd.DataFrame({"look": dataset.looks, "domain": dataset.domains})
    rows = rows[~pd.Series(dataset.digests).duplicated()].drop_duplicates()
    found = rows[rows.duplicated("look", keep=False)]
    if len(found):
        pairs = _some_pairs(dataset, found, "look", " and ")
        yield (
            f"{len(found):,} images look like resized or recompressed copies across domains. "
            f"{_fate_of_repeats(dataset)} For example: {pairs}."
        )


def _fate_of_repeats(dataset: Dataset) -> str:
    if dataset.options.score_repeats:
        return "They are scored, as asked, so a held-out domain is not wholly new."
    return "They leave the held-out score, unless the data is read with score_repeats."


def _some_pairs(dataset: Dataset, found: pd.DataFrame, key: str, link: str) -> str:
    """Names two examples for each of the first few values of `key`."""
    first = found[found[key].isin(found[key].unique()[:5])].groupby(key)
    sets = [dataset.kind.places(rows.index[:2].to_numpy()) for _, rows in first]
    return listing(link.join(pair) for pair in sets)


def _shared_groups(dataset: Dataset) -> Iterator[str]:
    if dataset.groups is not None:
        given = dataset.group_codes >= 0
        spread = pd.Series(dataset.domains[given]).groupby(dataset.groups[given]).nunique()
        if len(shared := spread.index[spread > 1]):
            yield f"Some groups span domains: {listing(shared, 10)}. {_fate_of_repeats(dataset)}"


def _features(dataset: Dataset) -> Iterator[str]:
    if len(dataset.kind.shape(None)) > 1:
        return
    rows = seeds.generator("audit").permutation(len(dataset))[:_SAMPLE]
    table, labels = pd.DataFrame(dataset.kind.flat(rows)), dataset.labels[rows]
    if telling := [n for n, column in table.items() if _explained(column, labels) > _GIVES_AWAY]:
        yield (
            f"Each of these features gives the label away: {listing(map(repr, telling))}. If it "
            "is not known at prediction time, put it in drop_columns."
        )
    texts = table.select_dtypes(exclude="number")
    if wide := [name for name, column in texts.items() if column.nunique() > MOST_CATEGORIES]:
        yield (
            f"Only the {MOST_CATEGORIES} commonest values are used of: {listing(map(repr, wide))}. "
            "An identifier, a date or free text belongs in drop_columns."
        )


def _explained(column: pd.Series, labels: np.ndarray) -> float:
    """Compares labels that are neighbours in the column's order with labels in random order."""
    codes = pd.factorize(column, sort=True)[0]
    if not pd.api.types.is_numeric_dtype(column):  # Categories have no order to learn from.
        codes = pd.factorize(column)[0]
    ordered = labels[np.argsort(codes, kind="stable")]
    if labels.dtype == object:
        near, far = ((a[1:] != a[:-1]).sum() for a in (ordered, labels))
        near = near - (len(set(labels)) - 1)  # The changes that any order must have.
    else:
        near, far = (np.square(np.diff(a)).sum() for a in (ordered, labels))
    return 1 - near / far if far else 0.0
