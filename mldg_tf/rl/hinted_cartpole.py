"""Cart-pole with sensors that give the answer away, wired differently in each domain."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
import tensorflow as tf

from mldg_tf.rl.cartpole import CartPole

WIRES = 16
_ADVICE = (0.5, 1.0, 15.0, 4.0)  # The gains of a controller that balances the pole.


class HintedCartPole(CartPole):
    """Adds 16 sensors that show which way to push, each with a sign of its own.

    The signs are the bits of the whole number `wiring`. In the sources, reading these sensors is
    the easiest way to balance. Under a new wiring, the same reading may push the wrong way.
    """

    defaults: ClassVar = {**CartPole.defaults, "wiring": 1.0}

    @staticmethod
    def step(
        state: list[tf.Tensor], action: tf.Tensor, *parameters: tf.Tensor
    ) -> tuple[list[tf.Tensor], float, tf.Tensor]:
        return CartPole.step(state, action, *parameters[:2])

    @staticmethod
    def observe(state: list[tf.Tensor], *parameters: tf.Tensor) -> list[tf.Tensor]:
        hint = tf.tanh(sum(gain * value for gain, value in zip(_ADVICE, state, strict=True)))
        signs = 2 * (tf.floor(parameters[2][:, None] / 2.0 ** np.arange(WIRES)) % 2) - 1
        return [*state, *tf.unstack(hint[:, None] * signs, axis=1)]

    @staticmethod
    def gymnasium_env(max_steps: int, **parameters: float) -> gymnasium.Env[Any, Any]:
        signs = 2 * (int(parameters.pop("wiring")) >> np.arange(WIRES) & 1) - 1
        env = CartPole.gymnasium_env(max_steps, **parameters)
        assert isinstance(env.observation_space, gymnasium.spaces.Box)
        high = np.append(env.observation_space.high, np.ones(WIRES, np.float32))

        def observe(state: np.ndarray) -> np.ndarray:
            return np.append(state, np.tanh(state @ _ADVICE) * signs).astype(np.float32)

        return gymnasium.wrappers.TransformObservation(
            env, observe, gymnasium.spaces.Box(-high, high)
        )
