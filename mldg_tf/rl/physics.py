"""Environments written in TensorFlow, with a domain's parameters as data."""

import abc
import copy
import functools
import numbers
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np
import tensorflow as tf

from mldg_tf.errors import UserError, check_choice
from mldg_tf.rl.environments import Environments, Outcome, Stepper

_STARTS_AHEAD = 16  # Start states drawn for each episode slot. A slot that needs more reuses them.


class Physics(Environments):
    """A subclass gives a pure `step`, and the Gymnasium environment that it matches.

    Args:
        domains: For each domain's name, the parameters that differ from the defaults.
        max_steps: The time limit of an episode. By default 200, and 500 for Acrobot.
    """

    in_tensorflow = True
    defaults: ClassVar[dict[str, float]]
    start_bounds: ClassVar[tuple[tuple[float, ...], tuple[float, ...]]]
    ending_is_success: ClassVar[bool | None] = None  # None if no episode ends by itself.
    time_limit: ClassVar[int] = 200

    def __init__(self, domains: Mapping[Any, Mapping[str, float]], max_steps: int | None = None):
        self.domains = {str(name): {**self.defaults, **given} for name, given in domains.items()}
        for name, values in self.domains.items():
            for key, value in values.items():
                check_choice(f"A parameter of {type(self).__name__}", key, self.defaults)
                if not (isinstance(value, numbers.Real) and 0 < float(value) < np.inf):
                    raise UserError(f"{key} must be positive. Received: {value} for {name!r}")
        make = functools.partial(
            functools.partial, self.gymnasium_env, max_steps or self.time_limit
        )
        super().__init__({name: make(**values) for name, values in self.domains.items()})
        self.parameters = np.array([list(v.values()) for v in self.domains.values()], np.float32)

    @staticmethod
    @abc.abstractmethod
    def step(
        state: list[tf.Tensor], action: tf.Tensor, *parameters: tf.Tensor
    ) -> tuple[list[tf.Tensor], Any, tf.Tensor]:
        """Returns the next state, the reward and whether the episode terminated. All are [B]."""

    @staticmethod
    def observe(state: list[tf.Tensor], *parameters: tf.Tensor) -> list[tf.Tensor]:
        """Returns what the agent sees of a state."""
        return state

    @staticmethod
    @abc.abstractmethod
    def gymnasium_env(max_steps: int, **parameters: float) -> gymnasium.Env[Any, Any]:
        """Returns Gymnasium's own environment with these parameters."""

    @property
    def program(self) -> Hashable:
        return type(self), self.max_steps

    def subset(self, names: Sequence[str]) -> Physics:
        chosen = copy.copy(self)  # Making every environment again would take longer than a run.
        chosen.names, chosen.domains = list(names), {name: self.domains[name] for name in names}
        chosen.factories = {name: self.factories[name] for name in names}
        chosen.parameters = self.parameters[list(map(self.names.index, names))]
        return chosen

    def describe(self) -> dict[str, Any]:
        return {
            "physics": type(self).__name__,
            "domains": self.domains,
            "max_steps": self.max_steps,
        }

    def start(
        self, domains: Mapping[str, tf.Tensor], each: int, steps: int, repeat: int, seed: tf.Tensor
    ) -> tuple[Any, tf.Tensor, Stepper]:
        parameters = tf.unstack(tf.repeat(domains["parameters"], each, axis=0), axis=1)
        count, (low, high) = parameters[0].shape[0], np.array(self.start_bounds, np.float32)
        starts = low + (high - low) * tf.random.stateless_uniform(
            [_STARTS_AHEAD, count, len(low)], seed
        )

        def seen(state: tf.Tensor) -> tf.Tensor:
            return tf.stack(self.observe(tf.unstack(state, axis=1), *parameters), axis=1)

        def stepper(carried: Any, action: tf.Tensor, index: tf.Tensor) -> tuple[Any, Outcome]:
            before, age = carried
            state, reward = tf.unstack(before, axis=1), tf.zeros([count])
            terminated = ended = tf.zeros([count], tf.bool)
            for _ in range(repeat):
                moved, gained, finished = self.step(state, action, *parameters)
                state = [tf.where(ended, old, new) for old, new in zip(state, moved, strict=True)]
                reward += tf.where(ended, 0.0, gained)
                terminated |= finished & ~ended
                age += 1
                ended = terminated | (age >= self.max_steps)
            reached = tf.stack(state, axis=1)
            after = tf.where(ended[:, None], starts[(index + 1) % _STARTS_AHEAD], reached)
            outcome = Outcome(seen(after), seen(reached), reward, terminated, ended)
            return (after, tf.where(ended, 0, age)), outcome

        return (starts[0], tf.zeros([count], tf.int32)), seen(starts[0]), stepper


def wrapped(angle: tf.Tensor) -> tf.Tensor:
    """Returns the same angle between -pi and pi."""
    return angle - 2 * np.pi * tf.round(angle / (2 * np.pi))


def with_attributes(
    name: str, max_steps: int, attributes: Mapping[str, float]
) -> gymnasium.Env[Any, Any]:
    env = gymnasium.make(name, max_episode_steps=max_steps, disable_env_checker=True)
    vars(env.unwrapped).update(attributes)
    return env
