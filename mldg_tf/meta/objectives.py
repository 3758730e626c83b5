"""The three objectives of MLDG.

F is the loss on the meta-train domains, G the loss on the meta-test domains, and
theta' = theta - alpha F'(theta).

Reference: Li, Yang, Song and Hospedales, "Learning to Generalize: Meta-Learning for Domain
Generalization", AAAI 2018, https://arxiv.org/abs/1710.03463.
"""

import dataclasses
from collections.abc import Callable

import tensorflow as tf

from mldg_tf.errors import UserError, check_choice
from mldg_tf.meta import derivatives
from mldg_tf.meta.derivatives import Loss, Weights, cosine, descend, dot
from mldg_tf.meta.scales import Scales


@dataclasses.dataclass(frozen=True)
class MetaProblem:
    """One step's losses F and G, the weights theta, and the settings of the inner step."""

    train_loss: Loss
    test_loss: Loss
    weights: Weights
    alpha: tf.Tensor
    beta: tf.Tensor
    inner_steps: int = 1
    value_and_grad: Callable[[Loss, Weights], tuple[tf.Tensor, Weights]] = (
        derivatives.value_and_grad
    )

    def adapt(self) -> tuple[tf.Tensor, Weights]:
        """Returns F(theta) and theta'."""
        weights, values = self.weights, []
        for _ in range(self.inner_steps):
            value, grads = self.value_and_grad(self.train_loss, weights)
            weights = descend(weights, grads, self.alpha)
            values.append(value)
        return values[0], weights


Formula = Callable[[MetaProblem], tf.Tensor]
Suited = Callable[[Scales], tuple[float, float]]


@dataclasses.dataclass(frozen=True)
class Objective:
    """A formula, and the alpha and beta that it takes when none are given.

    `suited` makes them from measured scales. Without it, or without a measurement, as in
    reinforcement learning, they are the fixed `alpha` and `beta`.
    """

    formula: Formula
    alpha: float
    beta: float
    suited: Suited | None


_OBJECTIVES: dict[str, Objective] = {}


def register_objective(
    name: str, *, alpha: float, beta: float, suited: Suited | None = None
) -> Callable[[Formula], Formula]:
    """Makes the decorated formula available as `variant=name`, with the defaults of `Objective`."""

    def register(formula: Formula) -> Formula:
        if name in _OBJECTIVES and _OBJECTIVES[name].formula.__module__ == __name__:
            raise UserError(f"The paper's objectives cannot be replaced. Received: name={name!r}")
        _OBJECTIVES[name] = Objective(formula, alpha, beta, suited)
        return formula

    return register


def get_objective(name: str) -> Objective:
    check_choice("`variant`", name, _OBJECTIVES)
    return _OBJECTIVES[name]


@register_objective("vanilla", alpha=0.05, beta=1.0, suited=lambda s: (s.step, s.balance))
def vanilla(problem: MetaProblem) -> tf.Tensor:
    """F(theta) + beta G(theta')."""
    f, adapted = problem.adapt()
    return f + problem.beta * problem.test_loss(adapted)


# The unit step times the squared norm would make the cosine term that step's effect on G.
@register_objective(
    "gc", alpha=0.05, beta=1.0, suited=lambda s: (s.step * s.squared_norm / 4, s.balance)
)
def gradient_cosine(problem: MetaProblem) -> tf.Tensor:
    """F(theta) + beta G(theta) - beta alpha cos(F'(theta), G'(theta))."""
    f, f_grads = problem.value_and_grad(problem.train_loss, problem.weights)
    g, g_grads = problem.value_and_grad(problem.test_loss, problem.weights)
    return f + problem.beta * (g - problem.alpha * cosine(f_grads, g_grads))


@register_objective("gn", alpha=0.05, beta=0.01, suited=lambda s: (s.step, s.step / 5))
def gradient_norm(problem: MetaProblem) -> tf.Tensor:
    """F(theta) + beta |G'(theta')|^2."""
    f, adapted = problem.adapt()
    _, g_grads = problem.value_and_grad(problem.test_loss, adapted)
    return f + problem.beta * dot(g_grads, g_grads)
