"""A user's network gets what it expects, and a changed network or method is another run."""

import keras
import numpy as np
import pytest

import mldg_tf
from mldg_tf import MLDG, Method, UserError, data
from mldg_tf.networks import identity
from mldg_tf.reporting import advice
from mldg_tf.study import run_folder
from tests.samples import TABLE_ROLES, blobs, table

layers = keras.layers
QUICK = {"method": "erm", "target": "site3"}


def test_padding_changes_no_answer(tmp_path):
    def build(shape, outputs):
        body = [layers.Masking(), layers.Dense(4), layers.GlobalAveragePooling1D()]
        return keras.Sequential([keras.Input(shape), *body, layers.Dense(outputs)])

    x, y, site = blobs(4)
    series = np.repeat(x[:, None] + 3, 6, axis=1)
    mldg_tf.train(data.from_arrays(series, y, site), build, steps=10, output_dir=tmp_path, **QUICK)
    model = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(
        model(series * (np.arange(6) < 2)[:, None]), model(series), atol=1e-5
    )


@pytest.mark.parametrize("activation", ["relu", "sigmoid"])
def test_a_bounded_output_reaches_large_labels(activation, tmp_path):
    def build(shape, outputs):
        return keras.Sequential([keras.Input(shape), layers.Dense(outputs, activation)])

    x, _, site = blobs(4)
    options = {"steps": 300, "learning_rate": 0.02, "output_dir": tmp_path, **QUICK}
    with pytest.raises(UserError, match="nothing below 0"):
        mldg_tf.train(data.from_arrays(x, x[:, 0], site), build, **options)
    assert (
        mldg_tf.train(data.from_arrays(x, 900 + 50 * x[:, 0], site), build, **options)["mean"] < 25
    )


def test_values_that_code_refers_to_are_part_of_its_identity():
    def network(gain):
        return keras.Sequential([keras.Input([2]), layers.Lambda(lambda x: x * gain)])

    def method(rate):
        class Own(mldg_tf.ERM):
            def progress(self):
                return rate

        return Method(Own)

    first, same, other = (identity.architecture(network(np.full(2, g))) for g in (1, 1, 2))
    assert first == same != other
    assert method(1).key == method(1).key != method(2).key


def test_a_winner_outside_the_registry_heads_the_report_with_its_command():
    mine = {"wide": Method(MLDG, {"num_meta_test": 2}), "own": Method(type("Own", (MLDG,), {}))}
    dataset = data.from_arrays(*blobs())
    for name, words in (("wide", "--method=mldg --num_meta_test=2"), ("own", "mldg_tf.train(")):
        result = {
            "methods": {name: {"against_baseline": {"verdict": "better", "gain": 1}}},
            "config": {"selection": "source_validation"},
            "metric": "accuracy",
            "baseline": "erm",
        }
        trials = [mldg_tf.study.records.Trial(name, (), 0, None, criterion=1.0)]
        result["recommendation"] = advice.recommend(result, trials, mine, dataset, {})
        assert advice.headline(result) == f"{name} is better than erm on this data: use {name}."
        assert words in result["recommendation"]["command"]


def test_targets_and_files_with_dots_get_folders_of_their_own():
    parts = [
        ("t.v1.csv", "0.5"),
        ("t.v1.csv", "0.7"),
        ("t.v2.csv.gz", "0.5"),
        ("t", "a b"),
        ("t", "a/b"),
    ]
    paths = {run_folder.default_path(run_folder.stem(name), target) for name, target in parts}
    assert len(paths) == 5
    assert {path.parent.name for path in paths} == {"runs"}


def test_functions_take_read_options_and_say_what_they_cannot_take(tmp_path):
    table().to_csv(tmp_path / "t.csv", index=False)
    result = mldg_tf.train(tmp_path / "t.csv", steps=1, output_dir=tmp_path, **QUICK, **TABLE_ROLES)
    assert result["config"]["label_column"] == "outcome"
    x, y, site = blobs()
    with pytest.raises(UserError, match="from_arrays"):
        mldg_tf.train(x)
    with pytest.raises(UserError, match="one array"):
        data.from_arrays([x, x[:, :2]], y, site)
    with pytest.raises(UserError, match="channels"):
        mldg_tf.train(data.from_arrays(np.ones((120, 3, 64)), y, site))
