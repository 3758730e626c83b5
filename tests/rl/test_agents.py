import functools

import gymnasium
import keras
import numpy as np
import pytest

import mldg_tf
from mldg_tf import UserError, rl
from mldg_tf.rl.episodes import DomainBatches
from tests import samples

POLES = rl.CartPole({length: {"length": length} for length in (0.5, 1, 2)}, max_steps=100)


def trained(kind, domains=POLES, rate=0.02, steps=60, hidden=(16,), callbacks=(), **options):
    keras.utils.set_random_seed(0)
    agent = kind(domains.network(hidden), **options)
    agent.compile(keras.optimizers.Adam(rate))
    agent.fit(domains, steps_per_epoch=steps, verbose=0, callbacks=list(callbacks))
    return agent


@pytest.mark.parametrize(
    "kind",
    [
        rl.MLDG,
        rl.UndoBias,
        *(pytest.param(k, marks=pytest.mark.slow) for k in (rl.All, rl.RandomSource)),
    ],
)
def test_learns_saves_and_exports(kind, tmp_path):
    hooks = [
        keras.callbacks.ModelCheckpoint(tmp_path / "a.keras"),
        keras.callbacks.TensorBoard(tmp_path),
    ]
    agent = trained(kind, callbacks=hooks)
    assert agent.jit_compile
    assert rl.play(agent.act, rl.CartPole({"new": {"length": 1.5}}, 100))["new"]["score"] > 90
    loaded = keras.saving.load_model(tmp_path / "a.keras")
    np.testing.assert_array_equal(samples.flat(loaded), samples.flat(agent))
    loaded.export(tmp_path / "policy")
    exported = mldg_tf.evaluate(tmp_path / "policy")["targets"]
    assert {n: t["score"] for n, t in exported.items()} == {
        n: t["score"] for n, t in rl.play(agent.act, POLES).items()
    }


@pytest.mark.slow
def test_q_learning_gets_the_car_up_an_unseen_mountain():
    cars = rl.MountainCar({g: {"gravity": g} for g in (0.0015, 0.002, 0.003)})
    algorithm = rl.QLearning(action_repeat=4, discount=0.97)
    hooks = [mldg_tf.callbacks.WeightAveraging(0.5), mldg_tf.callbacks.GradientAlignment(1)]
    agent = trained(rl.MLDG, cars, 0.003, 1500, (64, 64), hooks, algorithm=algorithm)
    assert rl.play(agent.act, rl.MountainCar({"new": {}}))["new"]["failure_rate"] == 0
    assert -1 <= agent.history.history["grad_cosine"][0] <= 1


def test_random_source_plays_one_source_as_much_as_all_play_in_total():
    agent = rl.RandomSource(POLES.network())
    played = [agent.make_episodes(POLES, 4, None).block(seed, 0, 5)["domain"] for seed in range(12)]
    assert all(len(np.unique(ids)) == 1 for ids in played)
    assert len(np.unique(played)) == 3
    assert played[0].shape == DomainBatches(POLES, 4, None).block(0, 0, 5)["domain"].shape


def test_undo_bias_moves_only_the_offsets_that_played_and_predicts_without_them():
    agent = rl.UndoBias(POLES.network((8,)), seed=0)
    agent.compile(keras.optimizers.SGD(0.1), jit_compile=False)
    agent.fit(POLES, steps_per_epoch=1, domains_per_batch=2, verbose=0)
    moved = np.abs(agent.parts.offsets[-1].numpy()).sum(axis=1) > 0
    assert set(np.flatnonzero(moved)) == set(DomainBatches(POLES, 2, 2).block(0, 0, 1)["domain"][0])
    seen = np.random.default_rng(0).normal(size=(9, 4))
    before = agent(seen)
    agent.parts.set_weights([w + 1 for w in agent.parts.get_weights()])
    np.testing.assert_array_equal(agent(seen), before)


class Target(gymnasium.Env):
    """Pays for an action near `goal` times the observation."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(0, 4, (1,))

    def __init__(self, goal):
        self.goal = goal

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.choice([-1, 1], 1).astype("float32")
        return self.seen, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.seen, -abs(action[0] - 2 - self.goal * self.seen[0]), False, False, {}


def targets(*goals):
    return rl.GymnasiumDomains(
        {goal: functools.partial(Target, goal) for goal in goals}, max_steps=2
    )


def test_continuous_actions_in_gymnasium_environments_are_learned_repeatably():
    first, second = (trained(rl.MLDG, targets(0.9, 1.1), steps=120) for _ in range(2))
    assert not first.jit_compile
    np.testing.assert_allclose(first.act([[-1], [1]]), [[1], [3]], atol=0.3)
    np.testing.assert_array_equal(samples.flat(first), samples.flat(second))
    assert first.evaluate(targets(1))["return"] > -0.6


@pytest.mark.parametrize(
    ("domains", "options", "message"),
    [
        (targets(1), {}, "at least 2 source domains"),
        (targets(1, np.nan), {}, "'nan' gave a NaN or infinite reward"),
        (targets(1, 2), {"algorithm": "q_learning"}, "discrete actions"),
        (POLES, {"algorithm": "sac"}, "ppo, reinforce, q_learning"),
    ],
)
def test_refusals(domains, options, message):
    with pytest.raises(UserError, match=message):
        trained(rl.MLDG, domains, steps=1, **options)


def test_an_export_deletes_no_other_files(tmp_path):
    agent = rl.All(POLES.network((4,)))
    agent.remember(POLES)
    for _ in range(2):
        agent.export(tmp_path / "policy")
    with pytest.raises(mldg_tf.UserError, match="other files"):
        agent.export(tmp_path)
    assert (tmp_path / "policy/saved_model.pb").exists()
