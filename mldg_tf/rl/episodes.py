"""An agent's batches, and playing episodes as a function from weights to a loss."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mldg_tf.data.batching import sampling
from mldg_tf.data.batching.episodes import Episodes
from mldg_tf.engine.private import layers_of
from mldg_tf.meta.derivatives import Weights
from mldg_tf.models.batch_loss import scratch_scope
from mldg_tf.rl.environments import Environments
from mldg_tf.rl.ppo import Experience
from mldg_tf.rl.rollout import Rollout


class DomainBatches(Episodes):
    """Batches that only name each step's domains, since the agent plays its own examples."""

    def __init__(self, environments: Environments, each: int, domains_per_batch: int | None):
        names = environments.names
        super().__init__(
            names, sampling.domains_in_batch(len(names), domains_per_batch), each, None
        )
        self.environments = environments

    @property
    def layout(self) -> tuple[Any, ...]:
        return *super().layout, self.environments.program

    def block(self, seed: int, first_step: int, count: int) -> Any:
        return self.naming(self._draw_domains(seed, first_step, count))

    def sample(self, seed: int, count: int) -> Any:
        return self.block(seed, 0, count)

    def naming(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        return {"domain": ids.astype(np.int32), "parameters": self.environments.parameters[ids]}


class EpisodeLoss:
    """A loss whose every call plays new episodes with the weights that it is given.

    If the batch holds PPO's `experience`, it is the loss on that.
    """

    def __init__(
        self, agent: Any, domains: Any, variables: Sequence[keras.Variable], role: int = 0
    ):
        self._agent, self._domains, self._variables, self._role = agent, domains, variables, role
        self._first: tf.Tensor | None = None
        self._returns: tf.Tensor | None = None

    def __call__(self, weights: Weights) -> tf.Tensor:
        agent, actions = self._agent, self._agent.episodes.environments.actions
        if (experience := self._domains.get("experience")) is not None:
            seen, network = experience.observations, _over_time(self.network(weights, each=1))
            loss = agent.algorithm.replay_loss(network, agent.critic, experience, actions)
        else:
            player, theta, rollout = self._play(weights)
            seen, network = rollout.observations, _over_time(self.network(weights))
            fixed = _over_time(self.fixed(theta, player))
            loss = agent.algorithm.loss(network, fixed, rollout, actions, agent.episodes.per_domain)
        loss += self._penalty(weights, seen)
        self._first = loss if self._first is None else self._first
        return loss

    def _play(self, weights: Weights) -> tuple[Any, list[Any], Rollout]:
        agent = self._agent
        # Read before any loop, and as constants, so that no tape follows a rollout.
        theta = {id(v): (v, tf.stop_gradient(v.value)) for v in agent.network.trainable_weights}
        constant = [tf.stop_gradient(w) for w in weights]
        others = [pair for key, pair in theta.items() if key not in map(id, self._variables)]
        player = self.network(constant, others)
        rollout = agent.explore(player, self._domains, self._role)
        self._returns = rollout.first_returns() if self._returns is None else self._returns
        return player, list(theta.values()), rollout

    def gather(self, weights: Weights) -> Experience:
        """Plays for PPO. From then on, this is the loss on what it has gathered."""
        agent = self._agent
        batches = self._agent.episodes
        (player, _, rollout) = self._play(weights)
        experience = agent.algorithm.experience(
            _over_time(player),
            agent.critic,
            rollout,
            batches.environments.actions,
            batches.per_domain,
        )
        self._domains = {**self._domains, "experience": experience}
        return experience

    def _penalty(self, weights: Weights, seen: tf.Tensor) -> tf.Tensor | float:
        """Returns what the network's regularizers add. Offsets by domain have their own."""
        network = self._agent.network
        on_weights = any(variable.regularizer for variable in network.trainable_weights)
        if not (on_weights or any(layer.activity_regularizer for layer in layers_of(network))):
            return 0.0
        mapping = [
            (v, w) for v, w in zip(self._variables, weights, strict=True) if v.shape == w.shape
        ]
        with scratch_scope(network, mapping):
            network(tf.reshape(seen, [-1, *seen.shape[2:]]))
            return tf.add_n([tf.reduce_sum(term) for term in network.losses])

    def network(
        self, weights: Weights, others: Sequence[Any] = (), each: int | None = None
    ) -> Callable[[tf.Tensor], tf.Tensor]:
        """`each` is how many inputs in a row are of one domain, if not one for each slot."""
        return self._agent.at([*zip(self._variables, weights, strict=True), *others])

    def fixed(self, theta: Sequence[Any], player: Any) -> Callable[[tf.Tensor], tf.Tensor]:
        return self._agent.at(theta)

    def commit(self) -> dict[str, tf.Tensor]:
        """Updates the metrics from the first call, and returns logs."""
        if self._first is not None:
            self._agent.loss_mean.update_state(self._first)
        if self._returns is not None:
            self._agent.return_mean.update_state(self._returns)
        return self._agent.get_metrics_result()


def _over_time(network: Callable[[tf.Tensor], tf.Tensor]) -> Callable[[tf.Tensor], tf.Tensor]:
    def apply(observations: tf.Tensor) -> tf.Tensor:
        steps, slots, *shape = observations.shape
        return tf.reshape(network(tf.reshape(observations, [-1, *shape])), [steps, slots, -1])

    return apply
