"""Where Gymnasium documents a behaviour, agents keep to it."""

import functools

import gymnasium
import keras
import numpy as np
import pytest
from gymnasium import spaces

from mldg_tf import UserError, rl


class Strict(gymnasium.Env):
    def __init__(self, keys, actions):
        self.observation_space = spaces.Dict([(key, spaces.Box(0, 9, (1,))) for key in keys])
        self.action_space = actions

    def reset(self, *, seed=None, options=None):
        return {"a": np.float32([1]), "b": np.float32([2])}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.reset()[0], float(action[0]), False, False, {}


def limited(keys, actions):
    return gymnasium.wrappers.TimeLimit(Strict(keys, actions), 3)


@pytest.mark.parametrize(
    "actions", [spaces.Box(-2, 3, (1,), int), spaces.Box(-0.1, 0.1, (1,), float)]
)
def test_dicts_boxes_and_a_time_limit_by_hand(actions):
    domains = rl.GymnasiumDomains({k: functools.partial(limited, k, actions) for k in ("ab", "ba")})
    assert domains.max_steps == 3
    assert [domains.make(name).reset()[0].tolist() for name in domains.names] == [[1, 2]] * 2
    agent = rl.All(domains.network())
    agent.compile(keras.optimizers.SGD(100.0))
    agent.fit(domains, steps_per_epoch=2, verbose=0)
    assert actions.contains(agent.act([[1, 2]])[0])
    with pytest.raises(UserError, match="flat"):
        agent.act(Strict("ab", actions).reset()[0])


def test_a_factory_must_make_new_environments():
    only = gymnasium.make("Pendulum-v1")
    with pytest.raises(UserError, match="same environment"):
        rl.GymnasiumDomains({"a": lambda: only})


def test_a_regularizer_adds_its_gradient():
    def trained(penalty):
        start = keras.initializers.Constant(0.5)
        layer = keras.layers.Dense(2, kernel_initializer=start, kernel_regularizer=penalty)
        agent = rl.All(keras.Sequential([keras.Input([4]), layer]), seed=0)
        agent.compile(keras.optimizers.SGD(0.1))
        agent.fit(rl.CartPole({"a": {}}), steps_per_epoch=1, verbose=0)
        return layer.get_weights()[0]

    np.testing.assert_allclose(trained(None) - trained(keras.regularizers.L2(2)), 0.2, atol=1e-5)
