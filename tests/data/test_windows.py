"""Recordings, from a long table to answers for windows."""

import keras
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage, stats

import mldg_tf
from mldg_tf import UserError, data
from mldg_tf.learners import series
from mldg_tf.learners.stock.base import Steps

ROLES = {
    "label_column": "gait",
    "domain_column": "who",
    "recording_column": "take",
    "time_column": "t",
}


def recordings(people=3, takes=12, length=64):
    random, t = np.random.default_rng(0), np.arange(length) / 10
    return pd.concat(
        (
            pd.DataFrame(
                {"who": f"p{who}", "take": take, "t": t, "gait": ["slow", "fast"][take % 2]}
            )
            .assign(x=np.sin((3 + 6 * (take % 2)) * t + random.uniform(0, 6)) + who)
            .assign(y=random.normal(size=length))
            for who in range(people)
            for take in range(takes)
        ),
        ignore_index=True,
    ).round(4)


@pytest.mark.parametrize("clock", [False, True])
def test_no_window_crosses_a_recording_a_label_or_a_gap(clock):
    frame = recordings(2, 2, 20).assign(y=lambda f: f.index**2.0)
    frame.loc[13:19, "gait"] = "fast"
    frame = frame.drop(index=25).sample(frac=1, random_state=0)
    if clock:
        frame["t"] = (pd.Timestamp("2024-03-13") + pd.to_timedelta(frame["t"], "s")).dt.strftime(
            "%F %T.%f"
        )
    dataset = data.load(frame, window=6, **ROLES)
    rows = np.sqrt(dataset.inputs[..., 1]).round()
    assert sorted(rows[:, 0]) == [0, 6, 13, 26, 32, 40, 46, 52, 60, 66, 72]
    assert (np.diff(rows) == 1).all()
    assert dataset.inputs.shape[2] == 2
    assert len(set(dataset.groups)) == 4  # Each person numbers the takes anew.


def test_patients_who_number_their_recordings_alike_are_kept_apart():
    frame = recordings(4, 2).assign(
        ward=lambda f: f["who"] < "p2", x=lambda f: f["who"].str[1].astype(int)
    )
    roles = {**ROLES, "domain_column": "ward", "window": 8}
    assert not data.load(frame, group_column="who", **roles).inputs[..., 0].std(axis=1).any()
    with pytest.raises(UserError, match="time starts again"):
        data.load(frame, drop_columns="who", **roles)


def test_what_cannot_be_cut_is_named():
    with pytest.raises(UserError, match="longest stretch has 64"):
        data.load(recordings(), window=65, **ROLES)
    with pytest.raises(UserError, match="column 'sample' has"):
        data.load(recordings().assign(sample=lambda f: f.index), window=8, **ROLES)
    with pytest.raises(UserError, match="both"):
        data.load(recordings(), **ROLES)


def test_a_summary_has_the_usual_statistics():
    x = np.random.default_rng(0).gamma(2, size=(5, 40, 2)).astype(np.float32)
    found, smoothed = np.hsplit(Steps([series.summary(40, 2)], (40, 2)).outputs(x), 2)
    means = np.stack([x[:, max(t - 3, 0) : t + 4].mean(1) for t in range(40)], axis=1)
    np.testing.assert_allclose(smoothed[:, 2:4], np.log(means.var(1)), atol=1e-3)
    expected = [x.mean(1), np.log(x.var(1)), stats.skew(x, 1), stats.kurtosis(x, 1, fisher=False)]
    np.testing.assert_allclose(found[:, :8], np.hstack(expected), atol=1e-3)
    np.testing.assert_allclose(found[:, -1], [np.corrcoef(own.T)[0, 1] for own in x], atol=1e-4)


def test_a_filters_strength_is_that_of_a_convolution():
    x = np.random.default_rng(0).normal(size=(3, 40, 1)).astype(np.float32)
    fitted = Steps([step := series.random_filters(40, 1)], (40, 1))
    fired = ndimage.correlate1d(x[..., 0], step[1]["kernels"][0, :, 0, 0], mode="nearest")
    strength = np.log(np.abs(fired).mean(axis=1) + 1e-3)
    np.testing.assert_allclose(fitted.outputs(x)[:, 0], strength, atol=1e-4)
    np.testing.assert_allclose(fitted.layer()(x), fitted.outputs(x), atol=1e-5)


def test_the_export_describes_a_series_and_predict_cuts_it_alike(tmp_path):
    frame = recordings()
    options = {"window": 32, "steps": 10, "target": "p1", "adaptable": True, **ROLES}
    result = mldg_tf.train(frame, output_dir=tmp_path / "run", **options)
    weights = {entry["candidate"]: entry["weight"] for entry in result["exported"]["leaderboard"]}
    assert weights["linear-summary"] > 0
    assert "forest-filters" in weights
    assert result["mean"] == mldg_tf.evaluate(tmp_path / "run", frame, target="p1")["mean"] == 1
    new = frame[frame["who"] == "p1"].reset_index(drop=True)
    found = mldg_tf.predict(tmp_path / "run", new.drop(columns=["gait", "who"]).iloc[:, ::-1])[
        "answers"
    ]
    assert found.loc[3, ["first_row", "last_row", "take", "t", "label"]].tolist() == [
        96,
        127,
        1,
        3.2,
        "fast",
    ]
    x = new[["x", "y"]].to_numpy(np.float32).reshape(-1, 32, 2)
    model = keras.saving.load_model(tmp_path / "run/model.keras")
    np.testing.assert_allclose(model(x), found.filter(like="probability"), atol=1e-5)
    some = new.assign(gait=new["gait"].where(new["take"] < 3))
    assert mldg_tf.adapt(tmp_path / "run", some, tmp_path / "adapted")["labels"] == 6


def test_an_unknown_label_is_not_averaged_into_its_window():
    frame = recordings(2, 2, 20).assign(gait=70.5)
    frame.loc[3, "gait"] = -999
    dataset = data.load(frame, window=10, **ROLES)
    assert dataset.labels.tolist() == [70.5] * 7
    assert any("-999" in note for note in dataset.notes)


def test_samples_stay_in_order_when_the_clocks_go_back():
    frame = recordings(2, 1, 40).assign(y=lambda f: f.index**2.0)
    times = pd.date_range("2024-10-27", periods=40, freq="5min", tz="UTC")
    frame["t"] = [*times.tz_convert("Europe/Berlin").astype(str)] * 2
    rows = np.sqrt(data.load(frame, window=10, **ROLES).inputs[..., 1]).round()
    assert rows.ravel().tolist() == list(range(80))
