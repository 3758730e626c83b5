"""The pendulum, with its gravity, mass and length as the domain."""

import math
from typing import Any, ClassVar

import gymnasium
import tensorflow as tf

from mldg_tf.rl.physics import Physics, with_attributes, wrapped

_SECONDS, _TOP_SPEED = 0.05, 8.0


class Pendulum(Physics):
    """Gymnasium's Pendulum, under its names for gravity, mass and length."""

    defaults: ClassVar = {"g": 10.0, "m": 1.0, "l": 1.0}
    start_bounds = ((-math.pi, -1.0), (math.pi, 1.0))

    @staticmethod
    def step(
        state: list[tf.Tensor], action: tf.Tensor, *parameters: tf.Tensor
    ) -> tuple[list[tf.Tensor], Any, tf.Tensor]:
        (angle, spin), (gravity, mass, length), torque = state, parameters, action[:, 0]
        cost = wrapped(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        turning = 1.5 * gravity / length * tf.sin(angle) + 3 * torque / (mass * length**2)
        spin = tf.clip_by_value(spin + _SECONDS * turning, -_TOP_SPEED, _TOP_SPEED)
        return [angle + _SECONDS * spin, spin], -cost, tf.zeros_like(cost, tf.bool)

    @staticmethod
    def observe(state: list[tf.Tensor], *parameters: tf.Tensor) -> list[tf.Tensor]:
        return [tf.cos(state[0]), tf.sin(state[0]), state[1]]

    @staticmethod
    def gymnasium_env(max_steps: int, **parameters: float) -> gymnasium.Env[Any, Any]:
        return with_attributes("Pendulum-v1", max_steps, parameters)
