import shutil

import numpy as np
import pandas as pd
import pytest

import mldg_tf
from mldg_tf import UserError, data
from tests.samples import TESTDATA, blobs, table


def test_clusters_are_equal_and_follow_the_hidden_site_and_not_the_class():
    random = np.random.default_rng(0)
    y, site = np.arange(400) % 2, np.arange(400) // 200
    x = random.normal(size=(400, 6)) + 9 * np.outer(y, [1, 1, 1, 1, 0, 0])
    x[:, 3:] += 6 * site[:, None]
    same_x, same_y, domains = data.make_domains(x, y, "cluster")
    np.testing.assert_array_equal(np.c_[same_x, same_y], np.c_[x, y])
    assert (pd.crosstab(domains, site).max(axis=1) == 100).all()
    assert pd.crosstab(domains, y).min(axis=None) > 30
    by_price = data.make_domains(x[:, 4:], random.permutation(400), "cluster")[2]
    assert (pd.crosstab(by_price, site).max(axis=1) > 95).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_columns_that_the_class_fixes_do_not_turn_clusters_into_classes(dtype):
    random = np.random.default_rng(0)
    y, site = np.arange(400) % 3, np.arange(400) // 200
    x = np.c_[random.normal(size=(400, 3)) + 6 * site[:, None], random.normal(0, 1e3, (3, 60))[y]]
    domains = data.make_domains(x.astype(dtype), y, "cluster")[2]
    assert (pd.crosstab(domains, site).max(axis=1) == 100).all()
    assert pd.crosstab(domains, y).min(axis=None) > 20


def test_augmented_copies_keep_their_labels_and_shift_in_each_channels_units():
    x = np.random.default_rng(0).normal(size=(2500, 5, 2)) * [1, 1000]
    copies, rows, domains = data.make_domains(x, np.arange(2500), "augment")
    shifts = {name: (copies - x[rows])[domains == name] / [1, 1000] for name in set(domains)}
    np.testing.assert_allclose(shifts.pop("unchanged"), 0, atol=1e-5)
    for shift in shifts.values():
        np.testing.assert_allclose(shift.std(axis=(0, 1)), 0.3, atol=0.03)
    assert shifts["offset"].std(axis=1).max() < 1e-4 < shifts["noise"].std(axis=1).min()
    np.testing.assert_array_equal(data.make_domains(x, np.arange(2500), "augment")[0], copies)


def test_a_folder_of_classes_names_its_stray_files(tmp_path):
    folder = shutil.copytree(TESTDATA / "pacs/photo", tmp_path / "photo")
    shutil.copy(folder / "dog/pic_0.jpg", folder / "loose.jpg")
    dataset = data.load(folder, make_domains="cluster")
    assert len(dataset) == 21
    assert "loose.jpg" in dataset.notes[0]


def test_every_reader_takes_data_without_domains_only_with_the_option(tmp_path):
    x, y, _ = blobs()
    np.savez(tmp_path / "a.npz", x=x, y=y)
    table().drop(columns="site").rename(columns={"outcome": "Label"}).to_csv(tmp_path / "t.csv")
    for path in (tmp_path / "a.npz", tmp_path / "t.csv", TESTDATA / "pacs/photo"):
        assert list(data.load(path, make_domains="cluster").rows) == ["all"]
        with pytest.raises(UserError, match="domain"):
            data.load(path)
    assert len(data.load(TESTDATA / "pacs", make_domains="cluster").rows) == 4


@pytest.mark.parametrize("how", ["augment", pytest.param("cluster", marks=pytest.mark.slow)])
def test_mldg_trains_on_a_table_without_domains(how, tmp_path):
    table().drop(columns="site").to_csv(tmp_path / "t.csv", index=False)
    dataset = data.load(tmp_path / "t.csv", label_column="outcome", make_domains=how)
    result = mldg_tf.train(dataset, steps=20, trials=1, output_dir=tmp_path)
    assert result["targets"] == {}
    assert result["exported"]["sources"]["all"]["examples"] == 24
    assert mldg_tf.evaluate(tmp_path, tmp_path / "t.csv")["mean"] > 0.9
