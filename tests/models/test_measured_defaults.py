import keras
import numpy as np
import pytest

from mldg_tf import MLDG, callbacks
from mldg_tf.learners import BY_NAME as METHODS
from mldg_tf.learners.methods import Method
from mldg_tf.meta import scales
from tests.samples import blobs, compiled, flat, mlp


def fitted(model, steps=70, **options):
    x, y, site = blobs()
    options = {"domains": site, "steps_per_epoch": steps, "verbose": 0, **options}
    return model.fit(x, y, **options).history


def test_the_unit_step_of_a_quadratic_is_known():
    curvature, at = np.array([1.0, 9.0]), np.array([3.0, 1.0])
    grad = curvature * at
    found = scales.measure([lambda w: [curvature * w[0]]], [at], 0.5)
    expected = scales.CHANGE * np.linalg.norm(grad) / np.linalg.norm(curvature * grad)
    assert (found.step, found.squared_norm) == pytest.approx((expected, grad @ grad))


def test_a_flat_or_linear_loss_gives_no_wild_step():
    at = [np.array([3.0, 4.0])]
    assert scales.measure([lambda w: [0 * w[0]], lambda w: [np.nan * w[0]]], at, 1) is None
    assert scales.measure([lambda w: [np.array([0.0, 2.0])]], at, 1).step == 2.5


@pytest.mark.parametrize(
    "variant", ["gn", *(pytest.param(v, marks=pytest.mark.slow) for v in ("vanilla", "gc"))]
)
def test_training_is_the_same_at_any_scale_of_the_loss(variant):
    ends = []
    for scale in (1.0, 100.0, 0.01):
        model = MLDG(mlp(), variant, seed=0)
        compiled(model, optimizer=keras.optimizers.SGD(0.1 / scale), loss_weights=scale)
        assert fitted(model, epochs=2)["loss"][-1] < 0.2 * scale
        ends.append(flat(model.network))
    np.testing.assert_allclose(ends[1:], [ends[0]] * 2, atol=2e-3)


def test_given_values_stay_and_measured_ones_are_logged_and_saved(tmp_path):
    model = compiled(MLDG(mlp(), "gn", alpha=0.123, seed=0))
    history = fitted(model, steps=40, epochs=2)
    assert model.alpha == 0.123
    assert "alpha" not in history
    assert history["beta"][0] != history["beta"][1] == model.beta
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    assert (loaded.settings, loaded.measured) == (model.settings, {"beta"})
    model.beta = 0.5
    assert "beta" not in fitted(model)
    assert model.settings == {"alpha": 0.123, "beta": 0.5}


def test_vanilla_weighs_all_domains_alike_and_scales_multiply():
    models = [compiled(MLDG(mlp(), seed=0, **o)) for o in ({}, {"alpha_scale": 3, "beta_scale": 2})]
    for model in models:
        fitted(model, steps=1)
    assert [model.beta for model in models] == [0.5, 1.0]
    assert models[1].alpha == pytest.approx(3 * models[0].alpha)


def test_resuming_between_measurements_is_exact(tmp_path):
    def stop(epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt

    def run(folder, *more):
        model = compiled(MLDG(mlp(), "gn", seed=0))
        once = keras.callbacks.LambdaCallback(lambda e, _: e or setattr(model, "alpha", 0.001))
        more = (once, *more)
        fitted(
            model, 35, epochs=4, callbacks=[callbacks.BackupAndRestore(tmp_path / folder), *more]
        )
        return flat(model)

    with pytest.raises(KeyboardInterrupt):
        run("broken", keras.callbacks.LambdaCallback(on_epoch_end=stop))
    np.testing.assert_array_equal(run("broken"), run("whole"))


def test_a_new_loss_or_new_domains_are_measured_at_once():
    model = compiled(MLDG(mlp(), seed=0))
    fitted(model, steps=1)
    alpha = model.alpha
    fitted(compiled(model, loss_weights=100.0), steps=1)
    assert model.alpha == pytest.approx(alpha / 100, rel=0.5)
    fitted(model, steps=1, domains=np.arange(120) % 2)
    assert model.beta == 1
    x, y, _ = blobs()
    assert len(model.train_on_batch(x[:32], y[:32], domains=np.arange(32) % 2)) == 2


def test_reported_settings_can_be_given_back():
    reported = METHODS["mldg"].default_settings(0.1)
    assert Method(MLDG, settings=reported).default_settings(1) == reported
    assert "alpha_scale" not in Method(MLDG, settings={"alpha": 1}).default_settings(1)
