"""Changes to a model's answers, fitted on one site's rows.

They are weights on random waves of the inputs. A kernel model would have to keep the rows.
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from scipy import sparse
from sklearn.neighbors import kneighbors_graph

from mldg_tf import seeds
from mldg_tf.networks import adapting

_FREQUENCIES, _MOST_DIRECTIONS = 768, 256
_PRIOR_ROWS = 5
_NEIGHBOURS, _SPREADING = 10, 0.7
_GRADIENT_STEPS = 20
_SHIFT = 1.0  # The prior variance of a shift of all answers, beside 1 for the waves.


@dataclasses.dataclass(frozen=True)
class Correction:
    """Adds `answers @ slope + bias`, and perhaps some weights on the `waves`, `to` the answers."""

    to: str
    slope: np.ndarray
    bias: np.ndarray
    sharpness: float = 0.0
    waves: np.ndarray | None = None

    def apply(self, answers: np.ndarray, site: Site) -> np.ndarray:
        change = answers @ self.slope + self.bias
        if self.sharpness:
            change = change + site.waves(self.sharpness) @ self.waves
        return adapting.corrected(np, answers, change, self.to)


class Site:
    """One site's encoded rows. `spread` is a feature's usual variance within a source."""

    def __init__(self, x: np.ndarray, spread: float):
        flat = x.reshape(len(x), -1)
        projection, self.frequencies = _random_directions(flat.shape[1])
        variance = (len(x) * flat.var(axis=0) + _PRIOR_ROWS * spread) / (len(x) + _PRIOR_ROWS)
        scaled = variance + 0.15 * spread + 1e-12
        # Two of the site's rows are then at a mean squared distance of 1.
        length = np.sqrt(2 * scaled * max(np.sum(variance / scaled), 1e-6))
        self.projection = (projection / length[:, None]).astype(np.float32)
        self.points = flat @ self.projection
        self.waves = functools.cache(self._waves)

    def _waves(self, sharpness: float) -> np.ndarray:
        return adapting.waves(np, self.points @ self.frequencies, sharpness)


@functools.lru_cache(maxsize=1)
def _random_directions(width: int) -> tuple[np.ndarray, np.ndarray]:
    random, kept = seeds.generator("waves of a site"), min(width, _MOST_DIRECTIONS)
    frequencies = random.normal(0, 2**0.5, (kept, _FREQUENCIES)).astype(np.float32)
    if width == kept:
        return np.eye(width), frequencies
    return random.normal(0, kept**-0.5, (width, kept)), frequencies


def class_shares(answers: np.ndarray, prior: np.ndarray, how: str) -> Correction:
    """Shifts the logits so that the site's class shares are as "balanced" as the sources' were.

    If they are "estimated", it finds the site's own instead (Saerens et al., 2002).
    """
    bias, pull = np.zeros(len(prior)), len(prior) * 2
    for _ in range(30):
        now = adapting.corrected(np, answers, bias, "logits").sum(axis=0)
        if how == "balanced":  # A few rows may well be unbalanced, so the shift is held back.
            bias += np.log(prior * len(answers) / (now + 1e-9)) - bias * _PRIOR_ROWS / len(answers)
        else:
            bias = np.log((now + pull * prior) / (len(answers) + pull) / prior)
    return Correction("logits", np.zeros((len(prior), len(prior))), bias)


def smoothing(answers: np.ndarray, site: Site, share: float, to: str) -> Correction:
    """Moves a `share` of each answer to what spreading answers among near rows would give."""
    graph = kneighbors_graph(site.points, min(_NEIGHBOURS, len(answers) - 1))
    graph = sparse.csr_array(graph + graph.T)
    graph, spread = graph / graph.sum(axis=1)[:, None], answers
    for _ in range(10):
        spread = _SPREADING * (graph @ spread) + (1 - _SPREADING) * answers
    waves, mean = site.waves(1.0), answers.mean(axis=0)
    weights = waves.T @ np.linalg.solve(waves @ waves.T + 0.1 * np.eye(len(waves)), spread - mean)
    return Correction(to, -share * np.eye(len(mean)), share * mean, 1.0, share * weights)


@dataclasses.dataclass(frozen=True)
class Way:
    """One way to learn from labels. Every way can shift all answers alike.

    Attributes:
        sharpness: How local a label's effect is. With 0 the inputs play no part.
        slope: How much the change may depend on the answer itself.
        noise: How far a label is doubted, in a Gaussian process on the residuals.
        step: In place of that, the size of some gradient steps on the log loss.
    """

    sharpness: float
    slope: float = 0.0
    noise: float = 0.0
    step: float = 0.0

    @property
    def words(self) -> str:
        if self.step:
            return "took gradient steps on the labels"
        return (
            "modelled the errors on the labels" if self.sharpness else "recalibrated on the labels"
        )


def ways(classes: bool) -> list[Way]:
    noises, sharpnesses = (5.0, 1.0, 0.2, 0.02, 0.002), (0.25, 1.0, 4.0)
    found = [Way(s, slope, n) for s in (0.0, *sharpnesses) for slope in (0.0, 0.3) for n in noises]
    return found + [Way(s, step=step) for s in sharpnesses for step in (1.0, 4.0)] * classes


def from_labels(
    answers: np.ndarray,
    site: Site,
    rows: np.ndarray,
    targets: np.ndarray,
    to: str,
    options: Sequence[Way],
) -> list[Correction]:
    """Fits each way to the `targets` of some `rows`, which are one-hot classes or values."""
    mean, own = answers.mean(axis=0), answers[rows]
    scale = max(answers.var(axis=0).sum(), 0.01 * np.mean((targets - own) ** 2), 1e-30)
    centred = own - mean

    @functools.cache
    def nearness(sharpness: float) -> np.ndarray | float:
        return sharpness and (waves := site.waves(sharpness)[rows]) @ waves.T

    def fitted(way: Way) -> Correction:
        kernel = nearness(way.sharpness) + _SHIFT + way.slope / scale * (centred @ centred.T)
        if way.step:
            duals = np.zeros(own.shape)
            for _ in range(_GRADIENT_STEPS):
                now = adapting.corrected(np, own, kernel @ duals, "logits")
                duals += way.step / len(rows) * (targets - now)
        else:
            duals = np.linalg.solve(kernel + way.noise * np.eye(len(rows)), targets - own)
        slope = way.slope / scale * (centred.T @ duals)
        waves = site.waves(way.sharpness)[rows].T @ np.float32(duals) if way.sharpness else None
        bias = _SHIFT * duals.sum(axis=0) - mean @ slope
        return Correction("logits" if way.step else to, slope, bias, way.sharpness, waves)

    return list(map(fitted, options))
