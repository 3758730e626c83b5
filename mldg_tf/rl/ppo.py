"""Proximal policy optimization (Schulman et al., 2017, https://arxiv.org/abs/1707.06347)."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from mldg_tf.errors import UserError, check_at_least
from mldg_tf.rl.algorithm import Algorithm, Chooser, Network
from mldg_tf.rl.distributions import log_probability, sampler
from mldg_tf.rl.rollout import Rollout, discounted_sums
from mldg_tf.rl.scaling import RunningScale, normalising
from mldg_tf.rl.spaces import Actions

_CRITIC_UNITS = (64, 64)


class Experience(NamedTuple):
    """Decisions, each with what PPO holds fixed about it. Fields start with [domains, N]."""

    observations: tf.Tensor
    actions: tf.Tensor
    log_probabilities: tf.Tensor
    advantages: tf.Tensor
    returns: tf.Tensor


class Critic(keras.layers.Layer):
    """Maps observations [..., *shape] to their values, which `worth` has standardised."""

    def __init__(self, shape: tuple[int, ...], **kwargs: Any):
        super().__init__(**kwargs)
        self.seen, self.worth, self.shape = RunningScale(), RunningScale(), tuple(shape)
        hidden = (keras.layers.Dense(units, "tanh") for units in _CRITIC_UNITS)
        front = [keras.Input(self.shape), self.seen, keras.layers.Flatten()]
        self.network = keras.Sequential([*front, *hidden, keras.layers.Dense(1)])
        self.worth.build((None,))
        self.built = True

    def call(self, observations: tf.Tensor) -> tf.Tensor:
        values = self.network(tf.reshape(observations, [-1, *self.shape]))
        return tf.reshape(values, observations.shape[: -len(self.shape)])


@keras.saving.register_keras_serializable(package="mldg_tf")
@dataclasses.dataclass(frozen=True, kw_only=True)
class PPO(Algorithm):
    """Plays once in a step, and then descends the clipped objective in epochs of minibatches.

    Advantages are generalised estimates (GAE), standardised in each domain. The value function is
    a network of the agent's own.

    Attributes:
        trace: GAE's lambda.
        clip: How far an action's probability may move, as a share, before it stops counting.
        epochs: The passes over a step's decisions.
        minibatches: The updates in each pass. Each takes equally many decisions of every domain.
        value_weight: Of the value function's squared error, on standardised returns.
        normalize: Whether the policy gets observations standardised by running statistics.
    """

    discount: float = 0.97
    trace: float = 0.95
    clip: float = 0.2
    epochs: int = 10
    minibatches: int = 8
    value_weight: float = 0.5
    normalize: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(1, epochs=self.epochs, minibatches=self.minibatches)
        check_at_least(0, clip=self.clip, value_weight=self.value_weight)
        if not 0 <= self.trace <= 1:
            raise UserError(f"`trace` must lie between 0 and 1. Received: trace={self.trace}")

    def prepared(self, network: keras.Model) -> keras.Model:
        return normalising(network) if self.normalize else network

    def explorer(
        self, actions: Actions, shape: tuple[int, int], seed: tf.Tensor, step: tf.Tensor
    ) -> Chooser:
        return sampler(actions, shape, seed)

    def experience(
        self, player: Network, critic: Critic, rollout: Rollout, actions: Actions, each: int
    ) -> Experience:
        """An episode that was cut off, and not terminated, goes on at its estimated value."""
        now, later = (
            critic.worth.inverse(critic(x)) for x in (rollout.observations, rollout.reached)
        )
        later = tf.where(rollout.terminated, tf.zeros_like(later), later)
        errors = tf.cast(rollout.rewards, now.dtype) + self.discount * later - now
        gains = discounted_sums(
            errors, self.discount * self.trace * tf.cast(~rollout.ended, now.dtype)
        )
        logs = log_probability(player(rollout.observations), rollout.actions, actions)
        fields = (rollout.observations, rollout.actions, logs, gains, now + gains)
        found = Experience(*(_by_domain(tf.stop_gradient(field), each) for field in fields))
        mean, variance = tf.nn.moments(found.advantages, [1], keepdims=True)
        return found._replace(advantages=(found.advantages - mean) / (tf.sqrt(variance) + 1e-8))

    def replay_loss(
        self, network: Network, critic: Critic, experience: Experience, actions: Actions
    ) -> tf.Tensor:
        """`network` takes the experience with its first two axes swapped, as it does a rollout."""
        observations, taken, before, gains, returns = map(_swapped, experience)
        ratio = tf.exp(log_probability(network(observations), taken, actions) - before)
        clipped = tf.clip_by_value(ratio, 1 - self.clip, 1 + self.clip)
        error = critic(observations) - critic.worth(returns)
        return tf.reduce_mean(
            self.value_weight * error**2 - tf.minimum(ratio * gains, clipped * gains)
        )

    def in_epochs(
        self, update: Callable[[Experience], Any], experience: Experience, seed: tf.Tensor
    ) -> None:
        """Calls `update` on every minibatch."""
        count = experience.returns.shape[1]
        parts = min(self.minibatches, count)
        draws = tf.random.stateless_uniform([self.epochs, count], seed, dtype=tf.float64)
        rows = tf.reshape(tf.argsort(draws)[:, : count - count % parts], [self.epochs * parts, -1])

        def one(index: tf.Tensor) -> list[tf.Tensor]:
            take = functools.partial(tf.gather, indices=rows[index], axis=1)
            update(Experience(*map(take, experience)))
            return [index + 1]

        tf.while_loop(lambda index: index < rows.shape[0], one, [0], parallel_iterations=1)


def _swapped(field: tf.Tensor) -> tf.Tensor:
    return tf.transpose(field, [1, 0, *range(2, field.shape.rank)])


def _by_domain(field: tf.Tensor, each: int) -> tf.Tensor:
    """Maps [T, domains * each, ...] to [domains, T * each, ...]."""
    steps, _, *rest = field.shape
    grouped = _swapped(tf.reshape(field, [steps, -1, each, *rest]))
    return tf.reshape(grouped, [-1, steps * each, *rest])
