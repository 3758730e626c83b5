import pickle

import numpy as np
import pytest
import sklearn
from sklearn import base, model_selection, pipeline, preprocessing
from sklearn.utils import estimator_checks

import mldg_tf
from mldg_tf import Classifier, Regressor, UserError
from tests.samples import blobs, reviews, table

EXEMPT = {
    "check_sample_weight_equivalence_on_dense_data": (
        "Rows are split and dealt into parts at random, so repeating one is not the same as "
        "weighing it. scikit-learn exempts its own forests for the same reason."
    ),
}
EXEMPT_WITH_NETWORKS = {
    "check_methods_sample_order_invariance": "It allows less than float32's rounding."
}


def test_the_order_of_rows_changes_a_networks_answers_only_by_rounding():
    x, y, site = blobs()
    model = Classifier("erm", trials=1, steps=10).fit(x, y, domains=site)
    np.testing.assert_allclose(
        model.predict_proba(x[::-1])[::-1], model.predict_proba(x), atol=1e-6
    )


@pytest.mark.parametrize(
    "estimator",
    [
        Classifier("linear"),
        pytest.param(Regressor("linear"), marks=pytest.mark.slow),
        pytest.param(Classifier(), marks=pytest.mark.slow),
        pytest.param(Regressor(), marks=pytest.mark.slow),
    ],
    ids=repr,
)
def test_scikit_learns_checks(estimator):
    exempt = EXEMPT | ({} if estimator.method else EXEMPT_WITH_NETWORKS)
    results = estimator_checks.check_estimator(
        estimator, expected_failed_checks=exempt, on_fail=None
    )
    assert {
        r["check_name"]: repr(r["exception"])[:300] for r in results if r["status"] == "failed"
    } == {}
    assert sum(result["status"] == "passed" for result in results) > 40


def test_a_frame_in_and_the_labels_own_type_out(tmp_path):
    frame = table()
    x, y = (
        frame.drop(columns=["site", "outcome"]),
        frame["outcome"].map({"low": 10, "mid": -1, "high": 9}),
    )
    model = Classifier(steps=20).fit(x, y, domains=frame["site"])
    found = model.predict(x.iloc[:, ::-1])
    assert (found.dtype, list(model.classes_)) == (y.dtype, [-1, 9, 10])
    assert np.mean(found == y) > 0.95
    assert "erm-ranks-noise" in model._repr_mimebundle_()["text/html"]
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(model)).predict_proba(x), model.predict_proba(x), atol=1e-6
    )
    model.export(tmp_path / "export")
    served = mldg_tf.predict(tmp_path / "export", x)["answers"].filter(like="probability")
    np.testing.assert_allclose(served, model.predict_proba(x), atol=1e-5)
    with pytest.raises(UserError, match="other files"):
        model.export(tmp_path)
    with pytest.raises(UserError, match="allow_shift"):
        model.predict(x.assign(a=x["a"] * 1000 + 5000))


def test_domains_are_routed_through_a_pipeline_in_cross_validation():
    x, _, site = blobs(4)
    steps = pipeline.make_pipeline(preprocessing.StandardScaler(), base.clone(Regressor("linear")))
    with sklearn.config_context(enable_metadata_routing=True):
        found = model_selection.cross_validate(
            steps,
            x,
            2 * x[:, 0],
            cv=model_selection.LeaveOneGroupOut(),
            params={"domains": site, "groups": site},
            return_estimator=True,
        )
    assert found["test_score"].min() > 0.95
    assert found["estimator"][0][-1].description_["sources"] == ["site1", "site2", "site3"]


def test_unknown_labels_are_the_users_own_values():
    x, y, site = blobs()
    model = Classifier("linear", unknown_labels=[2]).fit(x, y + 1, domains=site)
    assert model.classes_.tolist() == sorted({*model.predict(x)}) == [1, 3]


def test_an_estimator_reads_text_without_a_download():
    frame = reviews()
    model = Classifier("linear", text_columns=["review"], text_encoder="none")
    with pytest.warns(UserWarning, match="free text"):
        model.fit(frame[["review"]], frame["outcome"], domains=frame["site"])
    assert model.score(frame[["review"]], frame["outcome"]) > 0.9
