"""Mountain car, with the mountain's height as the domain."""

from typing import Any, ClassVar

import gymnasium
import tensorflow as tf

from mldg_tf.rl.physics import Physics, with_attributes

LEFT, RIGHT, GOAL = -1.2, 0.6, 0.5
_FORCE, _TOP_SPEED = 0.001, 0.07


class MountainCar(Physics):
    """Gymnasium's MountainCar. Its slope enters only times `gravity`, which is thus the height."""

    defaults: ClassVar = {"gravity": 0.0025}
    start_bounds = ((-0.6, 0.0), (-0.4, 0.0))
    ending_is_success = True

    @staticmethod
    def step(
        state: list[tf.Tensor], action: tf.Tensor, *parameters: tf.Tensor
    ) -> tuple[list[tf.Tensor], float, tf.Tensor]:
        (x, speed), (gravity,) = state, parameters
        speed += _FORCE * (tf.cast(action, x.dtype) - 1) - gravity * tf.cos(3 * x)
        speed = tf.clip_by_value(speed, -_TOP_SPEED, _TOP_SPEED)
        x = tf.clip_by_value(x + speed, LEFT, RIGHT)
        speed = tf.where(x <= LEFT, tf.maximum(speed, 0), speed)
        return [x, speed], -1.0, (x >= GOAL) & (speed >= 0)

    @staticmethod
    def gymnasium_env(max_steps: int, **parameters: float) -> gymnasium.Env[Any, Any]:
        return with_attributes("MountainCar-v0", max_steps, parameters)
