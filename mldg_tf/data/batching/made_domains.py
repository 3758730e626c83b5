"""Domains for data that has one source, or no domain labels: by clustering or augmenting."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from mldg_tf import seeds
from mldg_tf.data.batching.examples import Examples, Rows, chunk_size, chunked, strata_of
from mldg_tf.errors import UserError, check_choice

_HALVINGS = 2
_BINS = 5
_LEAST_EACH = 10  # With fewer examples for each value, a target is a quantity.
_SHIFTS = np.array(["unchanged", "gain", "offset", "noise"], object)
_STRENGTH = 0.3  # The deviation of a shift, in deviations of its channel.
_LEAST_COPIES = 5_000  # In each augmented domain. A small data set is copied several times.


def make_domains(x: Any, y: Any, how: str, seed: int = 0) -> tuple[Any, Any, np.ndarray]:
    """Returns `x`, `y` and `domains` for `fit`, with four domains made from one array of inputs.

    "cluster" splits the examples into equal groups. "augment" copies them: unchanged, with a
    random gain or offset in each channel, and with noise. Take your validation data out first.
    """
    examples = made(Examples.of(x, y, None, None), how, seed)
    return *examples.arrays()[:2], examples.domains


def made(examples: Examples, how: str, seed: int) -> Examples:
    """Returns the examples in made domains, whatever domains they had."""
    check_choice("`make_domains`", how, _MAKERS)
    if not isinstance(examples.x, np.ndarray | Rows) or examples.x[:1].ndim < 2:
        raise UserError("Domains are made from one array of inputs, with at least two axes.")
    if len(examples) < 2 ** (_HALVINGS + 1):
        raise UserError(f"{len(examples)} training examples are too few to make domains from.")
    return _MAKERS[how](examples, seed)


def _clustered(examples: Examples, seed: int) -> Examples:
    """Halves the examples along their main direction of variation, and then each half again.

    Unlike k-means, this cannot make a domain of a few outliers, which would weigh as much as any.
    """
    parts = chunked(np.arange(len(examples)), examples.x[:1].shape)
    looks = pd.DataFrame(np.concatenate([_look(examples.x[rows]) for rows in parts]))
    # What the label explains is taken out, or the domains would be classes.
    by_class = looks.groupby(_classes(examples))
    varies = (by_class.max() > by_class.min()).any()  # Or only rounding is left, to be magnified.
    looks = StandardScaler().fit_transform((looks - by_class.transform("mean")) * varies)
    groups = [np.arange(len(examples))]
    for _ in range(_HALVINGS):
        along = (PCA(1, random_state=seed).fit_transform(looks[rows])[:, 0] for rows in groups)
        ordered = [
            rows[np.argsort(a, kind="stable")] for rows, a in zip(groups, along, strict=True)
        ]
        groups = [half for rows in ordered for half in np.array_split(rows, 2)]
    domains = np.empty(len(examples), object)
    for number, rows in enumerate(groups, start=1):
        domains[rows] = f"cluster{number}"
    return Examples(examples.x, examples.y, examples.sample_weight, domains)


def _look(x: np.ndarray) -> np.ndarray:
    """A vector is its own description. A series or image has each channel's mean and spread."""
    if x.ndim == 2:
        return x
    values = x.reshape(len(x), -1, x.shape[-1])
    return np.concatenate([values.mean(axis=1), values.std(axis=1)], axis=1)


def _classes(examples: Examples) -> np.ndarray:
    """Returns each example's class, or the bin of its target if that is a quantity."""
    strata = strata_of(examples.y)
    if strata is None:
        return np.zeros(len(examples))
    most_classes = max(_BINS, len(strata) / _LEAST_EACH)
    if strata.dtype.kind in "fiu" and len(pd.unique(strata)) > most_classes:
        return pd.qcut(strata, _BINS, labels=False, duplicates="drop")
    return strata


def _augmented(examples: Examples, seed: int) -> Examples:
    count = len(examples)
    each = count * max(1, _LEAST_COPIES // count)
    most = 8 * chunk_size(examples.x[:1].shape)
    sample = examples.x[np.sort(seeds.generator(seed, "channels").permutation(count)[:most])]
    channels = sample.reshape(-1, sample.shape[-1]).astype(np.float64)
    mean, deviation = channels.mean(axis=0), channels.std(axis=0)

    def fetch(copies: np.ndarray) -> np.ndarray:
        x, kinds = examples.x[copies % count].astype(np.float32), _SHIFTS[copies // each]
        per_channel = (*[1] * (x.ndim - 2), x.shape[-1])
        gain, offset, noise = (kinds == kind for kind in _SHIFTS[1:])
        x[gain] = mean + (x[gain] - mean) * np.exp(_draws(seed, copies[gain], per_channel))
        x[offset] += deviation * _draws(seed, copies[offset], per_channel)
        x[noise] += deviation * _draws(seed, copies[noise], x.shape[1:])
        return x

    copies = np.arange(len(_SHIFTS) * each)
    rest = Examples(None, examples.y, examples.sample_weight, examples.domains).take(copies % count)
    return Examples(Rows(fetch, copies), rest.y, rest.sample_weight, _SHIFTS[copies // each])


def _draws(seed: int, copies: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Returns uniform noise [copies, *shape] that each copy's number fixes."""
    bits = seeds.mix(seed, "shift", copies[:, None], np.arange(np.prod(shape)))
    return (_STRENGTH * np.sqrt(3) * (bits / 2.0**63 - 1)).reshape(len(copies), *shape)


_MAKERS: dict[str, Callable[[Examples, int], Examples]] = {
    "cluster": _clustered,
    "augment": _augmented,
}
