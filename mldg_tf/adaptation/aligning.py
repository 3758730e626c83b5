"""Moving each site's inputs to where those of an average source lie."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import keras
import numpy as np
import pandas as pd

from mldg_tf.data.batching.examples import Rows, chunked, rows_by_name
from mldg_tf.learners.base import Context, Settings, Wrapping
from mldg_tf.networks.adapting import moved
from mldg_tf.pipeline.sources import Sources
from mldg_tf.pipeline.trained import Fitted

STANDARDISED, ALIGNED = "standardised", "aligned"
_PRIOR_ROWS = 5  # A site's statistics are shrunk as if it had these too, from an average source.
_MOST_VALUES = 2**21  # Of one site, for its statistics.
_MOST_VALUES_IN_MEMORY = 2**26


@dataclasses.dataclass(frozen=True)
class Reference:
    """The mean over sources of each channel's mean, and of their variances or covariance."""

    mean: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, sites: Sequence[np.ndarray], view: str) -> Self:
        means, spreads = zip(*(_moments(x, view == ALIGNED) for x in sites), strict=True)
        return cls(np.mean(means, axis=0), np.mean(spreads, axis=0))

    def move(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the scale or matrix, and the offset, that give a site these statistics.

        With a covariance this is CORAL (Sun et al., arXiv 1511.05547).
        """
        mean, spread = _moments(x, full := self.spread.ndim == 2)
        trust = len(x) / (len(x) + _PRIOR_ROWS)
        mean = self.mean + trust * (mean - self.mean)
        if full:
            trust = len(x) / (len(x) + len(mean))
        spread = self.spread + trust * (spread - self.spread)
        if full:  # The ridge keeps directions without variance from being stretched.
            ridge = np.diag(0.05 * np.diag(self.spread) + 1e-6)
            scale = _power(spread + ridge, -0.5) @ _power(self.spread + ridge, 0.5)
        else:
            scale = np.sqrt((1.02 * self.spread + 1e-6) / (spread + 0.02 * self.spread + 1e-6))
        offset = self.mean - moved(mean, scale, 0)
        return scale.astype(np.float32), offset.astype(np.float32)


def _moments(x: np.ndarray, full: bool) -> tuple[np.ndarray, np.ndarray]:
    channels = x.reshape(-1, x.shape[-1]).astype(np.float64)
    centred = channels - (mean := channels.mean(axis=0))
    return mean, centred.T @ centred / len(centred) if full else np.mean(centred**2, axis=0)


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-9) ** exponent) @ vectors.T


def _samples(x: Any, domains: np.ndarray, shape: tuple[int, ...]) -> list[np.ndarray]:
    """Returns some rows of each site, in the order in which the sites first appear."""
    rows = rows_by_name(pd.factorize(domains)[0]).values()
    most = max(min(_MOST_VALUES, _MOST_VALUES_IN_MEMORY // len(rows)) // int(np.prod(shape)), 20)
    return [x[own[:: -(-len(own) // most)]] for own in sorted(rows, key=lambda own: own[0])]


def reference_of(sources: Sources, view: str) -> Reference:
    return Reference.of(_samples(sources.train.x, sources.train.domains, sources.shape), view)


def _each_moved(x: Any, domains: np.ndarray, shape: tuple[int, ...], reference: Reference) -> Any:
    codes, moves = pd.factorize(domains)[0], list(map(reference.move, _samples(x, domains, shape)))

    def fetch(rows: np.ndarray) -> np.ndarray:
        batch = np.array(x[rows], np.float32)
        for code, own in pd.Series(rows).groupby(codes[rows]).indices.items():
            batch[own] = moved(batch[own], *moves[code])
        return batch

    everything = np.arange(len(codes))
    if len(codes) * np.prod(shape) > _MOST_VALUES_IN_MEMORY:
        return Rows(fetch, everything)
    return np.concatenate([fetch(part) for part in chunked(everything, shape)])


@dataclasses.dataclass(frozen=True)
class PerSite(Wrapping):
    """A learner that sees every site moved by that site's own statistics."""

    view: str
    settings: Settings = dataclasses.field(default_factory=dict)

    @property
    def identity(self) -> Any:
        return [self.view, self.learner.identity, dict(self.learner.settings)]

    def fit(self, sources: Sources, settings: Settings, seed: int, context: Context) -> Fitted:
        train, shape, reference = sources.train, sources.shape, reference_of(sources, self.view)
        train = dataclasses.replace(train, x=_each_moved(train.x, train.domains, shape, reference))
        fitted = self.learner.fit(
            dataclasses.replace(sources, train=train), settings, seed, context
        )
        return _OnSites(fitted, reference, shape)


class _OnSites(Fitted):
    """Its `outputs` and its `layer` take inputs that have been moved to the reference."""

    def __init__(self, fitted: Fitted, reference: Reference, shape: tuple[int, ...]):
        self._fitted, self._reference, self._shape = fitted, reference, shape

    def outputs(self, x: Any) -> np.ndarray:
        return self._fitted.outputs(x)

    def outputs_at(self, x: Any, domains: np.ndarray) -> np.ndarray:
        return self.outputs(_each_moved(x, domains, self._shape, self._reference))

    def layer(self) -> keras.Layer:
        return self._fitted.layer()
