import gymnasium
import numpy as np
import pytest
import tensorflow as tf

from mldg_tf import UserError, rl
from mldg_tf.experiments.mountain_car import push_along_the_velocity
from mldg_tf.rl.rollout import roll_out

FAMILIES = [
    rl.CartPole({"usual": {}, "long": {"length": 4.5}, "heavy": {"length": 2.5, "cart_mass": 3}}),
    rl.MountainCar({"low": {"gravity": 0.0015}, "usual": {}, "high": {"gravity": 0.0035}}),
]


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: type(family).__name__)
def test_each_step_equals_gymnasium(family):
    random = np.random.default_rng(0)
    for name, parameters in zip(family.names, family.parameters, strict=True):
        env, steps = family.make(name), []
        seen, _ = env.reset(seed=0)
        for _ in range(900):
            swing = isinstance(family, rl.MountainCar) and random.random() < 0.9
            action = (
                push_along_the_velocity(seen[None])[0]
                if swing
                else random.integers(family.actions.size)
            )
            reached, reward, terminated, truncated, _ = env.step(action)
            steps.append((seen, action, reached, reward, terminated))
            seen = env.reset()[0] if terminated or truncated else reached
        seen, action, reached, reward, terminated = map(np.array, zip(*steps, strict=True))
        state, gained, finished = family.step(tf.unstack(seen, axis=1), action, *parameters)
        np.testing.assert_allclose(np.transpose(state), reached, atol=2e-6)
        np.testing.assert_array_equal(finished, terminated)
        assert terminated.any()
        assert (reward == gained).all()


@pytest.mark.parametrize(
    "family",
    [
        rl.Pendulum({"usual": {}, "other": {"g": 4, "m": 0.7, "l": 1.3}}),
        rl.Acrobot(
            {"usual": {}, "other": {"link_mass_1": 0.6, "link_mass_2": 0.4, "link_length_1": 1.2}}
        ),
        rl.HintedCartPole({"a": {"wiring": 65535}, "b": {"wiring": 21_901}}),
    ],
    ids=lambda family: type(family).__name__,
)
def test_steps_and_observations_equal_gymnasium_from_its_hidden_state(family):
    for name, parameters in zip(family.names, family.parameters, strict=True):
        env, steps = family.make(name), []
        env.reset(seed=0)
        env.action_space.seed(0)
        for _ in range(600):
            state, action = np.array(env.unwrapped.state), env.action_space.sample()
            if isinstance(family, rl.Acrobot):  # It swings up.
                action = 2 * int(state[3] > 0)
            steps.append((state, action, *env.step(action)[:3]))
            if steps[-1][-1]:
                env.reset()
        state, action, reached, reward, terminated = map(np.array, zip(*steps, strict=True))
        each = [tf.fill([600], value) for value in parameters]
        moved, gained, finished = family.step(tf.unstack(np.float32(state), axis=1), action, *each)
        np.testing.assert_allclose(np.transpose(family.observe(moved, *each)), reached, atol=1e-4)
        np.testing.assert_allclose(gained, reward, atol=1e-4)
        np.testing.assert_array_equal(finished, terminated)
        assert terminated.any() or family.ending_is_success is None


def test_cartpole_in_gymnasium_has_no_stale_masses():
    env = FAMILIES[0].make("heavy")
    env.reset()
    env.unwrapped.state = np.zeros(4)
    # At rest, by hand: push = 10 / 3.1, and the pole turns at -push / (2.5 (4/3 - 0.1 / 3.1)).
    turning = -(10 / 3.1) / (2.5 * (4 / 3 - 0.1 / 3.1))
    expected = [0, 0.02 * (10 / 3.1 - 0.25 * turning / 3.1), 0, 0.02 * turning]
    np.testing.assert_allclose(env.step(1)[0], expected, atol=1e-7)


@pytest.mark.parametrize("repeat", [1, 3])
@pytest.mark.parametrize("compiled", [True, False], ids=["tensorflow", "gymnasium"])
def test_an_idle_car_is_truncated_at_exactly_the_limit(compiled, repeat):
    car = rl.MountainCar({"usual": {}}, max_steps=20)
    domains = car if compiled else rl.GymnasiumDomains(car.factories)
    batch = {"domain": tf.constant([0]), "parameters": tf.constant(domains.parameters)}
    started = domains.start(batch, 2, 25, repeat, tf.constant([0, 0]))
    rollout = roll_out(started, lambda *_: tf.ones([2], tf.int32), domains.actions, 25)
    last = -(-20 // repeat) - 1
    assert np.argmax(rollout.ended, axis=0).tolist() == [last, last]
    assert not np.any(rollout.terminated)
    assert rollout.first_returns().numpy().tolist() == [-20, -20]
    assert np.all(rollout.observations[last + 1, :, 1] == 0)
    assert np.all(rollout.reached[last, :, 1] != 0)
    assert rl.play(lambda seen: np.ones(len(seen), int), car, 2)["usual"] == {
        "score": -20,
        "examples": 2,
        "failure_rate": 1,
    }


def test_refuses_different_spaces_and_wrong_parameters():
    with pytest.raises(UserError, match=r"same spaces.*'pole'.*'car'"):
        rl.GymnasiumDomains(
            {
                "pole": lambda: gymnasium.make("CartPole-v1"),
                "car": lambda: gymnasium.make("MountainCar-v0"),
            }
        )
    with pytest.raises(UserError, match="length, cart_mass"):
        rl.CartPole({"a": {"height": 1}})
