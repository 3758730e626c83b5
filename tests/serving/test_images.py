"""A file gets one prediction: in training, from `predict`, and from the bytes signature."""

import io

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

import mldg_tf
from mldg_tf.data.formats import images
from mldg_tf.networks.pixels import Framing
from tests import samples

RGB = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 6, 3), np.uint8)).resize(
    (41, 57)
)
GREY = RGB.convert("L")
RGBA = Image.merge("RGBA", [*RGB.split(), GREY])
DEEP = Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)


def encoded(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def turned(kind, endian):
    exif = Image.Exif()
    exif.endian, exif[0x0112] = endian, 6
    return encoded(RGB.transpose(Image.Transpose.ROTATE_90), kind, exif=exif)


READ_ALIKE = {
    "rgb.JPG": encoded(RGB, "JPEG"),
    "progressive.jpeg": encoded(RGB, "JPEG", progressive=True),
    "grey.jpg": encoded(GREY, "JPEG"),
    "rgb.png": encoded(RGB, "PNG"),
    "exact.png": encoded(RGB.resize((16, 16)), "PNG"),
    "grey.png": encoded(GREY, "PNG"),
    "rgba.png": encoded(RGBA, "PNG"),
    "la.png": encoded(RGBA.convert("LA"), "PNG"),
    "palette.png": encoded(RGB.quantize(8), "PNG"),
    "clear palette.png": encoded(RGB.quantize(8), "PNG", transparency=2),
    "clear grey.png": encoded(GREY, "PNG", transparency=GREY.getpixel((3, 3))),
    "bits.png": encoded(GREY.convert("1"), "PNG"),
}
REFUSED = {
    "turned.jpg": (turned("JPEG", ">"), "EXIF"),
    "turned_intel.jpg": (turned("JPEG", "<"), "EXIF"),
    "turned.png": (turned("PNG", ">"), "EXIF"),
    "deep.png": (encoded(DEEP, "PNG"), "16 bits"),
    "cmyk.jpg": (encoded(RGB.convert("CMYK"), "JPEG"), "CMYK"),
    "scan.tiff": (encoded(DEEP, "TIFF"), "not a JPEG or PNG"),
}
FILES = {**READ_ALIKE, **{name: data for name, (data, _) in REFUSED.items()}}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    options = {
        "backbone": "mlp",
        "image_size": 16,
        "steps": 10,
        "folds": 0,
        "method": "erm",
        "trials": 1,
    }
    mldg_tf.train(samples.TESTDATA / "pacs", output_dir=folder, **options)
    (folder / "in").mkdir()
    for name, data in {**FILES, "=junk.png": b"junk"}.items():
        (folder / "in" / name).write_bytes(data)
    return folder


def test_one_prediction_through_every_interface(run):
    served = tf.saved_model.load(run / "saved_model")
    trained = keras.saving.load_model(run / "model.keras")
    assert len(mldg_tf.predict(run / "saved_model", run / "in", run / "out.csv")["errors"]) == 1
    rows = pd.read_csv(run / "out.csv").set_index("file")
    assert "not an image" in rows.loc[str(run / "in/=junk.png"), "error"]
    for name, data in FILES.items():
        expected = np.asarray(
            trained(images.read_pixels(data, name, Framing(16))[None].astype("float32"))
        )
        assert 0.01 < expected.max() < 0.9999, "a saturated answer would hide a difference"
        pixels = tf.constant(images.decode(data, name)[None], tf.float32)
        found = [served.signatures["pixels"](pixels=pixels)["probabilities"]]
        found.append([rows.filter(like="probability_").loc[str(run / "in" / name)]])
        if name in REFUSED:
            with pytest.raises(tf.errors.InvalidArgumentError, match=REFUSED[name][1]):
                served.signatures["serving_default"](images=tf.constant([data]))
        else:
            found.append(
                served.signatures["serving_default"](images=tf.constant([data]))["probabilities"]
            )
        np.testing.assert_allclose(found, [expected] * len(found), atol=2e-5, err_msg=name)


def test_decoding_turns_scales_and_flattens():
    np.testing.assert_array_equal(images.decode(FILES["turned.png"], ""), RGB)
    for name in ("deep.png", "scan.tiff"):
        np.testing.assert_array_equal(images.decode(FILES[name], ""), GREY.convert("RGB"))
    assert (images.decode(encoded(Image.new("RGBA", (2, 2)), "PNG"), "") == 255).all()
    assert np.abs(images.decode(FILES["cmyk.jpg"], "") - np.asarray(RGB, float)).mean() < 5


def test_export_loads_with_tensorflow_alone(run):
    printed = samples.python(
        "import sys\n"
        "sys.modules['keras'] = sys.modules['mldg_tf'] = None\n"
        "import tensorflow as tf\n"
        "model = tf.saved_model.load(sys.argv[1])\n"
        "out = model.signatures['serving_default'](images=[open(sys.argv[2], 'rb').read()])\n"
        "print(out['label'][0].numpy().decode(), out['probabilities'].shape[1])",
        run / "saved_model",
        samples.TESTDATA / "pacs/sketch/horse/pic_0.png",
    )
    assert printed.split() == ["horse", "7"]
