import shutil
import struct
import zlib

import numpy as np
import pandas as pd
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from mldg_tf import UserError, data
from mldg_tf.networks.pixels import Framing
from tests.samples import TESTDATA, blobs, table


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(TESTDATA / "pacs", tmp_path / "my sites")


def test_a_folder_as_people_keep_it(folder):
    picture = (folder / "sketch/dog/pic_0.png").read_bytes()
    for name, content in {
        "README.txt": b"",
        ".git/dog/a.png": picture,
        "photo/.ipynb_checkpoints/a.png": picture,
        "photo/dog/._pic_0.jpg": b"",
        "photo/dog/notes.doc": b"",
        "photo/dog/empty.png": b"",
        "photo/dog/cut.png": picture[:60],
        "photo/dog/more/é 1.PNG": picture,
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    (folder / "cartoon/dog").rename(folder / "cartoon/Dog")
    shutil.rmtree(folder / "cartoon/horse")
    (folder / "photo/dog/loop").symlink_to(folder)
    found = data.audit(data.load(folder))
    assert found.counts["dog"].tolist() == [3, 3, 4, 3]
    assert found.counts.to_numpy().sum() == 82
    findings = "\n".join(found.findings)
    for named in (
        "README.txt",
        "notes.doc",
        "empty.png",
        "cut.png",
        "'Dog'",
        "'horse' from cartoon",
    ):
        assert named in findings
    assert "photo/dog/more/é 1.PNG = sketch/dog/pic_0.png" in findings


def test_an_image_over_the_limit_is_refused_from_its_header(folder):
    header = b"IHDR" + struct.pack(">IIBBBBB", 9000, 9000, 8, 2, 0, 0, 0)
    chunk = struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header))
    (folder / "photo/dog/big.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunk + b"\0\0\0\0IDAT")
    with pytest.raises(UserError, match=r"big\.png.*64,000,000 pixels"):
        data.load(folder)


def test_wrong_depth_and_wrong_options_are_named(folder):
    for path, options, message in [
        (folder.parent, {}, "one folder further down"),
        (folder / "photo", {}, "domain/class/image"),
        (folder, {"label_column": "y"}, "label_column cannot be used"),
        ("pacz", {}, "digits, pacs"),
    ]:
        with pytest.raises(UserError, match=message):
            data.load(path, **options)


def test_a_table_of_image_paths_equals_the_folder(folder):
    clean = data.load(folder)
    paths = [name.replace("/", "\\") for name in clean.inputs.names]
    pd.DataFrame({"file": paths, "label": clean.labels, "domain": clean.domains}).to_csv(
        folder / "t.csv"
    )
    assert data.load(folder / "t.csv", image_column="file").fingerprint == clean.fingerprint


def test_npz(tmp_path):
    x, y, site = blobs()
    path = tmp_path / "a.npz"
    np.savez(path, X=x, y=np.eye(3)[y], domain=site.astype("S"))
    assert data.load(path).fingerprint == data.from_arrays(x, y, site).fingerprint
    for arrays, message in [
        ({"x": x, "y": y}, "no array named domain"),
        ({"x": x, "y": y[1:], "domain": site}, "one entry"),
        ({"x": x * np.nan, "y": y, "domain": site}, "NaN"),
        ({"x": x, "y": y, "domain": site.astype(object)}, "astype"),
    ]:
        np.savez(path, **arrays)
        with pytest.raises(UserError, match=message):
            data.load(path)


class TinyStyles(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = (tfds.core.BuilderConfig(name="ink"), tfds.core.BuilderConfig(name="oil"))

    def _info(self):
        classes = ["cat", "dog"] if self.builder_config.name == "ink" else ["dog", "cat"]
        features = {
            "image": tfds.features.Image(shape=(None, None, 3)),
            "label": tfds.features.ClassLabel(names=classes),
            "studio": tfds.features.Text(),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(6), "test": self._generate_examples(2)}

    def _generate_examples(self, count):
        for index in range(count):
            image = np.asarray(Image.new("RGB", (5, 4 + index), "white" if index % 2 else "black"))
            yield (
                index,
                {"image": image, "label": ["cat", "dog"][index % 2], "studio": f"s{index % 3}"},
            )


def test_tensorflow_datasets_by_config_or_feature(tmp_path):
    by_config = data.load("tiny_styles", data_dir=tmp_path)
    assert {name: len(rows) for name, rows in by_config.rows.items()} == {"ink": 8, "oil": 8}
    white = next(by_config.inputs.pixels(Framing(4), 16)).mean(axis=(1, 2, 3)) > 128
    np.testing.assert_array_equal(by_config.labels == "dog", white)
    by_feature = data.load("tiny_styles/oil", data_dir=tmp_path, domain_column="studio")
    assert list(by_feature.rows) == ["s0", "s1", "s2"]


def test_audit_names_a_feature_that_gives_the_label_away():
    frame = table()
    noise = np.random.default_rng(0).normal(size=len(frame))
    inputs = frame[["a", "kind"]].assign(noise=noise)
    inputs["code"] = pd.factorize(frame["outcome"])[0] + noise / 100
    assert (
        data.audit(
            data.from_arrays(inputs.drop(columns="code"), frame["outcome"], frame["site"])
        ).findings
        == []
    )
    for labels in (frame["outcome"], 2 * inputs["code"]):
        (finding,) = data.audit(data.from_arrays(inputs, labels, frame["site"])).findings
        assert "label away: 'code'." in finding


def test_audit_names_a_resized_copy_in_another_domain(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 8, 8, 3), np.uint8)
    picture, other = (Image.fromarray(each).resize((200, 200)) for each in pixels)
    pictures = {
        "a/dog/1.png": picture,
        "b/dog/2.png": picture.resize((120, 120)),
        "b/cat/3.png": other,
    }
    for name, image in pictures.items():
        (tmp_path / name).parent.mkdir(parents=True)
        image.save(tmp_path / name)
    (finding,) = [f for f in data.audit(data.load(tmp_path)).findings if "look like" in f]
    assert finding.startswith("2 images")
    assert "a/dog/1.png and b/dog/2.png" in finding


def test_plain_drawings_that_only_share_a_perceptual_hash_are_no_copies():
    assert len(set(data.load(TESTDATA / "pacs").looks)) == 84


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        (["dog/1.png", "cat/2.png", "dog/old/3.png"], "dog/old/3.png"),
    ],
)
def test_a_folder_that_would_be_misread_is_refused(tmp_path, paths, cause):
    for path in paths:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
    with pytest.raises(UserError, match=cause):
        data.load(tmp_path, make_domains="cluster")


def test_scores_that_count_up_like_classes_are_not_taken_for_them_unasked():
    x, scores, site = np.arange(202.0)[:, None], np.arange(202) % 101, np.arange(202) % 2
    for inputs in (x, pd.DataFrame(x)):
        with pytest.raises(UserError, match="task=regression"):
            data.from_arrays(inputs, scores, site)
    assert len(set(data.from_arrays(x, scores, site, task="classification").labels)) == 101
    assert len(set(data.from_arrays(x, np.eye(101)[scores], site).labels)) == 101


def test_an_extra_level_is_passed_over_or_named(folder):
    clean = data.load(folder)
    for level in ("Images", "scans"):
        for domain in clean.rows:
            shutil.copytree(folder / domain, folder.parent / level / domain / level)
    assert data.load(folder.parent / "Images").fingerprint == clean.fingerprint
    with pytest.raises(UserError, match="'scans'"):
        data.load(folder.parent / "scans")
