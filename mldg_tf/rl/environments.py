"""A family of environments with the same spaces: one for each domain."""

import abc
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import keras
import numpy as np
import tensorflow as tf

from mldg_tf.engine.private import time_limit
from mldg_tf.errors import UserError
from mldg_tf.rl.spaces import Actions

Factory = Callable[[], gymnasium.Env[Any, Any]]
_LARGEST_BOUND = 1e6  # Gymnasium writes "unbounded" as a huge number too.


class Outcome(NamedTuple):
    """What one step gives for each of B episodes. An episode that ends starts again at once."""

    observation: tf.Tensor  # To act on next: after an ending, the new episode's first.
    reached: tf.Tensor  # What the action led to, ending or not.
    reward: tf.Tensor
    terminated: tf.Tensor
    ended: tf.Tensor  # Terminated, or truncated by a time limit.


Stepper = Callable[[Any, tf.Tensor, tf.Tensor], tuple[Any, Outcome]]


class Environments(abc.ABC):
    """The domains that an agent trains on or is scored in.

    Attributes:
        factories: For each domain's name, a function that makes its `gymnasium.Env`.
        max_steps: The longest episode.
        parameters: What the batch tells the step about each domain, as [domains, P].
    """

    in_tensorflow: bool

    def __init__(
        self, factories: Mapping[Any, Factory], max_steps: int | None = None, sort_keys: bool = True
    ):
        if (
            not isinstance(factories, Mapping)
            or not factories
            or not all(map(callable, factories.values()))
        ):
            raise UserError(
                "Environments come as a dict from each domain's name to a function that makes "
                f"its gymnasium.Env. Received: {factories!r}"
            )
        self.factories = {str(name): factory for name, factory in factories.items()}
        self.names = list(self.factories)
        spaces, limits, self._sort_keys = {}, [], sort_keys
        for name in self.names:
            with self.make(name) as env, self.make(name) as again:
                if env.unwrapped is again.unwrapped:
                    raise UserError(
                        f"The factory of {name!r} returns the same environment each time. It must "
                        "make a new one, since episodes run side by side."
                    )
                spaces[name] = (env.observation_space, env.action_space)
                limits.append(
                    max_steps or time_limit(env) or getattr(env.spec, "max_episode_steps", None)
                )
        self.observation_space, action_space = spaces[self.names[0]]
        for name, (observations, actions) in spaces.items():
            if observations.shape != self.observation_space.shape or actions != action_space:
                raise UserError(
                    f"All domains must have the same spaces. Received: {spaces[self.names[0]]} for "
                    f"{self.names[0]!r}, and {spaces[name]} for {name!r}"
                )
        if None in limits:
            raise UserError("An environment has no time limit, so `max_steps` is needed.")
        self.actions = Actions.of(action_space)
        self.max_steps: int = max(filter(None, limits))
        self.parameters = np.zeros((len(self.names), 0), np.float32)

    def make(self, name: str) -> gymnasium.Env[Any, Any]:
        """Returns a domain's environment, with observations that are not a Box flattened to one."""
        env = self.factories[name]()
        if not isinstance(env, gymnasium.Env):
            raise UserError(
                f"The function for {name!r} must return a gymnasium.Env. Received: {env!r}"
            )
        if isinstance(space := env.observation_space, gymnasium.spaces.Box):
            return env
        space = _sorted(space) if self._sort_keys else space
        flatten = functools.partial(gymnasium.spaces.flatten, space)
        return gymnasium.wrappers.TransformObservation(
            env, flatten, gymnasium.spaces.flatten_space(space)
        )

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return tuple(self.observation_space.shape or ())

    def network(self, hidden: tuple[int, ...] = (64, 64), activation: str = "relu") -> keras.Model:
        """Returns a dense policy or value network. Bounded inputs are scaled to [-1, 1]."""
        assert isinstance(self.observation_space, gymnasium.spaces.Box)
        low, high = (
            np.ravel(b).astype(float)
            for b in (self.observation_space.low, self.observation_space.high)
        )
        bounded = (high - low > 0) & (high - low < _LARGEST_BOUND)
        low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
        # Outputs start near zero, so that the first policy tries every action.
        small = keras.initializers.VarianceScaling(1e-3)
        return keras.Sequential(
            [
                keras.Input(self.observation_shape),
                keras.layers.Flatten(),
                keras.layers.Rescaling(
                    (2 / (high - low)).tolist(), ((low + high) / (low - high)).tolist()
                ),
                *(keras.layers.Dense(units, activation) for units in hidden),
                keras.layers.Dense(self.actions.outputs, kernel_initializer=small),
            ]
        )

    @property
    @abc.abstractmethod
    def program(self) -> Hashable:
        """Equal for families that one compiled step can serve."""

    @abc.abstractmethod
    def start(
        self, domains: Mapping[str, tf.Tensor], each: int, steps: int, repeat: int, seed: tf.Tensor
    ) -> tuple[Any, tf.Tensor, Stepper]:
        """Starts `each` episodes in every one of the batch's `domains`, for `steps` decisions.

        Returns the state, the observations, and a function from (state, actions, decision index)
        to the next state and an `Outcome`. It holds each action for `repeat` steps.
        """

    def subset(self, names: Sequence[str]) -> Environments:
        """Returns some of the domains."""
        raise NotImplementedError

    def raise_failure(self) -> None:  # noqa: B027
        """Raises what an environment raised inside a compiled step, if anything."""

    def describe(self) -> dict[str, Any]:
        """Returns what an export needs to make these environments again, if it can."""
        return {}


def _sorted(space: gymnasium.Space[Any]) -> gymnasium.Space[Any]:
    """Puts the keys of every Dict in order, so that all domains flatten alike."""
    if isinstance(space, gymnasium.spaces.Dict):
        return gymnasium.spaces.Dict([(k, _sorted(space[k])) for k in sorted(space, key=str)])
    if isinstance(space, gymnasium.spaces.Tuple):
        return gymnasium.spaces.Tuple(map(_sorted, space))
    return space
