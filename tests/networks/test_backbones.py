import keras
import numpy as np
import pytest
import tensorflow as tf

import mldg_tf
from mldg_tf.networks import backbones
from mldg_tf.networks.augmentation import Augmentation, TokenSampling
from tests.samples import TESTDATA


@pytest.mark.parametrize("name", ["dinov2", "resnet"])
def test_what_each_tuning_trains(tiny_backbones, name):
    none, last, everything = (
        [v.path for v in backbones.trunk(tiny_backbones[name], 28, tune).trainable_weights]
        for tune in ("none", "last", "all")
    )
    assert 0 == len(none) < len(last) < len(everything)
    assert set(last) < set(everything)
    assert not any("_bn" in path or "position" in path for path in everything)
    assert not any("stack0" in path or "layer_0" in path for path in last)


def test_transformer_features_are_the_class_token_and_the_mean_patch(tiny_backbones):
    trunk = backbones.trunk(tiny_backbones["dinov2"], 28)
    pixels = np.random.default_rng(0).uniform(0, 255, (2, 28, 28, 3)).astype("float32")
    tokens = np.asarray(trunk.get_layer("dinov2")({"images": pixels / 128 - 1}))
    np.testing.assert_allclose(trunk(pixels), np.c_[tokens[:, 0], tokens[:, 1:].mean(1)], atol=1e-5)


def test_cached_tokens_and_the_last_blocks_make_up_the_trunk(tiny_backbones):
    frozen, tuned = backbones.parts(tiny_backbones["dinov2"], 28, "last")
    pixels = np.random.default_rng(0).uniform(0, 255, (2, 28, 28, 3)).astype("float32")
    whole = backbones.trunk(tiny_backbones["dinov2"], 28, "last")
    np.testing.assert_allclose(
        tuned(frozen(pixels)), whole(pixels)[:, :16], atol=5e-3
    )  # The class token.
    assert not frozen.trainable_weights
    assert len(tuned.trainable_weights) == len(whole.trainable_weights)


def test_token_sampling_keeps_the_class_token_and_distinct_patches():
    tokens = np.tile(np.arange(17.0)[:, None], (8, 1, 1))
    kept = TokenSampling(1, 0.25)(tokens, training=True).numpy()[..., 0]
    assert kept.shape == (8, 5)
    assert not kept[:, 0].any()
    assert all(len(set(row)) == 5 for row in kept)
    assert len(np.unique(kept, axis=0)) > 1


@pytest.mark.parametrize(
    ("name", "tune"), [("resnet", "all"), pytest.param("dinov2", "last", marks=pytest.mark.slow)]
)
def test_fine_tuning_lowers_the_loss_and_exports_what_it_scored(
    tiny_backbones, tmp_path, name, tune
):
    options = {
        "backbone": tiny_backbones[name],
        "tune": tune,
        "image_size": 28,
        "steps": 60,
        "trials": 1,
    }
    result = mldg_tf.train(
        TESTDATA / "pacs",
        target="sketch",
        settings={"learning_rate": 0.01},
        output_dir=tmp_path,
        **options,
    )
    losses = [point["loss"] for point in result["exported"]["curve"]]
    assert losses[-1] < 0.99 * losses[0]
    assert mldg_tf.evaluate(tmp_path, TESTDATA / "pacs", target="sketch")["mean"] == result["mean"]
    pixels = (
        tf.random.stateless_uniform([1, 28, 28, 3], [0, 0], 0, 255, tf.int32)
        .numpy()
        .astype("float32")
    )
    served = tf.saved_model.load(tmp_path / "saved_model")
    found = served.signatures["pixels"](pixels=pixels)["probabilities"]
    np.testing.assert_allclose(
        keras.saving.load_model(tmp_path / "model.keras")(pixels), found, atol=1e-4
    )


def test_augmentation_varies_by_image_in_training_only_and_compiles_with_xla():
    layer = Augmentation()
    images = tf.tile(tf.random.stateless_uniform([1, 8, 8, 3], [0, 0], 0, 255), [16, 1, 1, 1])
    np.testing.assert_array_equal(layer(images), images)
    varied = tf.function(lambda x: layer(x, training=True), jit_compile=True)(images).numpy()
    assert len(np.unique(varied, axis=0)) == 16
    assert 0 <= varied.min() < varied.max() <= 255
    assert abs(varied.mean() - images.numpy().mean()) < 20


def preset(folder, backbone):
    import keras_hub

    backbone.save_to_preset(folder)
    keras_hub.layers.ImageConverter(scale=1 / 128, offset=-1.0).save_to_preset(folder)
    return str(folder)


def test_other_transformers_are_pooled_rightly_or_refused(tmp_path):
    from keras_hub import models

    shape, pixels = (32, 32, 3), np.random.default_rng(0).uniform(0, 255, (1, 32, 32, 3))
    swin = models.SwinTransformerBackbone(
        image_shape=shape, embed_dim=8, depths=(1, 1), num_heads=(1, 1), window_size=2
    )
    found = backbones.trunk(preset(tmp_path / "swin", swin), 32)(pixels)
    np.testing.assert_allclose(found, np.mean(swin(pixels / 128 - 1), axis=1), atol=1e-4)
    deit = models.DeiTBackbone(shape, (8, 8), 1, 1, 8, 8)
    tokens, found = (
        deit(pixels / 128 - 1),
        backbones.trunk(preset(tmp_path / "deit", deit), 32)(pixels),
    )
    np.testing.assert_allclose(found, np.c_[tokens[:, 0], np.mean(tokens[:, 2:], 1)], atol=1e-4)
    with pytest.raises(mldg_tf.UserError, match="image_size"):
        backbones.trunk(preset(tmp_path / "vit", models.ViTBackbone(shape, (8, 8), 1, 1, 8, 8)), 48)
    dinov3 = preset(tmp_path / "v3", models.DINOV3Backbone(8, 5, 8, 2, 8, image_shape=shape))
    last, whole = (backbones.parts(dinov3, 32, tune)[1] for tune in ("last", "all"))
    assert 0 < len(last.trainable_weights) < len(whole.trainable_weights)
