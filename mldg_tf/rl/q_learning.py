"""Q-learning on fresh episodes, with Watkins's Q(lambda) targets."""

import dataclasses

import keras
import tensorflow as tf

from mldg_tf.errors import UserError, check_at_least
from mldg_tf.rl.algorithm import Algorithm, Chooser, Network
from mldg_tf.rl.rollout import Rollout, discounted_sums
from mldg_tf.rl.spaces import Actions


@keras.saving.register_keras_serializable(package="mldg_tf")
@dataclasses.dataclass(frozen=True, kw_only=True)
class QLearning(Algorithm):
    """Descends the squared TD error. Targets come from theta as a constant, also at theta'.

    Exploration is epsilon-greedy with sticky actions: a random action is held for a while.

    Attributes:
        trace: Lambda. A target follows the episode for as long as it acts greedily.
        reward_scale: Multiplies rewards, to bring values near the network's natural range.
        final_epsilon: The share of random decisions, which falls from 1 to this.
        exploration_steps: The training steps over which it falls.
        longest_hold: The most decisions that one random action lasts.
    """

    trace: float = 0.9
    reward_scale: float = 0.01
    final_epsilon: float = 0.1
    exploration_steps: int = 300
    longest_hold: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(1, exploration_steps=self.exploration_steps, longest_hold=self.longest_hold)

    def check(self, actions: Actions) -> None:
        if actions.counts or not actions.discrete:
            raise UserError("Q-learning needs discrete actions, one at a time. Use PPO for others.")

    def explorer(
        self, actions: Actions, shape: tuple[int, int], seed: tf.Tensor, step: tf.Tensor
    ) -> Chooser:
        steps, slots = shape
        epsilon = tf.maximum(
            self.final_epsilon, 1 - tf.cast(step, tf.float32) / self.exploration_steps
        )
        draws = tf.random.stateless_uniform([slots, steps + 2], seed)
        hold = 1 + tf.floor(draws[:, -1:] * self.longest_hold)
        stretch = tf.cast(tf.range(steps, dtype=tf.float32) / hold + draws[:, -2:-1], tf.int32)
        # A draw under epsilon makes its stretch random, and its place under epsilon is the action.
        drawn = tf.transpose(tf.gather(draws, stretch, batch_dims=1))
        forced = tf.where(drawn < epsilon, tf.cast(drawn / epsilon * actions.size, tf.int32), -1)
        forced = tf.minimum(forced, actions.size - 1)
        return lambda outputs, index: tf.where(
            forced[index] < 0, actions.best(outputs), forced[index]
        )

    def loss(
        self, network: Network, fixed: Network, rollout: Rollout, actions: Actions, each: int
    ) -> tf.Tensor:
        values = network(rollout.observations)
        taken = tf.reduce_sum(
            values * tf.one_hot(rollout.actions, actions.size, dtype=values.dtype), axis=-1
        )
        targets = self.targets(tf.cast(fixed(rollout.reached), tf.float32), rollout, actions)
        return tf.reduce_mean(tf.square(taken - tf.cast(targets, values.dtype))) / 2

    def targets(self, later: tf.Tensor, rollout: Rollout, actions: Actions) -> tf.Tensor:
        """Maps the values [T, B, K] of the states reached to targets [T, B].

        An episode that was cut off, and not terminated, goes on at its estimated value.
        """
        follows = (rollout.actions[1:] == actions.best(later[:-1])) & ~rollout.ended[:-1]
        trace = self.trace * tf.pad(tf.cast(follows, tf.float32), [[0, 1], [0, 0]])
        discount = tf.where(rollout.terminated, 0.0, self.discount)
        estimate = discount * (1 - trace) * tf.reduce_max(later, axis=-1)
        return discounted_sums(self.reward_scale * rollout.rewards + estimate, discount * trace)
