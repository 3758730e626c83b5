"""The acrobot, with its links' masses and the first one's length as the domain."""

import math
from typing import Any, ClassVar

import gymnasium
import tensorflow as tf

from mldg_tf.rl.physics import Physics, with_attributes, wrapped

_SECONDS, _GRAVITY, _CENTER, _INERTIA = 0.2, 9.8, 0.5, 1.0
_TOP_SPINS = (4 * math.pi, 9 * math.pi)


class Acrobot(Physics):
    """Gymnasium's Acrobot, which has the equations of Sutton and Barto's book."""

    defaults: ClassVar = {"link_mass_1": 1.0, "link_mass_2": 1.0, "link_length_1": 1.0}
    start_bounds = ((-0.1,) * 4, (0.1,) * 4)
    ending_is_success = True
    time_limit = 500

    @staticmethod
    def step(
        state: list[tf.Tensor], action: tf.Tensor, *parameters: tf.Tensor
    ) -> tuple[list[tf.Tensor], Any, tf.Tensor]:
        torque, start = tf.cast(action, state[0].dtype) - 1, tf.stack(state)
        slopes = [_rates(start, torque, *parameters)]
        for share in (0.5, 0.5, 1.0):  # The classical Runge-Kutta method.
            slopes.append(_rates(start + share * _SECONDS * slopes[-1], torque, *parameters))
        moved = start + _SECONDS / 6 * (slopes[0] + 2 * (slopes[1] + slopes[2]) + slopes[3])
        upper, lower = wrapped(moved[0]), wrapped(moved[1])
        spins = [tf.clip_by_value(moved[2 + i], -top, top) for i, top in enumerate(_TOP_SPINS)]
        is_up = -tf.cos(upper) - tf.cos(upper + lower) > 1
        return [upper, lower, *spins], tf.where(is_up, 0.0, -1.0), is_up

    @staticmethod
    def observe(state: list[tf.Tensor], *parameters: tf.Tensor) -> list[tf.Tensor]:
        return [*(f(angle) for angle in state[:2] for f in (tf.cos, tf.sin)), *state[2:]]

    @staticmethod
    def gymnasium_env(max_steps: int, **parameters: float) -> gymnasium.Env[Any, Any]:
        named = {name.upper(): value for name, value in parameters.items()}
        return with_attributes("Acrobot-v1", max_steps, named)


def _rates(state: tf.Tensor, torque: tf.Tensor, *parameters: tf.Tensor) -> tf.Tensor:
    (upper, lower, upper_spin, lower_spin), (mass_1, mass_2, length) = tf.unstack(state), parameters
    along, across = (mass_2 * length * _CENTER * f(lower) for f in (tf.cos, tf.sin))
    own = mass_2 * _CENTER**2 + _INERTIA
    shared = own + along
    total = mass_1 * _CENTER**2 + _INERTIA + mass_2 * length**2 + own + 2 * along
    lower_pull = mass_2 * _CENTER * _GRAVITY * tf.sin(upper + lower)
    upper_pull = (mass_1 * _CENTER + mass_2 * length) * _GRAVITY * tf.sin(upper) + lower_pull
    upper_pull -= across * lower_spin * (lower_spin + 2 * upper_spin)
    force = torque + shared / total * upper_pull - across * upper_spin**2 - lower_pull
    lower_turning = force / (own - shared**2 / total)
    upper_turning = -(shared * lower_turning + upper_pull) / total
    return tf.stack([upper_spin, lower_spin, upper_turning, lower_turning])
