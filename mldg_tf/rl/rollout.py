"""Playing a policy for a fixed number of decisions, inside the compiled step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from mldg_tf.rl.environments import Stepper
from mldg_tf.rl.spaces import Actions


class Rollout(NamedTuple):
    """T decisions in each of B slots. Every field starts with the axes [T, B].

    A slot whose episode ends starts another, so every entry is a real step of a live episode, and
    every method gets the same number of them.
    """

    observations: tf.Tensor
    actions: tf.Tensor
    reached: tf.Tensor
    rewards: tf.Tensor
    terminated: tf.Tensor
    ended: tf.Tensor

    def first_returns(self) -> tf.Tensor:
        """Returns the undiscounted return [B] of each slot's first episode."""
        earlier_endings = tf.cumsum(tf.cast(self.ended, tf.int32), exclusive=True)
        return tf.reduce_sum(tf.where(earlier_endings == 0, self.rewards, 0), axis=0)


def roll_out(
    started: tuple[Any, tf.Tensor, Stepper],
    policy: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
    actions: Actions,
    steps: int,
) -> Rollout:
    """Plays `policy(observations, decision index)` from what `Environments.start` returned."""
    state, observation, stepper = started
    action_type = tf.int32 if actions.discrete else tf.float32
    types = Rollout(tf.float32, action_type, tf.float32, tf.float32, tf.bool, tf.bool)

    def decide(index: tf.Tensor, state: Any, observation: tf.Tensor, record: list[Any]) -> Any:
        action = policy(observation, index)
        state, (following, *outcome) = stepper(state, actions.for_environment(action), index)
        entries = zip(record, [observation, action, *outcome], strict=True)
        return index + 1, state, following, [array.write(index, entry) for array, entry in entries]

    start = (0, state, observation, [tf.TensorArray(dtype, steps) for dtype in types])
    *_, record = tf.while_loop(lambda i, *_: i < steps, decide, start, parallel_iterations=1)
    return Rollout(*(tf.stop_gradient(array.stack()) for array in record))


def discounted_sums(rewards: tf.Tensor, discounts: tf.Tensor) -> tf.Tensor:
    """Maps [T, B] and [T, B] to G[t] = rewards[t] + discounts[t] G[t + 1], with G[T] = 0.

    >>> discounted_sums(tf.ones([3, 1]), tf.fill([3, 1], 0.5))[:, 0].numpy().tolist()
    [1.75, 1.5, 1.0]
    """
    tf.debugging.assert_shapes([(rewards, "TB"), (discounts, "TB")])
    return tf.scan(
        lambda later, now: now[0] + now[1] * later,
        (rewards, discounts),
        tf.zeros_like(rewards[0]),
        reverse=True,
    )
