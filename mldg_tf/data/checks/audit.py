"""What a data set holds, and what in it would corrupt a result."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression

from mldg_tf import seeds
from mldg_tf.data import gaps, names
from mldg_tf.data.checks import duplicates
from mldg_tf.data.columns.categories import MOST_CATEGORIES
from mldg_tf.data.dataset import Dataset
from mldg_tf.data.scaling import Scale
from mldg_tf.errors import listing

_FEW_EXAMPLES = 50
_FEW_DOMAINS = 4
_FEW_VALUES = 10
_MOST_TERMS = 500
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
    rows = pd.DataFrame({"digest": dataset.copy_keys, "domain": dataset.domains})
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
        "across domains. A held-out copy of a source's example is not scored": rows[across],
        "within a domain. A copy of a training example is not used for validation": rows[~across],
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
    return "They are left out of held-out scores. To score them, pass score_repeats."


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
    numbers = table.select_dtypes("number")
    if dataset.is_regression and not telling and (parts := _terms_of(labels, numbers)):
        yield (
            f"The label is a weighted sum of these features: {listing(map(repr, parts))}. If they "
            "are not known at prediction time, put them in drop_columns."
        )
    named = [n for n, c in getattr(dataset.kind, "types", {}).items() if c.trait == "category"]
    if wide := [name for name in named if len(table[name].cat.categories) > MOST_CATEGORIES]:
        yield f"Only the {MOST_CATEGORIES:,} commonest values are used of: {listing(wide)}."
    yield from _by_site(table, dataset.domains[rows])


def _terms_of(labels: np.ndarray, numbers: pd.DataFrame) -> list[str]:
    """Returns the few columns that a linear fit needs, if it is exact."""
    if not 1 < numbers.shape[1] < min(len(numbers) / 5, _MOST_TERMS):
        return []
    x = ((numbers - numbers.mean()) / numbers.std()).fillna(0).to_numpy()
    fit = LinearRegression().fit(x, labels)
    return (
        list(numbers.columns[np.abs(fit.coef_) > 0.01 * labels.std()])
        if fit.score(x, labels) > 0.9995
        else []
    )


def _by_site(table: pd.DataFrame, domains: np.ndarray) -> Iterator[str]:
    """Names columns that a whole domain leaves empty or at 0, and sentinels."""
    numbers, sizes = table.select_dtypes("number"), pd.Series(domains).value_counts()
    varied = numbers.loc[:, numbers.nunique() > _FEW_VALUES]
    blank = {
        "empty": table.isna()
        | (table.select_dtypes("category") == "").reindex(columns=table.columns, fill_value=False),
        "0": varied == 0,
    }
    for word, found in blank.items():
        whole = found.groupby(domains).all().loc[sizes.index[sizes >= _FEW_VALUES]]
        rare = found.groupby(domains).mean().median() < 0.5
        if named := [
            f"[{n!r} in {listing(whole.index[whole[n]], 5)}]"
            for n in whole.columns[whole.any() & rare]
        ]:
            advice = " If 0 means not measured there, empty those cells." * (word == "0")
            which = listing(named, 10)
            yield f"Some features are {word} in the whole of a domain: {which}.{advice}"
    marked = []
    for name in numbers.columns[numbers.isin(gaps.SENTINELS).any()]:
        values = numbers[name].to_numpy(np.float64)
        if (found := Scale.fitted(values).is_sentinel(values)).any():
            sites = listing(names.in_order(domains[found]), 5)
            marked.append(f"[{names.as_text(values[found][0])} in {name!r}, at {sites}]")
    if marked:
        yield f"Some numbers seem to mark gaps, and are read as gaps: {listing(marked, 10)}."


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
