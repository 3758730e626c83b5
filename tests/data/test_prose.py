import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.feature_extraction.text import TfidfVectorizer

import mldg_tf
from mldg_tf.data.checks import duplicates
from mldg_tf.data.columns import Category, Prose
from mldg_tf.networks import sentences
from tests import samples


def read(frame, **options):
    return mldg_tf.data.load(frame, **samples.TABLE_ROLES, **options).kind


def test_sentences_are_text_and_names_addresses_and_phrases_are_not():
    frame = samples.reviews()
    frame["who"] = [f"Ann Smith{i}" for i in frame.index]
    frame["address"] = [f"{i} Long Lane Old Town Kent" for i in frame.index]
    frame["answer"] = np.tile(["I agree with all of it", "I agree with none of it"], 60)
    found = {name: type(column) for name, column in read(frame).types.items()}
    assert found == {"review": Prose, "answer": Category}
    assert isinstance(read(frame, text_columns="who").types["who"], Prose)


def test_a_name_counts_only_as_a_whole_and_repeated_short_texts_have_words():
    frame = samples.reviews().rename(columns={"review": "pathology_report"})
    dataset = mldg_tf.data.load(frame, **samples.TABLE_ROLES)
    assert "as free text: 'pathology_report'" in dataset.notes[0]
    assert len(Prose().fit(pd.Series(["fever", "cough"] * 2, dtype="category"), True).hashes) == 2


def test_word_weights_match_scikit_learn_and_keep_no_word():
    texts = ["Good food, very good", "bad FOOD!", "very bad Zebediah", "good", ""]
    column = Prose().fit(pd.Series(texts, dtype="category"), standardize=True)
    ours = column.word_weights(tf.constant(texts)).numpy() / 3
    oracle = TfidfVectorizer(min_df=2, use_idf=True, norm=None)
    weights = np.log1p(oracle.fit_transform(texts).toarray() / oracle.idf_) * oracle.idf_
    weights /= np.maximum(np.linalg.norm(weights, axis=1, keepdims=True), 1e-9)
    np.testing.assert_allclose(ours @ ours.T, weights @ weights.T, atol=1e-4)
    assert len(column.hashes) == 4


def test_a_vector_does_not_depend_on_the_other_texts(tiny_bert):
    layer = sentences.load(tiny_bert)
    texts = ["good " * 500, "", "the café", "The cafe", *samples.reviews(100)["review"]]
    together = layer.vectors(texts).numpy()
    for index in (0, 1, 2, 200):
        np.testing.assert_allclose(layer.vectors([texts[index]])[0], together[index], atol=1e-5)
    np.testing.assert_allclose(together[2], together[3], atol=1e-6)
    assert layer.vectors(tf.constant([], tf.string)).shape == (0, 16)


def test_a_missing_encoder_names_the_way_without_one(tmp_path):
    with pytest.raises(mldg_tf.UserError, match="text_encoder=none"):
        sentences.load(str(tmp_path / "absent"))


@pytest.mark.parametrize("method", ["linear", pytest.param("auto", marks=pytest.mark.slow)])
def test_the_export_takes_raw_strings(tiny_bert, tmp_path, method):
    frame = samples.reviews().assign(age=np.random.default_rng(0).normal(size=120))
    options = {"text_encoder": tiny_bert, "target": "c", "method": method, **samples.TABLE_ROLES}
    result = mldg_tf.train(frame, output_dir=tmp_path, **options)
    assert result["mean"] > 0.9
    assert mldg_tf.evaluate(tmp_path, dataset=frame, target="c")["mean"] == result["mean"]
    inputs = {
        "review": tf.constant(["GOOD  food", "bad cafe", "n/a"]),
        "age": tf.zeros(3),
    }
    served = tf.saved_model.load(tmp_path / "saved_model").signatures["serving_default"](**inputs)
    assert served["label"].numpy().tolist()[:2] == [b"0", b"1"]
    stored = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(stored(inputs), served["probabilities"], atol=1e-5)


def test_copies_of_a_text_are_found_though_the_sources_have_copies_too():
    frame = samples.reviews()
    frame.loc[40:49, "review"] = frame.loc[80:89, "review"] = frame["review"][:10].to_numpy()
    dataset = mldg_tf.data.load(frame, **samples.TABLE_ROLES, text_encoder="none")
    assert duplicates.copies(dataset, dataset.rows_of("ab"), dataset.rows["c"]).sum() == 10
