"""MLDG for policies, and the paper's three baselines."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mldg_tf import seeds
from mldg_tf.baselines.undo_bias import DomainOffsets
from mldg_tf.meta.derivatives import Weights
from mldg_tf.models.meta_learner import MetaLearner
from mldg_tf.rl.agent import Agent
from mldg_tf.rl.environments import Environments
from mldg_tf.rl.episodes import DomainBatches, EpisodeLoss
from mldg_tf.rl.ppo import Experience


@keras.saving.register_keras_serializable(package="mldg_tf.rl")
class MLDG(MetaLearner, Agent):
    """MLDG on environments: G comes from new episodes, played by the adapted policy.

    For "gc", G is at theta, so the unadapted policy plays them. The arguments are those of
    `mldg_tf.MLDG`, less the scales and `micro_batch_size`, and with the `algorithm` of `Agent`.
    """

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        return self.learn(super().train_step, data)

    def gather(self, data: Any) -> Experience:
        """The meta-test domains are played after an inner step on all meta-train experience."""
        problem: Any = self.meta_problem(data)
        train = problem.train_loss.gather(problem.weights)
        problem.train_loss.commit()
        test = problem.test_loss.gather(
            problem.weights if self.variant == "gc" else problem.adapt()[1]
        )
        return Experience(*(tf.concat(pair, axis=0) for pair in zip(train, test, strict=True)))

    def inner_step(self) -> tuple[list[keras.Variable], float, int]:
        return self.adapted_variables(), self.alpha, self.inner_steps


@keras.saving.register_keras_serializable(package="mldg_tf.rl")
class All(Agent):
    """RL-All: one policy, trained on all sources alike."""

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        return self.learn(self._update, data)

    def _update(self, data: Any) -> dict[str, tf.Tensor]:
        variables = self.network.trainable_weights
        loss = EpisodeLoss(self, data, variables)
        with tf.GradientTape() as tape:
            value = loss([tf.identity(variable.value) for variable in variables])
        self.minimize(tape, value)
        return loss.commit()


class _OneSource(DomainBatches):
    def _draw_domains(self, seed: int, first_step: int, count: int) -> np.ndarray:
        return np.full((count, self.domains_per_batch), RandomSource.source(seed, len(self.names)))


@keras.saving.register_keras_serializable(package="mldg_tf.rl")
class RandomSource(All):
    """RL-Random-Source: all the episodes go to one source, which the seed draws."""

    @staticmethod
    def source(seed: int, count: int) -> int:
        return seeds.derive(seed, "source") % count

    def make_episodes(
        self, sources: Environments, each: int, domains_per_batch: int | None
    ) -> DomainBatches:
        return _OneSource(sources, each, domains_per_batch)


class _OffsetLoss(EpisodeLoss):
    """Takes weights with a first axis over the batch's domains, and plays each with its own."""

    def network(
        self, weights: Weights, others: Sequence[Any] = (), each: int | None = None
    ) -> Callable[[tf.Tensor], tf.Tensor]:
        networks = [
            EpisodeLoss.network(self, own) for own in zip(*map(tf.unstack, weights), strict=True)
        ]
        slots = each or self._agent.episodes.per_domain

        def by_domain(observations: tf.Tensor) -> tf.Tensor:
            shape = observations.shape[1:]
            parts = tf.unstack(tf.reshape(observations, [-1, len(networks), slots, *shape]), axis=1)
            outputs = [f(tf.reshape(x, [-1, *shape])) for f, x in zip(networks, parts, strict=True)]
            joined = tf.stack([tf.reshape(o, [-1, slots, o.shape[-1]]) for o in outputs], axis=1)
            return tf.reshape(joined, [observations.shape[0], -1])

        return by_domain

    def fixed(self, theta: Sequence[Any], player: Any) -> Callable[[tf.Tensor], tf.Tensor]:
        return player


@keras.saving.register_keras_serializable(package="mldg_tf.rl")
class UndoBias(DomainOffsets, Agent):
    """RL-Undo-Bias: source s plays with W + D_s, and an unseen domain with W alone.

    It descends the mean loss over sources plus `penalty` / 2 times the mean of |D_s|^2. The
    supervised form's loss on W alone is left out, since it would need episodes of its own.
    """

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        return self.learn(self._update, data)

    def gather(self, data: Any) -> Experience:
        loss = _OffsetLoss(self, data, self.network.trainable_weights)
        experience = loss.gather(self.domain_weights(data["domain"])[0])
        loss.commit()
        return experience

    def _update(self, data: Any) -> dict[str, tf.Tensor]:
        loss = _OffsetLoss(self, data, self.network.trainable_weights)
        with tf.GradientTape() as tape:
            weights, cost = self.domain_weights(data["domain"])
            value = loss(weights) + cost
        self.minimize(tape, value)
        return loss.commit()
