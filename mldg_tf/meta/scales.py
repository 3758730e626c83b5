"""How large an inner step suits a network and its loss, measured from gradients alone."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

CHANGE = 0.1  # The unit step changes the gradient by this share of its length.
_FIRST_MOVE = 0.01  # Of the weights' length. No step moves them by more than their whole length.
_MOST_TRIES = 5

Arrays = Sequence[np.ndarray]
Gradient = Callable[[Arrays], Arrays]


@dataclasses.dataclass(frozen=True)
class Scales:
    """What default values of alpha and beta are made from.

    Attributes:
        step: The unit step. It shrinks in proportion as the loss is scaled up.
        squared_norm: The mean of |F'(theta)|^2.
        balance: Meta-test domains over meta-train domains. As a weight on G, it makes every
            domain count the same.
    """

    step: float
    squared_norm: float
    balance: float


def measure(gradients: Iterable[Gradient], weights: Arrays, balance: float) -> Scales | None:
    """Pools the unit steps of several batches. Returns None if none has a finite gradient.

    A batch counts by its squared gradient: one that is already fitted would allow any step.

    >>> round(measure([lambda w: [8 * w[0]]], [np.ones(3)], 1.0).step / CHANGE, 6)
    0.125
    """
    reach = max(_length(weights), 1.0)
    found: list[tuple[float, float]] = []
    for gradient in gradients:
        grads = gradient(weights)
        if 0 < (norm := _length(grads)) < math.inf:
            guess = found[-1][0] if found else _FIRST_MOVE * reach / norm
            found.append((_unit_step(gradient, weights, grads, guess, reach / norm), norm**2))
    if not found:
        return None
    steps, squares = np.transpose(found)
    return Scales(float(1 / np.average(1 / steps, weights=squares)), float(squares.mean()), balance)


def _unit_step(
    gradient: Gradient, weights: Arrays, grads: Arrays, step: float, longest: float
) -> float:
    """Solves |F'(theta - step F'(theta)) - F'(theta)| = CHANGE |F'(theta)| for the step."""
    wanted = CHANGE * _length(grads)
    for _ in range(_MOST_TRIES):
        after = gradient([w - step * g for w, g in zip(weights, grads, strict=True)])
        change = _length([new - old for new, old in zip(after, grads, strict=True)])
        factor = wanted / max(change, wanted / 10) if math.isfinite(change) else 0.1
        step = min(step * factor, longest)
        if 0.5 < factor < 2:
            break
    return step


def _length(arrays: Arrays) -> float:
    return math.sqrt(sum(float(np.einsum("i,i", a.ravel(), a.ravel())) for a in arrays))
