"""Files as sites keep them, and domains that are periods."""

import shutil

import numpy as np
import pandas as pd
import pytest

import mldg_tf
from mldg_tf import UserError, data
from mldg_tf.data.options import ReadOptions
from mldg_tf.study import folds
from tests.samples import TABLE_ROLES, TESTDATA, blobs, table

FRAME = table(each=20)


def same(first, second):
    assert first.fingerprint == second.fingerprint
    assert first.kind.types == second.kind.types


@pytest.mark.parametrize("separator", [",", " ", ";"])
def test_headerless_files_read_as_the_joined_table(tmp_path, separator):
    frame = FRAME.replace("", "?")
    for site, rows in frame.groupby("site"):
        text = rows.drop(columns="site").to_csv(
            sep=separator, header=False, index=False, na_rep="?"
        )
        (tmp_path / f"processed.{site}.data").write_text(text.replace(" ", "   ") + "\n")
    (tmp_path / "README.txt").write_text("Four sites.")
    titles = list(frame.columns.drop("site"))
    for source in (tmp_path, tmp_path / "*.data"):
        same(data.load(source, column_names=titles, **TABLE_ROLES), data.load(FRAME, **TABLE_ROLES))
    with pytest.raises(UserError, match="do not have the 3 cells"):
        data.load(tmp_path, column_names="a,b,outcome", **TABLE_ROLES)


def test_columns_may_come_in_any_order_or_be_missing_at_a_site(tmp_path):
    joined = FRAME.assign(kind=FRAME["kind"].mask(FRAME["site"] == "site1", ""))
    for site, rows in FRAME.groupby("site"):
        rows = rows.drop(columns=["site", *["kind"] * (site == "site1")])
        rows = rows[rows.columns[::-1]].rename(columns=str.upper) if site == "site2" else rows
        (tmp_path / "in" / site).mkdir(parents=True)
        rows.to_csv(tmp_path / "in" / site / "export.csv", index=False)
    dataset = data.load(tmp_path / "in", **TABLE_ROLES)
    same(dataset, data.load(joined, **TABLE_ROLES))
    mldg_tf.train(dataset, method="linear", folds=0, output_dir=tmp_path / "run")
    found = mldg_tf.predict(tmp_path / "run", tmp_path / "in")["answers"]
    assert found["row"][20] == "2 of site1/export.csv"
    assert (
        found["label"].tolist()
        == mldg_tf.predict(tmp_path / "run", joined)["answers"]["label"].tolist()
    )
    pd.DataFrame({"code": [1]}).to_csv(tmp_path / "in" / "codes.csv")
    with pytest.raises(UserError, match=r"no column 'outcome': codes\.csv"):
        data.load(tmp_path / "in", **TABLE_ROLES)


@pytest.mark.parametrize(
    "layout", ["{0}/{split}/{1}/{2}", "{split}/{0}/{1}/{2}", "lists", "metadata"]
)
def test_images_read_alike_however_they_are_listed(tmp_path, layout):
    clean, options, source = data.load(TESTDATA / "pacs"), {}, tmp_path
    table = pd.DataFrame({"file": clean.inputs.names, "style": clean.domains, "kind": clean.labels})
    table["split"] = np.resize(["train", "val"], len(table))
    if layout == "lists":
        for (style, split), rows in table.groupby(["style", "split"]):
            rows[["file", "kind"]].to_csv(
                tmp_path / f"{split}_{style}_list.txt", sep=" ", header=False, index=False
            )
        options = {"data_dir": TESTDATA / "pacs"}
    else:
        for row in table.itertuples():
            name = (
                layout.format(*row.file.split("/"), split=row.split)
                if "/" in layout
                else f"all/{row.Index}.png"
            )
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(TESTDATA / "pacs" / row.file, tmp_path / name)
            table.loc[row.Index, "file"] = name
    if layout == "metadata":
        table.to_csv(tmp_path / "metadata.csv", index=False)
        options = {"label_column": "kind", "domain_column": "style"}
    first, second = (
        {*zip(d.digests, d.labels, d.domains, strict=True)}
        for d in (data.load(source, **options), clean)
    )
    assert first == second


def test_other_kinds_of_files_are_told_apart(tmp_path):
    def folder(name):
        (tmp_path / name).mkdir()
        return tmp_path / name

    commas, parquet, years = map(folder, ("commas", "parquet", "years"))
    numbers = FRAME[["a", "größe", "outcome", "site"]]
    for site, rows in numbers.groupby("site"):
        rows.iloc[:, :3].to_csv(
            commas / f"{site}.csv", sep=";", decimal=",", header=False, index=False
        )
        rows.iloc[:, :3].to_parquet(parquet / f"{site}.parquet", index=False)
        rows.rename(columns={"site": "hospital"}).to_csv(years / f"{site}.csv", index=False)
    joined = data.load(numbers, **TABLE_ROLES)
    assert (
        data.load(commas, column_names="a,größe,outcome", **TABLE_ROLES).fingerprint
        == joined.fingerprint
    )
    same(data.load(parquet, **TABLE_ROLES), joined)
    with pytest.raises(UserError, match="Did you mean 'hospital'"):
        data.load(years, label_column="outcome", domain_column="hosptial")
    np.savez(tmp_path / "eeg.data.npz", **dict(zip(("x", "y", "domain"), blobs(), strict=True)))
    assert len(data.load(tmp_path / "eeg.data.npz")) == 120


def test_tables_of_paths_and_notes_beside_images(tmp_path):
    images = shutil.copytree(TESTDATA / "pacs", tmp_path / "images")
    (images / "README.txt").write_text("Drawn by a program.")
    for path in list(images.glob("*/*/*")):
        path.with_suffix(".txt").write_text("A caption.")
    clean = data.load(images)
    assert "label_column" not in data.reading.options_for(images, "kind")
    (tmp_path / "sites").mkdir()
    for site, rows in clean.rows.items():
        paths = [f"../images/{clean.inputs.names[row]}" for row in rows]
        pd.DataFrame({"file": paths, "label": clean.labels[rows]}).to_csv(
            tmp_path / "sites" / f"{site}.csv"
        )
    assert data.load(tmp_path / "sites", image_column="file").fingerprint == clean.fingerprint


def test_periods_are_put_in_order_or_refused():
    for periods in (
        ["9", "10"],
        ["28/12/2023", "03/01/2024"],
        ["2023-11", "2024-02"],
        ["12/2023", "1/2024"],
        ["12.2023", "01.2024"],
        ["2023.2", "2023.10"],
    ):
        assert folds.in_time(periods[::-1], ReadOptions()) == periods
    with pytest.raises(UserError, match="must give their order"):
        folds.in_time(["spring", "autumn"], ReadOptions())


def test_a_forward_fold_sees_no_later_period(tmp_path):
    x, y, site = blobs(4)
    y[::5] = 0
    scores = [
        mldg_tf.train(
            data.from_arrays(x, labels, site),
            method="linear",
            folds="forward",
            output_dir=tmp_path / name,
        )["targets"]
        for name, labels in {"a": y, "b": np.where(site == "site3", y[::-1], y)}.items()
    ]
    assert list(scores[0]) == ["site2", "site3"]
    assert scores[0]["site2"] == scores[1]["site2"]


@pytest.mark.parametrize(
    "layout", ["{site}_{split}.csv", "{split}/{site}.csv", "{split}-{site}.csv"]
)
def test_the_splits_of_a_site_are_one_domain(tmp_path, layout):
    for (site, split), rows in FRAME.groupby(["site", np.resize(["Train", "test"], len(FRAME))]):
        (path := tmp_path / layout.format(site=site, split=split)).parent.mkdir(exist_ok=True)
        rows.drop(columns="site").to_csv(path, index=False)
    assert list(data.load(tmp_path, **TABLE_ROLES).rows) == sorted({*FRAME["site"]})


def test_each_list_names_the_images_beside_it(tmp_path):
    clean = data.load(TESTDATA / "pacs")
    for site, rows in clean.rows.items():
        (tmp_path / site).mkdir()
        for number, row in enumerate(rows):
            shutil.copy(
                TESTDATA / "pacs" / clean.inputs.names[row], tmp_path / site / f"{number}.png"
            )
        lines = (f"{number}.png {label}\n" for number, label in enumerate(clean.labels[rows]))
        (tmp_path / site / "train.txt").write_text("".join(lines))
    assert data.load(tmp_path / "*/*.txt").fingerprint == clean.fingerprint


def test_a_new_sites_file_needs_no_column_of_domains_groups_or_weights(tmp_path):
    frame = FRAME.rename(columns={"site": "domain"}).assign(who=FRAME.index // 2, w=1.0)
    roles = {"label_column": "outcome", "group_column": "who", "weight_column": "w"}
    mldg_tf.train(frame, method="linear", folds=0, output_dir=tmp_path, **roles)
    scored = mldg_tf.evaluate(tmp_path, frame.drop(columns=["domain", "who", "w"]))["targets"]
    assert [target["role"] for target in scored.values()] == ["given"]
    with pytest.raises(UserError, match="no column 'who'"):
        mldg_tf.evaluate(tmp_path, frame.drop(columns="who"), group_column="who")
