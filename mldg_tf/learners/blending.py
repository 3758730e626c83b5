"""Weights for a blend, from the candidates' answers on sources that they did not train on."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import special

from mldg_tf.data.batching.examples import Examples, equal_weights
from mldg_tf.pipeline import calibration, metrics
from mldg_tf.pipeline.sources import scores_on
from mldg_tf.pipeline.task import ABSENT, Task

CONSTANT = "constant"
FLOOR = 1e-9
_ROUNDS = 20
_LEAST_WEIGHT = 0.025
_PRIOR_SHARE = {2: 0.4, 3: 0.2}  # By the number of sources.
_PLAUSIBLE = 1.25  # The prior leaves out a candidate whose error is over this times the best.
_CLEAR_GAIN = 0.05


@dataclasses.dataclass(frozen=True)
class Mix:
    """The `weights` of candidates. For classes, each has a temperature, and so has their mean."""

    weights: Mapping[str, float]
    temperatures: Mapping[str, float] = dataclasses.field(default_factory=dict)
    temperature: float = 1.0

    def mixed(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """Returns logits or values, given each candidate's."""
        if not self.temperatures:
            return np.sum([share * outputs[name] for name, share in self.weights.items()], axis=0)
        parts = (
            w * special.softmax(outputs[n] / self.temperatures[n], 1)
            for n, w in self.weights.items()
        )
        return np.log(sum(parts) + FLOOR) / self.temperature


def choose(
    truth: Examples,
    outputs: Mapping[str, np.ndarray],
    task: Task,
    metric: str,
    prior: Sequence[str],
) -> Mix:
    """Mixes three opinions: the best blend, all that may be best alone, and the `prior`.

    The fewer the sources, the noisier their scores, and the less the first counts.
    """
    names, learnable = list(outputs), _learnable(truth, outputs[CONSTANT], task)

    def temperature(logits: np.ndarray) -> float:
        return calibration.temperature(
            logits[learnable], truth.y[learnable], truth.domains[learnable]
        )

    temperatures = {
        n: 1.0 if n == CONSTANT else temperature(outputs[n]) for n in names if task.classes
    }
    alone = [
        special.softmax(outputs[n] / temperatures[n], 1) if task.classes else outputs[n]
        for n in names
    ]
    errors = np.array([_errors(truth, answers, task, metric) for answers in alone])
    sources = errors.shape[1]
    weights = _greedy(truth, alone, task, 1 if metric == "mae" else 2)
    if sources > 1:
        weights += 3 / (sources + 2) * (_near_the_best(errors) - weights)
        usual = np.isin(names, prior) & (
            errors.mean(axis=1) <= _PLAUSIBLE * errors.mean(axis=1).min()
        )
        if usual.any():
            weights += _PRIOR_SHARE.get(sources, 0) * (usual / usual.sum() - weights)
    if sources and not task.classes:  # Some blend always beats a constant a little, by chance.
        blended = _errors(truth, np.tensordot(weights, alone, 1), task, metric).mean()
        gain = 1 - blended / (errors[names.index(CONSTANT)].mean() or 1)
        weights += np.clip(1 - gain / _CLEAR_GAIN, 0, 1) * (np.equal(names, CONSTANT) - weights)
    weights[weights < _LEAST_WEIGHT] = 0
    mix = Mix(
        {n: float(w) for n, w in zip(names, weights / weights.sum(), strict=True) if w},
        temperatures,
    )
    return (
        dataclasses.replace(mix, temperature=temperature(mix.mixed(outputs)))
        if task.classes
        else mix
    )


def _learnable(truth: Examples, constant: np.ndarray, task: Task) -> np.ndarray:
    """Marks the examples whose class the other sources had."""
    if not task.classes:
        return np.ones(len(truth), bool)
    return constant[np.arange(len(truth)), truth.y] > ABSENT + 1


def _errors(truth: Examples, answers: np.ndarray, task: Task, metric: str) -> np.ndarray:
    """Returns each source's error, from probabilities or scaled values."""
    answers = answers if task.classes else answers * task.scale + task.mean
    scores = np.array(
        [entry["score"] for entry in scores_on(truth, answers, task, metric).values()]
    )
    return 1 - scores if metrics.sign(metric) > 0 else scores


def _greedy(truth: Examples, alone: Sequence[np.ndarray], task: Task, power: int) -> np.ndarray:
    """Adds, again and again, the candidate that most lowers the loss (Caruana et al., 2004).

    For classes that is the log loss, since a count of errors is too coarse to choose by.
    """
    codes = pd.factorize(truth.domains)[0]
    shares = equal_weights(truth.domains, truth.sample_weight)
    if task.classes:
        terms = [answers[np.arange(len(codes)), truth.y] for answers in alone]
    else:
        terms = [answers[:, 0] - (truth.y - task.mean) / task.scale for answers in alone]

    def loss(mean: np.ndarray) -> float:
        if task.classes:
            return -shares @ np.log(mean + 1e-3)
        return np.sum(np.bincount(codes, shares * np.abs(mean) ** power) ** (1 / power))

    counts, total = np.zeros(len(alone)), np.zeros(len(codes))
    for size in range(1, _ROUNDS + 1):
        best = int(np.argmin([loss((total + term) / size) for term in terms]))
        counts[best] += 1
        total += terms[best]
    return counts / _ROUNDS


def _near_the_best(errors: np.ndarray) -> np.ndarray:
    """Weighs each candidate by how well chance explains its gap to the best, over the sources."""
    best = errors[errors.mean(axis=1).argmin()]
    gaps = errors - best
    variance = gaps.var(axis=1, ddof=1) / len(best) + (0.01 * best.mean()) ** 2 + 1e-12
    return special.softmax(-0.5 * gaps.mean(axis=1) ** 2 / variance)
