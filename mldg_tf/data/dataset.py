"""A labelled data set with domains, whatever it was read from."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mldg_tf import files
from mldg_tf.data import gaps, names
from mldg_tf.data.batching.examples import rows_by_name
from mldg_tf.data.kinds import Kind
from mldg_tf.data.labels import typed
from mldg_tf.data.options import ReadOptions
from mldg_tf.errors import UserError, check_choice, listing

MOST_DOMAINS = 10_000
_MAY_BE_A_SITE = ("na", "nat")  # Such as North America.
_NO_GROUP = "\0"  # Starts the name of the group of a row that was given none.


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Made by `mldg_tf.data.load` or `mldg_tf.data.from_arrays`.

    Attributes:
        name: The name or path that it was loaded by.
        kind: The inputs: image files, a table or one array.
        labels: Class names, or floats for regression.
        domains: The name of each example's domain.
        digests: A hash of each example's inputs.
        groups: No group is both trained on and validated or scored.
        validation: A validation split that comes with the data.
        notes: What the reader left out or changed.
        suggested: Settings of `Recipe` that suit this data.
        options: How it was read.
        looks: For images, a number that resized or recompressed copies usually share.
        weights: How much each example counts within its domain.
    """

    name: str
    kind: Kind
    labels: np.ndarray
    domains: np.ndarray
    digests: np.ndarray
    groups: np.ndarray | None = None
    validation: np.ndarray | None = None
    notes: Sequence[str] = ()
    suggested: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    options: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    looks: np.ndarray | None = None
    weights: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def inputs(self) -> Any:
        """The image files, the pandas frame or the NumPy array."""
        return self.kind.values

    @property
    def is_regression(self) -> bool:
        return self.labels.dtype.kind == "f"

    @functools.cached_property
    def rows(self) -> dict[str, np.ndarray]:
        """Each domain's rows, with the domains in natural order."""
        rows = rows_by_name(self.domains)
        return {name: rows[name] for name in names.in_order(list(rows))}

    @functools.cached_property
    def group_codes(self) -> np.ndarray:
        """A number for each example's group, or -1 if it was given none."""
        if self.groups is None:
            return np.full(len(self), -1)
        codes, distinct = pd.factorize(self.groups)
        return np.where(pd.Series(distinct).str.startswith(_NO_GROUP).to_numpy()[codes], -1, codes)

    @functools.cached_property
    def copy_keys(self) -> np.ndarray:
        """Equal for copies: the same image, or the same inputs with the same label."""
        if self.kind.has_pixels:
            return self.digests
        return self.digests ^ pd.util.hash_array(self.labels)

    def weights_of(self, rows: np.ndarray) -> np.ndarray | None:
        """Returns these rows' weights, with a mean of 1 in each domain."""
        if self.weights is None:
            return None
        own = pd.Series(self.weights[rows])
        return (own / own.groupby(self.domains[rows]).transform("mean")).to_numpy(np.float32)

    def rows_of(self, domains: Sequence[str]) -> np.ndarray:
        return np.sort(np.concatenate([self.rows[name] for name in domains]))

    def find_domain(self, name: object) -> str:
        """Returns the domain that a user means, whatever its letter case."""
        found = names.Index(self.rows).find(name) or str(name)
        check_choice("The target", found, self.rows)
        return found

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes if anything that training or scoring reads changes."""
        columns = [self.labels, self.domains, self.groups, self.validation, self.weights]
        hashes = [b"" if c is None else pd.util.hash_array(c).tobytes() for c in columns]
        options = (self.options.make_domains, self.options.score_repeats)
        return files.fingerprint(self.digests.tobytes(), *hashes, *options)


def assemble(
    name: str,
    inputs: Kind,
    labels: Any,
    domains: Any,
    options: ReadOptions,
    groups: Any = None,
    notes: Sequence[str] = (),
    weights: Any = None,
) -> Dataset:
    """Cleans what a reader found, checks the limits, and notes every example that it leaves out."""
    notes = list(notes)
    domains = names.without_gaps(domains, keep=_MAY_BE_A_SITE)
    domains, merged = names.unify_case(domains, None, "the domains", options.letter_case)
    notes += merged
    notes += [
        f"{name} counts as a domain. If it means unknown, clear those cells."
        for name in pd.unique(domains)
        if name.lower() in _MAY_BE_A_SITE
    ]
    labels, merged = typed(labels, domains, options)
    notes += merged
    if (count := len(pd.unique(domains))) > MOST_DOMAINS:
        raise UserError(f"The data has {count:,} domains, over the limit of {MOST_DOMAINS:,}.")
    if not len(labels):
        raise UserError(f"{name} holds no examples.")
    digests, looks = inputs.hashes()
    faults = {
        "have no label": labels == "" if labels.dtype == object else ~np.isfinite(labels),
        "have no domain": domains == "",
        "cannot be read as images": digests == 0,
    }
    if weights is not None:
        weights = np.asarray(weights, np.float64)
        if (wrong := np.flatnonzero(~(weights >= 0) | np.isinf(weights))).size:
            raise UserError(
                f"A weight must be a number, 0 or more. Received: {weights[wrong[0]]} at "
                f"{inputs.places(wrong[:1])[0]}"
            )
        faults["have a weight of zero"] = weights == 0
    for fault, found in faults.items():
        if found.any():
            which = listing(inputs.places(np.flatnonzero(found)))
            notes.append(f"Left out {found.sum():,} of the examples, which {fault}: {which}.")
    kept = np.flatnonzero(~np.any(list(faults.values()), axis=0))
    if not len(kept):
        raise UserError(f"{name} holds no usable examples. {' '.join(notes)}")
    if groups is not None:
        groups = _named_groups(groups, digests, options)[kept]
    if len(kept) < len(labels):
        inputs = inputs.take(kept)
    return Dataset(
        name,
        inputs,
        labels[kept],
        domains[kept],
        digests[kept],
        groups,
        notes=notes,
        options=options,
        looks=None if looks is None else looks[kept],
        weights=None if weights is None else weights[kept],
    )


def _named_groups(values: Any, digests: np.ndarray, options: ReadOptions) -> np.ndarray:
    groups = pd.Series(names.texts(values), dtype=object)
    if options.letter_case != "keep":
        groups = groups.str.casefold()
    alone = groups.str.casefold().isin(gaps.ALWAYS + gaps.OFTEN)
    groups[alone] = [f"{_NO_GROUP}{digest}" for digest in digests[alone]]
    return groups.to_numpy(object)
