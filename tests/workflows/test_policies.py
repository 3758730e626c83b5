import functools

import gymnasium
import pytest

import mldg_tf
from mldg_tf import rl
from mldg_tf.learners import policies
from mldg_tf.study.policies import PolicyRecipe, PolicyRunner
from mldg_tf.study.records import Job

QUICK = {"algorithm": rl.PPO(epochs=1, minibatches=2), "steps": 10, "episodes_per_domain": 2}


def test_train_searches_without_the_target_and_exports_what_it_scored(tmp_path, monkeypatch):
    domains, trained_in = rl.Pendulum({g: {"g": g} for g in (2, 4, 6, 8)}, 20), []
    fit = rl.All.fit
    monkeypatch.setattr(
        rl.All, "fit", lambda a, d, **k: trained_in.append(d.names) or fit(a, d, **k)
    )
    result = mldg_tf.train(domains, target="6", trials=2, output_dir=tmp_path, **QUICK)
    assert trained_in == [["2", "8"], ["2", "8"], ["2", "4", "8"]]
    played = mldg_tf.evaluate(tmp_path)["targets"]["6"]
    assert (played["role"], played["score"]) == ("held-out", pytest.approx(result["mean"]))
    assert "Estimated return" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_compare_on_a_dict_of_factories(tmp_path):
    make = functools.partial(gymnasium.make, "Pendulum-v1", max_episode_steps=10)
    factories = {g: functools.partial(make, g=g) for g in (2.0, 4.0, 6.0)}
    result = mldg_tf.compare(factories, seeds=1, trials=1, output_dir=tmp_path, **QUICK)
    assert list(result["methods"]["mldg"]["targets"]) == ["2.0", "4.0", "6.0"]
    assert result["recommendation"]["method"] in (tmp_path / "report.html").read_text()
    assert mldg_tf.evaluate(tmp_path, environment="Pendulum-v1", episodes=1)["mean"] < 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mldg", "rl-undo-bias"])
def test_a_run_with_ppo_does_not_depend_on_earlier_ones(name):
    domains, method = rl.Pendulum({g: {"g": g} for g in (2, 4, 6)}, 20), policies.BY_NAME[name]
    runner = PolicyRunner(domains, PolicyRecipe(hidden=(4,), learning_rate=0.01, **QUICK))
    first, _, again = (
        runner.run(Job(method, runner.default_settings(method), seed, ("4",))) for seed in (0, 1, 0)
    )
    assert first == again


def test_every_method_tries_the_same_rates_and_mldg_its_split_and_step():
    tried = {
        name: [method.rung(method.default_settings(0.01), n, 0) for n in range(policies.RUNGS)]
        for name, method in policies.BY_NAME.items()
    }
    assert all(
        [s["learning_rate"] for s in own[:3]] == [0.01, 0.03, 0.0033] for own in tried.values()
    )
    assert {(s["meta_test_share"], s["alpha"]) for s in tried["mldg"]} == {
        (1 / 3, 0.05),
        (0.5, 0.25),
    }


def test_families_and_refusals():
    assert isinstance(rl.family("Pendulum-v1", g=[2, 4], m=[1, 2]), rl.Pendulum)
    assert not rl.family("MountainCar-v0", goal_velocity=[0, 0.01]).in_tensorflow
    with pytest.raises(mldg_tf.UserError, match="Could not make Pendulum-v1"):
        rl.family("Pendulum-v1", height=[1])
    with pytest.raises(mldg_tf.UserError, match="backbone cannot be used with environments"):
        mldg_tf.train(rl.family("Pendulum-v1", g=[2, 4]), backbone="cnn")
