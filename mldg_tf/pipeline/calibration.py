"""Making probabilities mean what they say, and measuring whether they do."""

import numpy as np
import pandas as pd
from scipy import optimize, special

_TEMPERATURES = (0.05, 20.0)
_BINS = 15


def temperature(logits: np.ndarray, truth: np.ndarray, domains: np.ndarray) -> float:
    """Returns the divisor of the logits [N, K] that fits best, each domain weighing the same.

    This is temperature scaling (Guo et al., arXiv 1706.04599). Each target keeps 1 / (N + 2) for
    the other classes, as Platt's do: N examples without an error are no ground for certainty.
    """
    known = truth < logits.shape[1]
    if not known.any():
        return 1.0
    logits, truth = logits[known].astype(np.float64), truth[known]
    codes = pd.factorize(domains[known])[0]
    weights, doubt = 1 / np.bincount(codes)[codes], 1 / (len(truth) + 2)
    own = logits[np.arange(len(truth)), truth]
    others = (logits.sum(axis=1) - own) / (logits.shape[1] - 1)
    expected = (1 - doubt) * own + doubt * others

    def cross_entropy(log_temperature: float) -> float:
        inverse = np.exp(-log_temperature)
        return weights @ (special.logsumexp(inverse * logits, axis=1) - inverse * expected)

    return float(np.exp(optimize.minimize_scalar(cross_entropy, bounds=np.log(_TEMPERATURES)).x))


def error(confidence: np.ndarray, right: np.ndarray) -> float:
    """Returns the expected calibration error: the mean gap between confidence and accuracy.

    Examples are grouped by their top probability, into 15 bins of equal width.

    >>> round(error(np.array([0.9, 0.9]), np.array([True, False])), 6)
    0.4
    """
    _, expected, found = bins(confidence, right).T
    return float(np.abs(expected - found).sum() / len(right))


def bins(confidence: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Returns each bin's count of answers, their summed confidence, and how many are right."""
    index = np.digitize(confidence, np.linspace(0, 1, _BINS + 1)[1:-1], right=True)
    return np.transpose([np.bincount(index, w, _BINS) for w in (None, confidence, right)])
