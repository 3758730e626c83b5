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
    """A loss whose every call plays new episodes with the weights that it is given."""

    def __init__(
        self, agent: Any, domains: Any, variables: Sequence[keras.Variable], role: int = 0
    ):
        self._agent, self._domains, self._variables, self._role = agent, domains, variables, role
        self._first: tuple[tf.Tensor, Rollout] | None = None

    def __call__(self, weights: Weights) -> tf.Tensor:
        agent, batches = self._agent, self._agent.episodes
        # Read before any loop, and as constants, so that no tape follows a rollout.
        theta = {id(v): (v, tf.stop_gradient(v.value)) for v in agent.network.trainable_weights}
        constant = [tf.stop_gradient(w) for w in weights]
        others = [pair for key, pair in theta.items() if key not in map(id, self._variables)]
        player = self.network(constant, others)
        rollout = agent.explore(player, self._domains, self._role)
        loss = agent.algorithm.loss(
            _over_time(self.network(weights)),
            _over_time(self.fixed(list(theta.values()), player)),
            rollout,
            batches.environments.actions,
            batches.per_domain,
        )
        loss += self._penalty(weights, rollout)
        self._first = self._first or (loss, rollout)
        return loss

    def _penalty(self, weights: Weights, rollout: Rollout) -> tf.Tensor | float:
        """Returns what the network's regularizers add. Offsets by domain have their own."""
        network = self._agent.network
        on_weights = any(variable.regularizer for variable in network.trainable_weights)
        if not (on_weights or any(layer.activity_regularizer for layer in layers_of(network))):
            return 0.0
        mapping = [
            (v, w) for v, w in zip(self._variables, weights, strict=True) if v.shape == w.shape
        ]
        with scratch_scope(network, mapping):
            network(tf.reshape(rollout.observations, [-1, *rollout.observations.shape[2:]]))
            return tf.add_n([tf.reduce_sum(term) for term in network.losses])

    def network(
        self, weights: Weights, others: Sequence[Any] = ()
    ) -> Callable[[tf.Tensor], tf.Tensor]:
        return self._agent.at([*zip(self._variables, weights, strict=True), *others])

    def fixed(self, theta: Sequence[Any], player: Any) -> Callable[[tf.Tensor], tf.Tensor]:
        return self._agent.at(theta)

    def commit(self) -> dict[str, tf.Tensor]:
        """Updates the metrics from the first call, and returns logs."""
        assert self._first is not None
        self._agent.loss_mean.update_state(self._first[0])
        self._agent.return_mean.update_state(self._first[1].first_returns())
        return self._agent.get_metrics_result()


def _over_time(network: Callable[[tf.Tensor], tf.Tensor]) -> Callable[[tf.Tensor], tf.Tensor]:
    def apply(observations: tf.Tensor) -> tf.Tensor:
        steps, slots, *shape = observations.shape
        return tf.reshape(network(tf.reshape(observations, [-1, *shape])), [steps, slots, -1])

    return apply
