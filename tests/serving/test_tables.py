"""A table gets one answer by every route, an export holds none of it, and new input is checked."""

import zipfile

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import mldg_tf
from mldg_tf import UserError, data, files, learners
from mldg_tf.pipeline.recipe import Recipe
from mldg_tf.study.records import Job
from mldg_tf.study.runs import Runner
from tests.samples import TABLE_ROLES, blobs, table

ROLES = {"label_column": "y", "domain_column": "site", "categorical_columns": ["code"]}
SPELLINGS = {
    "weight": ["{:.1f}".format, "{:.1f} kg".format, " {:.2f}KG".format],
    "price": ["{:.2f}".format, "${:,.2f}".format],
    "share": ["{:.2f}".format, "{:.0%}".format],
    "clock": ["{:.0f}".format, "{:.1f}".format],
    "smoker": [str, lambda v: "NY"[v], lambda v: ("FALSE", "true")[v]],
    "code": [str, "{:05}".format, "{:.1f}".format],
    "ward": [str, str.upper, lambda v: v.replace(" ", "  ").replace("é", "e\u0301")],
    "day": [
        f"{{:{form}}}".format for form in ("%F", "%d/%m/%Y", "%m/%d/%y", "%d %b %Y", "%d.%m.%Y")
    ],
}


def patients(seed=0, rows=240):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "weight": random.normal(75, 12, rows).round(1),
            "price": random.uniform(500, 2500, rows).round(2),
            "share": random.uniform(0.2, 0.8, rows).round(2),
            "clock": 1.7e9 + random.integers(50, size=rows),
            "smoker": random.integers(2, size=rows),
            "code": random.choice([212, 2139, 94110], rows),
            "ward": random.choice(["Médecine nord", "Intensive care"], rows),
            "day": pd.Timestamp("2023-01-01")
            + pd.to_timedelta(random.integers(500, size=rows), "D"),
        }
    )
    risk = (frame.weight - 75) / 12 + 2 * frame.smoker - 1 + 2 * (frame.ward < "J") - 1
    return frame.assign(site=np.arange(rows) % 4, y=np.where(risk > 0, "ill", "well"))


def spelled(frame, choice, gap):
    cells = {n: frame[n].map(ways[choice[n] % len(ways)]) for n, ways in SPELLINGS.items()}
    return frame.assign(
        **{n: c.mask(np.arange(len(c)) % 17 == i, gap) for i, (n, c) in enumerate(cells.items())}
    )


CHOICES = st.fixed_dictionaries(dict.fromkeys(SPELLINGS, st.integers(0, 29)))
GAPS = st.sampled_from(["", "NA", "?", "null"])


@settings(max_examples=2)
@given(st.integers(0, 99), CHOICES, CHOICES, GAPS, GAPS)
def test_one_answer_by_every_route(tmp_path_factory, seed, first, second, gap, other_gap):
    folder, frame = tmp_path_factory.mktemp("routes"), patients(seed)
    (cells := spelled(frame, first, gap)).to_csv(folder / "t.csv", index=False)
    dataset, erm = data.load(folder / "t.csv", **ROLES), learners.BY_NAME["erm"]
    runner = Runner(dataset, Recipe(steps=10))
    trained, _ = runner.train(Job(erm, runner.default_settings(erm), 0, ()))
    expected = trained.answer(dataset.kind, np.arange(len(frame)))
    assert 0.05 < expected.std() < 0.49, "a constant or saturated answer would hide a difference"
    mldg_tf.train(dataset, method="erm", trials=1, steps=10, folds=0, output_dir=folder)

    spelled(frame, second, other_gap).to_csv(folder / "new.csv", index=False)
    found = [
        mldg_tf.predict(folder, source)["answers"].filter(like="probability")
        for source in (folder / "t.csv", folder / "new.csv", cells)
    ]
    served = tf.saved_model.load(folder / "saved_model")
    signature = served.signatures["serving_default"]
    raw = {
        name: tf.constant(
            list(cells[name]) if spec.dtype == tf.string else pd.to_numeric(cells[name], "coerce"),
            spec.dtype,
        )
        for name, spec in signature.structured_input_signature[1].items()
    }
    found += [
        signature(**raw)["probabilities"],
        keras.saving.load_model(folder / "model.keras")(raw),
    ]
    np.testing.assert_allclose(found, [expected] * len(found), atol=1e-5)
    with pytest.raises(tf.errors.InvalidArgumentError, match="soon"):
        signature(**{**raw, "day": tf.fill([len(frame)], "soon")})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("run"), patients(rows=800)
    frame["chart"] = [f"{row:04}" for row in range(800)]
    mldg_tf.train(
        frame, id_column="chart", method="erm", trials=1, folds=0, output_dir=folder, **ROLES
    )
    return folder


def test_an_export_holds_no_cell(run):
    blobs = [path.read_bytes() for path in (run / "saved_model").rglob("*") if path.is_file()]
    with zipfile.ZipFile(run / "model.keras") as archive:
        text = b"".join([*blobs, *map(archive.read, archive.namelist())]).lower()
    frame = patients(rows=800)
    for cell in ("decine", "intensive", '"94110"', "2023-", frame.price.max(), frame.price.min()):
        assert str(cell).encode() not in text


def test_a_dica_model_holds_no_example(tmp_path):
    x, y, site = blobs()
    model = mldg_tf.baselines.DICA(keras.Sequential([keras.Input([4]), keras.layers.Dense(3)]))
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x, y, domains=site, verbose=0)
    landmarks = model.parts.projection.landmarks.numpy()
    assert np.abs(landmarks[:, None] - x).max(axis=2).min() > 1e-2


def test_an_ordinary_site_passes_with_its_ids(run):
    new = patients(1).assign(weight=lambda f: f.weight + 8, chart="007", site="new")
    new.loc[:4, "ward"] = "Oncology"
    result = mldg_tf.predict(run, new.assign(day=new.day + pd.Timedelta(days=900)))
    assert set(result["answers"]["chart"]) == {"007"}
    assert result["shift"]["ward"] == {"rows": 240, "unseen": 5}
    assert any("'ward', 5 of 240" in note for note in result["notes"])
    assert mldg_tf.predict(run, new[:1].assign(weight=np.nan))["rows"] == 1


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("weight", lambda c: c * 2.2),
        ("weight", lambda c: c / 1000),
        ("weight", lambda c: -9),
        ("weight", lambda c: np.nan),
        ("smoker", lambda c: c + 1),
        ("ward", lambda c: c.str[0]),
    ],
)
def test_input_unlike_any_source_is_refused_by_name(run, tmp_path, column, change):
    new = patients(1).assign(site="new")
    new[column] = change(new[column])
    among_others = pd.concat([patients(2, 800), new])
    with pytest.raises(UserError, match=f"'new' .* '{column}' .*allow_shift"):
        mldg_tf.predict(run, among_others, tmp_path / "answers.csv")
    assert not any(tmp_path.iterdir())
    with pytest.raises(UserError, match=column):
        mldg_tf.evaluate(run, new)
    assert mldg_tf.evaluate(run, new, allow_shift=True)["targets"]["new"]["examples"] == 240


def test_a_column_that_is_not_relied_on_is_only_named(run):
    about = files.read_json(run / "saved_model/assets.extra/mldg_tf.json", files.EXPORT_FORMAT)
    assert about["profile"]["price"]["reliance"] < 0.1 < about["profile"]["weight"]["reliance"]
    assert mldg_tf.predict(run, patients(1).assign(price=np.nan))["shift"]["price"]["gaps"] == 240


def test_arrays_are_scaled_robustly_and_checked_too(tmp_path):
    x, y, site = blobs(4)
    x[:2, 0] = 1e9
    result = mldg_tf.train(
        data.from_arrays(x, y, site),
        method="erm",
        trials=1,
        target="site3",
        steps=50,
        output_dir=tmp_path,
    )
    assert result["mean"] > 0.9
    with pytest.raises(UserError, match=r"x\[\.\.\., 1\]"):
        mldg_tf.predict(tmp_path, x + np.float32([0, 500, 0, 0]))


def test_a_new_file_that_leaves_its_spelling_open_is_read_as_in_training(tmp_path):
    random = np.random.default_rng(0)
    mass, day = random.uniform(500, 2500, 200), pd.date_range("2024-01-01", periods=200)
    frame = pd.DataFrame({"mass": [f"{m:.1f} kg".replace(".", ",") for m in mass], "plain": 1.0})
    frame = frame.assign(day=day.strftime("%m/%d/%Y"), test=random.choice(["+", "-"], 200))
    frame = frame.assign(
        label=mass / 100 + day.month + (frame.test == "-"), domain=np.arange(200) % 2
    )
    mldg_tf.train(frame, method="linear", folds=0, output_dir=tmp_path)

    def answers(**cells):
        return list(mldg_tf.predict(tmp_path, frame[:2].assign(**cells))["answers"]["prediction"])

    assert answers(mass="1.250 kg") == answers(mass="1250 kg")
    assert answers(test="") == answers(test="unheard of") != answers(test="-")
    with pytest.raises(UserError, match="one unit"):
        answers(plain=["1 kg", "1 lb"])
    new = frame[:4].assign(day=["01/05/2024"] * 2 + ["25/05/2024"] * 2, domain=list("aabb"))
    whole, alone = (mldg_tf.evaluate(tmp_path, new, target=t)["targets"]["a"] for t in (None, "a"))
    assert whole == pytest.approx(alone)


def test_evaluate_says_where_one_class_would_score_as_well(tmp_path):
    frame = table()
    mldg_tf.train(frame, method="linear", folds=0, output_dir=tmp_path, **TABLE_ROLES)
    assert not any("commonest" in note for note in mldg_tf.evaluate(tmp_path, frame)["notes"])
    lopsided = frame[:50].assign(site="new", outcome=["low"] * 45 + ["mid"] * 5)
    assert "as accurate in: new (90%)" in mldg_tf.evaluate(tmp_path, lopsided)["notes"][-1]
