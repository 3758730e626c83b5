"""The inner step, taken for real in a new domain."""

from typing import Any

import numpy as np
import tensorflow as tf

from mldg_tf.errors import UserError, check_at_least, listing
from mldg_tf.meta.derivatives import Weights, descend, value_and_grad
from mldg_tf.models.stepped import Fit
from mldg_tf.rl.environments import Environments
from mldg_tf.rl.episodes import DomainBatches, EpisodeLoss
from mldg_tf.rl.ppo import PPO


def adapted_weights(
    agent: Any, domain: Environments, episodes: int, alpha: float | None = None
) -> list[np.ndarray]:
    """Returns the network's weights after the step. The agent stays as it is."""
    check_at_least(2, episodes=episodes)
    check_at_least(0, alpha=alpha)
    if len(domain.names) > 1:
        raise UserError(f"`adapt` takes one domain. Received: {listing(domain.names)}")
    if not agent.steps_taken:
        raise UserError("An agent can adapt only after `fit`.")
    agent.check_fits(domain)
    (variables, usual, steps), batches = agent.inner_step(), DomainBatches(domain, episodes, None)

    def step(batch: Any, rate: tf.Tensor) -> Weights:
        loss = EpisodeLoss(agent, batch, variables)
        weights = [tf.identity(v.value) for v in variables]
        if isinstance(agent.algorithm, PPO):
            loss.gather(weights)
        for _ in range(steps):
            weights = descend(weights, value_and_grad(loss, weights, second_order=False)[1], rate)
        return weights

    batch = tf.nest.map_structure(tf.constant, batches.naming(np.zeros(1, int)))
    rate = tf.constant(usual if alpha is None else float(alpha))
    agent.fitting = Fit(batches)
    try:
        function = tf.function(step, jit_compile=agent.prefers_xla(), autograph=False)
        program = agent.traced(batches.layout, lambda: function.get_concrete_function(batch, rate))
        moved = dict(zip(map(id, variables), program(batch, rate), strict=True))
    finally:
        agent.fitting = Fit()
        domain.raise_failure()
    return [moved.get(id(variable), variable).numpy() for variable in agent.network.weights]
