import functools

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from mldg_tf import rl
from mldg_tf.rl.ppo import Critic
from mldg_tf.rl.rollout import Rollout
from mldg_tf.rl.scaling import RunningScale, normalising
from tests import samples
from tests.rl.test_meta_gradient import ALPHA, BETA, DOMAINS, gradient, outputs


class Dials(gymnasium.Env):
    """Two dials, each of which pays for one setting. The first follows the observation."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.MultiDiscrete([2, 3], start=[0, 5])

    def __init__(self, best=7):
        self.best = best

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.integers(2)
        return np.float32([1000 + self.side / 10]), {}  # Unreadable unless it is normalised.

    def step(self, action):
        assert action in self.action_space
        reward = float(action[0] == self.side) + float(action[1] == self.best)
        return self.reset()[0], reward, False, False, {}


def dials(*best):
    return rl.GymnasiumDomains({i: functools.partial(Dials, b) for i, b in enumerate(best)}, 8)


def test_learns_several_choices_from_unscaled_observations_and_reloads(tmp_path):
    keras.utils.set_random_seed(0)
    domains = dials(7, 7)
    agent = rl.All(domains.network((8,)), algorithm=rl.PPO(discount=0.1, minibatches=2))
    agent.compile(keras.optimizers.Adam(0.003))
    agent.fit(domains, steps_per_epoch=20, episodes_per_domain=8, verbose=0)
    assert agent.act([[1000.0], [1000.1]]).tolist() == [[0, 7], [1, 7]]
    agent.save(tmp_path / "a.keras")
    loaded = keras.saving.load_model(tmp_path / "a.keras")
    np.testing.assert_array_equal(samples.flat(loaded), samples.flat(agent))
    assert loaded.evaluate(domains, 2)["return"] == 16


def test_adapting_gives_a_better_agent_and_leaves_the_first_alone():
    keras.utils.set_random_seed(0)
    agent = rl.MLDG(dials(5).network(()), alpha=1e-6, algorithm=rl.Reinforce(discount=0.1))
    agent.compile(keras.optimizers.SGD(0.0))
    agent.network.layers[1].offset = -1000.0
    agent.fit(dials(5, 7), steps_per_epoch=1, episodes_per_domain=2, verbose=0)
    before = samples.flat(agent)
    for best in (5, 6):
        assert agent.adapt(dials(best), episodes=16, alpha=1.0).act([[1000.0]])[0, 1] == best
    np.testing.assert_array_equal(samples.flat(agent), before)


def test_advantages_stop_at_endings_and_go_on_past_time_limits():
    random, critic = np.random.default_rng(0), Critic((1,))
    seen, reached = random.normal(size=(2, 4, 1, 1)).astype("float32")
    rewards = np.float32([[1], [2], [3], [4]])
    terminated, ended = np.array([[0], [1], [0], [0]]) > 0, np.array([[0], [1], [1], [0]]) > 0
    rollout = Rollout(
        *map(tf.constant, (seen, np.zeros((4, 1), "int32"), reached, rewards, terminated, ended))
    )
    ppo = rl.PPO(discount=0.9, trace=0.5)
    found = ppo.experience(lambda _: tf.zeros([4, 1, 2]), critic, rollout, DOMAINS.actions, 1)
    now, later = critic(seen).numpy()[:, 0], critic(reached).numpy()[:, 0]
    gains = rewards[:, 0] + 0.9 * later * [1, 0, 1, 1] - now
    gains[0] += 0.45 * gains[1]
    np.testing.assert_allclose(found.returns[0], now + gains, atol=1e-5)
    np.testing.assert_allclose(found.advantages[0], (gains - gains.mean()) / gains.std(), atol=1e-5)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("variant", ["vanilla", "gc", "gn"])
def test_each_minibatch_follows_the_meta_gradient_of_the_clipped_objective(variant):
    updates = []

    class Recording(rl.MLDG):
        def tasks(self, batch):
            updates.append(
                (samples.flat(self.network), [np.asarray(f) for f in batch["experience"]])
            )
            return [batch]

    keras.utils.set_random_seed(0)
    layers = [keras.Input([4]), keras.layers.Dense(3, "tanh"), keras.layers.Dense(2)]
    ppo = rl.PPO(epochs=2, minibatches=2, clip=0.02, normalize=False)
    agent = Recording(keras.Sequential(layers), variant, ALPHA, BETA, algorithm=ppo, seed=0)
    agent.compile(keras.optimizers.SGD(1.0), run_eagerly=True)
    agent.fit(DOMAINS, steps_per_epoch=1, episodes_per_domain=4, verbose=0)
    assert len(updates) == 4
    theta, (seen, taken, before, gains, _) = updates[-1]

    def ratios(at, domains):
        logs = special.log_softmax(outputs(at, seen[domains]), axis=-1)
        return np.exp(
            np.take_along_axis(logs, taken[domains][..., None], -1)[..., 0] - before[domains]
        )

    def loss(domains, at):
        ratio = ratios(at, domains)
        return -np.minimum(ratio * gains[domains], ratio.clip(0.98, 1.02) * gains[domains]).mean()

    f, g = functools.partial(loss, slice(2)), functools.partial(loss, slice(2, 3))

    def objective(at):
        adapted = at - ALPHA * (f_grad := gradient(f, at, 1e-5))
        if variant == "vanilla":
            return f(at) + BETA * g(adapted)
        g_grad = gradient(g, at if variant == "gc" else adapted, 1e-5)
        cosine = f_grad @ g_grad / np.linalg.norm(f_grad) / np.linalg.norm(g_grad)
        return f(at) + BETA * (g(at) - ALPHA * cosine if variant == "gc" else g_grad @ g_grad)

    clipped = (ratios(theta, slice(2)) - 1) * np.sign(gains[:2]) > 0.02
    assert 0 < clipped.mean() < 1, "clipping must play a part"
    expected, found = gradient(objective, theta, 1e-5), theta - samples.flat(agent.network)
    assert np.linalg.norm(found - expected) < 1e-3 * np.linalg.norm(expected)


def test_running_scale_equals_the_statistics_of_all_that_it_saw():
    x, layer = (
        np.random.default_rng(0).normal(5, 3, (30, 2)).astype("float32"),
        RunningScale(1.0, 2.0),
    )
    np.testing.assert_allclose(layer(x), (x - 1) / 2, atol=1e-5)
    for part in (x[:7], x[7:]):
        layer.update(part)
    np.testing.assert_allclose(layer(x), (x - x.mean(0)) / x.std(0), atol=1e-5)


def test_normalising_starts_as_the_same_function_and_happens_once():
    own = keras.Sequential([keras.Input([4]), keras.layers.Dense(2)])
    seen = np.random.default_rng(0).normal(size=(5, 4)).astype("float32")
    for network in (DOMAINS.network(), own):
        wrapped = normalising(network)
        assert isinstance(wrapped.layers[0], RunningScale)
        np.testing.assert_allclose(wrapped(seen), network(seen), atol=1e-6)
        assert normalising(wrapped) is wrapped
