"""What an agent needs from a learning algorithm: how to explore, and a loss on a rollout."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from mldg_tf.errors import UserError, check_at_least
from mldg_tf.rl.rollout import Rollout
from mldg_tf.rl.spaces import Actions

Network = Callable[[tf.Tensor], tf.Tensor]  # From observations [T, B, ...] to outputs [T, B, K].
Chooser = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]  # From outputs and decision index to actions.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Algorithm(abc.ABC):
    """The settings that every algorithm has.

    Attributes:
        discount: For each decision.
        action_repeat: In training, each action is held for this many steps. A trained policy
            decides at every step.
    """

    discount: float = 0.99
    action_repeat: int = 1

    def __post_init__(self) -> None:
        check_at_least(1, action_repeat=self.action_repeat)
        if not 0 < self.discount <= 1:
            raise UserError(f"`discount` must lie in (0, 1]. Received: discount={self.discount}")

    def prepared(self, network: keras.Model) -> keras.Model:
        """Returns the network that an agent holds, given the user's."""
        return network

    def check(self, actions: Actions) -> None:  # noqa: B027
        """Refuses actions that the algorithm does not suit."""

    @abc.abstractmethod
    def explorer(
        self, actions: Actions, shape: tuple[int, int], seed: tf.Tensor, step: tf.Tensor
    ) -> Chooser:
        """Draws the noise for a rollout [T, B] at a training step, and returns how to act on it."""

    def loss(
        self, network: Network, fixed: Network, rollout: Rollout, actions: Actions, each: int
    ) -> tf.Tensor:
        """Returns a scalar in which only `network` carries gradients.

        `fixed` is the agent's network at theta, as a constant. Each domain has `each` slots.
        PPO has a loss on stored experience in its place.
        """
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Algorithm:
        return cls(**config)
