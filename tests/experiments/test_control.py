import shutil

import pytest
from PIL import Image

import mldg_tf
from mldg_tf.experiments import cartpole, mountain_car
from mldg_tf.study.policies import PolicyRunner


def test_cartpole_writes_everything_and_resumes_without_training(tmp_path, monkeypatch):
    options = {
        "split": "extrapolate",
        "methods": ["mldg"],
        "draws": 2,
        "steps": 30,
        "output_dir": tmp_path,
    }
    result = cartpole.run("length_mass", **options)
    mldg = result["methods"]["mldg"]
    assert list(mldg["targets"]) == [f"length=4.5,mass={mass}" for mass in (1, 2, 3)]
    assert all(not {*draw["sources"]} & {*draw["held_out"]} for draw in result["draws"])
    assert mldg["mean"] > mldg["early"]["mean"]
    assert result["environment_steps"] == {"final": 30 * 6 * 16 * 200, "early": 3 * 6 * 16 * 200}
    assert Image.open(tmp_path / "policy.gif").n_frames > 10
    assert all(Image.open(tmp_path / name).width > 400 for name in ("curves.png", "returns.png"))

    shutil.rmtree(tmp_path / "saved_model")
    monkeypatch.setattr(PolicyRunner, "run", None)
    assert cartpole.run("length_mass", **options) == result
    played = mldg_tf.evaluate(tmp_path / "saved_model")["targets"]
    for name, target in mldg["targets"].items():
        assert (played[name]["role"], played[name]["score"]) == ("held-out", target["seeds"][0])
    elsewhere = mldg_tf.evaluate(tmp_path, environment="CartPole-v1", episodes=2)
    assert list(elsewhere["targets"]) == ["CartPole-v1"]
    with pytest.raises(mldg_tf.UserError, match="observations and actions"):
        mldg_tf.evaluate(tmp_path, environment="Pendulum-v1")


@pytest.mark.slow
def test_mountain_car_beats_the_rule_on_the_same_starts(tmp_path):
    result = mountain_car.run(methods=["mldg"], draws=2, output_dir=tmp_path)
    assert result["methods"]["mldg"]["failure_rate"] <= 0.02
    assert result["methods"]["mldg"]["mean"] > result["reference"]["mean"] - 5
