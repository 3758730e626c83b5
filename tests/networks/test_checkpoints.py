"""Checkpoints of transformers: their weights, their preprocessing, and bfloat16."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import mldg_tf
from mldg_tf.networks import backbones
from mldg_tf.networks.pixels import Framing
from mldg_tf.pipeline import frozen
from tests.samples import TESTDATA

PIXELS = np.random.default_rng(0).uniform(0, 255, (3, 28, 28, 3)).astype("float32")
SCALING = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "resample": 3}


def test_siglip_matches_transformers(tmp_path):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
    sizes["num_attention_heads"] = 2
    config = transformers.SiglipConfig(
        text_config=sizes, vision_config={**sizes, "image_size": 28, "patch_size": 7}
    )
    torch.manual_seed(0)
    model = transformers.SiglipModel(config).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(SCALING))
    expected = model.vision_model(torch.from_numpy(PIXELS / 127.5 - 1).permute(0, 3, 1, 2))
    trunk = backbones.trunk(str(tmp_path), 28)
    np.testing.assert_allclose(trunk(PIXELS), expected.pooler_output.detach(), atol=1e-4)
    halved = frozen.compiled(trunk, PIXELS.shape[1:], "bfloat16")(PIXELS)
    np.testing.assert_allclose(halved, trunk(PIXELS), atol=0.1)


def test_bfloat16_is_close_to_float32_and_leaves_the_model_alone(tiny_backbones):
    trunk = backbones.trunk(tiny_backbones["dinov2"], 28)
    exact = trunk(PIXELS).numpy()
    halved = frozen.compiled(trunk, PIXELS.shape[1:], "bfloat16")(PIXELS)
    assert 0 < np.linalg.norm(halved - exact) < 0.02 * np.linalg.norm(exact)
    np.testing.assert_array_equal(trunk(PIXELS), exact)


def test_a_central_crop_matches_pillow():
    image = Image.fromarray(PIXELS[0].astype("uint8")).resize((96, 64), Image.Resampling.BICUBIC)
    expected = image.resize((48, 32), Image.Resampling.BICUBIC).crop((10, 2, 38, 30))
    found = Framing(28, "bicubic", 28 / 32)(np.asarray(image)[None])[0]
    np.testing.assert_allclose(found, np.asarray(expected), atol=1.5)


@pytest.mark.parametrize("size", [256, {"shortest_edge": 256}, {"height": 256, "width": 256}])
def test_each_spelling_of_a_size(tmp_path, size):
    config = {"do_center_crop": True, "size": size, "crop_size": 224}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(config))
    assert backbones.framing(str(tmp_path), 224) == Framing(224, "bilinear", 0.875)


@pytest.mark.slow
def test_an_export_crops_once_and_precisions_are_cached_apart(
    tiny_backbones, tmp_path, empty_cache
):
    shutil.copytree(tiny_backbones["dinov2"], preset := tmp_path / "preset")
    cropping = {"do_center_crop": True, "size": {"shortest_edge": 56}, "crop_size": {"height": 28}}
    (preset / "preprocessor_config.json").write_text(json.dumps(SCALING | cropping))
    options = {"backbone": str(preset), "image_size": 28, "method": "linear", "target": "photo"}
    cached = []
    for precision in ("bfloat16", "float32"):
        run = tmp_path / precision
        result = mldg_tf.train(TESTDATA / "pacs", precision=precision, output_dir=run, **options)
        cached.append(len(list(empty_cache.glob("arrays-*/*.bin"))))
    assert cached[1] == cached[0] + 1
    assert (
        mldg_tf.evaluate(run, dataset=TESTDATA / "pacs", target="photo")["mean"] == result["mean"]
    )
    path = next((TESTDATA / "pacs/sketch").rglob("*.png"))
    mldg_tf.predict(run, path, tmp_path / "out.csv")
    signature = tf.saved_model.load(run / "saved_model").signatures["serving_default"]
    written = pd.read_csv(tmp_path / "out.csv").filter(like="probability_")
    np.testing.assert_allclose(
        signature(images=[path.read_bytes()])["probabilities"], written, atol=1e-4
    )
