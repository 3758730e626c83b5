import contextlib
import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mldg_tf import UserError, data
from mldg_tf.data.formats import table_files
from tests.samples import TABLE_ROLES, table

TABLE = table(each=12)
CSV = TABLE.to_csv(index=False)
EUROPEAN = TABLE.to_csv(index=False, sep=";", decimal=",")
HEADER, BODY = CSV.split("\n", 1)


def load(tmp_path, content, name="t.csv", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return data.load(tmp_path / name, **{**TABLE_ROLES, **options})


def assert_same(found, clean):
    assert found.fingerprint == clean.fingerprint
    assert list(found.inputs) == list(clean.inputs)


@pytest.mark.parametrize(
    ("name", "content"),
    {
        "semicolons.csv": EUROPEAN,
        "quoted_commas.csv": TABLE.to_csv(index=False, decimal=","),
        "tabs.tsv": TABLE.to_csv(index=False, sep="\t"),
        "bom.csv": CSV.encode("utf-8-sig"),
        "utf16.txt": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
        "crlf.CSV": CSV.replace("\n", "\r\n"),
        "cr.csv": CSV.replace("\n", "\r"),
        "blank_rows.csv": "\n\n" + CSV.replace("\n", "\n\n,,,,,,\n  \n"),
        "title.csv": f"Site export, March\n\n{CSV}",
        "padded_title.csv": f"Export;;;;;;\n;;;;;;\n{EUROPEAN}",
        "sep_line.csv": f"sep=;\n{EUROPEAN}",
        "spaces.csv": CSV.replace(",", " , "),
        "trailing.csv": HEADER + "\n" + BODY.replace("\n", ",,\n"),
        "index.csv": TABLE.to_csv(),
        "upper.csv": CSV.replace("site,outcome", "SITE,Outcome"),
        "markers.csv": TABLE.to_csv(index=False, na_rep="n/A"),
        "packed.csv.gz": gzip.compress(CSV.encode()),
    }.items(),
    ids=lambda value: value if len(value) < 20 else "",
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, name, content):
    assert_same(load(tmp_path, content, name), load(tmp_path, CSV))


def test_types_are_the_same_in_every_format_and_chunk_size(tmp_path, monkeypatch):
    clean = load(tmp_path, CSV)
    assert set(clean.inputs["kind"]) == {"red", "green", "007", ""}
    np.testing.assert_array_equal(clean.inputs["d"], TABLE["d"])
    monkeypatch.setattr(table_files, "_CHUNK_CELLS", 7)
    TABLE.to_parquet(tmp_path / "t.parquet")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"Read me": ["notes"]}).to_excel(book, sheet_name="about")
        TABLE.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
    for name in ("t.csv", "t.parquet", "t.xlsx"):
        assert_same(data.load(tmp_path / name, **TABLE_ROLES), clean)
    assert_same(data.from_arrays(TABLE.iloc[:, :5], TABLE["outcome"], TABLE["site"]), clean)


def test_names_that_look_missing_are_names_and_real_gaps_are_reported(tmp_path):
    found = load(tmp_path, "x,site,outcome\n1,NA,None\n2,EU,mild\n3,,mild\n4,EU,NA\n")
    assert (list(found.domains), list(found.labels)) == (["NA", "EU"], ["None", "mild"])
    assert "NA counts as a domain" in found.notes[0]
    assert "no label: row 5" in found.notes[1]
    assert "no domain: row 4" in found.notes[2]
    assert list(load(tmp_path, 'x,site,outcome\n1.5,"1,000",a\n2,1,b\n').rows) == ["1", "1,000"]


def test_task_follows_the_labels(tmp_path):
    rows = "x;site;outcome\n1;a;1,0\n2;b;{}\n"
    assert list(load(tmp_path, rows.format("2")).labels) == ["1", "2"]
    assert list(load(tmp_path, rows.format("2,5")).labels) == [1, 2.5]
    assert list(load(tmp_path, rows.format("2"), task="regression").labels) == [1, 2]


def test_options_settle_what_is_ambiguous(tmp_path):
    rows = "x;site;outcome\n1,234;a;Yes\n2;a;yes\n3;b;Yes\n"
    found = load(tmp_path, rows, decimal=".", letter_case="ignore")
    assert (found.inputs["x"].iloc[0], set(found.labels)) == (1234, {"Yes"})
    found = load(tmp_path, rows, decimal=",", letter_case="keep")
    assert (found.inputs["x"].iloc[0], set(found.labels)) == (1.234, {"Yes", "yes"})
    assert_same(load(tmp_path, CSV.encode("cp1252"), encoding="cp1252"), load(tmp_path, CSV))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows"),
        (b"PK\x03\x04\0\0", "not a text file"),
        (CSV.encode("cp1252"), "encoding"),
        ("x,site\n1,a\n", "no column 'outcome'. Its columns are: x, site"),
        ("x,x,site,outcome\n1,1,a,b\n", "several columns named x"),
        ("x;site;outcome\n1,234;a;b\n", "'1,234' may have a decimal mark"),
        ("x,site,outcome\n1,a,b\n2,a,b\n3o,a,b\n", "'x' holds numbers, but row 4 has '3o'"),
        ("x,site,outcome\n1,a,b\ninf,a,b\n", "row 3 has 'inf'"),
        ("x,site,outcome\n$1,a,b\n$2,a,b\n€3,a,b\n", "row 4 has '€3'"),
        ("x,site,outcome\n1,a,b\n2,5,a,b\n", "Row 3 .* more cells"),
        ("x,site,outcome\n2,5,1,a,b\n", "Row 2 .* more cells"),
        (
            "x;site;outcome\n" + "1;a;b\n" * 600 + "1,234;a;b\n",
            "column 'x', '1,234' may have a decimal",
        ),
        ("x,site,outcome\n" + "".join(f"1,a,{age}\n" for age in range(18, 90)), "task=regression"),
        ("x,site,outcome\n1,a,Yes\n2,a,yes\n", "letter case"),
        (",".join(map(str, range(5001))) + ",site,outcome\n", "limit of 5,000"),
        ("x,site,outcome\n" + "".join(f"1,a,c{i}\n" for i in range(5001)), "5,001 classes"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_the_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, content)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet", "t.xlsx", "t.npz"])
def test_a_cut_file_is_refused(tmp_path, name):
    with pytest.raises(UserError, match=name):
        load(tmp_path, gzip.compress(CSV.encode())[:200], name)


NAMES = st.text("abé中 ,;\"'-", min_size=1, max_size=5).map(lambda text: f"k{text}z")


@given(
    st.lists(st.tuples(st.floats(-1e6, 1e6, width=32), NAMES, NAMES), min_size=1, max_size=12),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_table_that_pandas_writes_is_read_back(tmp_path_factory, rows, mark, encoding, ending):
    path, frame = tmp_path_factory.mktemp("t") / "t.csv", pd.DataFrame(rows)
    options = {"sep": mark, "encoding": encoding, "lineterminator": ending, "index": False}
    frame.to_csv(path, header=["x", "label", "domain"], **options)
    found = data.load(path, decimal=".")
    np.testing.assert_allclose(found.inputs["x"], frame[0], rtol=1e-6, atol=1e-30)
    for names, written in ((found.labels, frame[1]), (found.domains, frame[2])):
        assert list(names) == [" ".join(name.split()) for name in written]


@given(
    st.sampled_from(["t.csv", "t.parquet", "t.xlsx", "t.npz"]),
    st.floats(0, 1),
    st.binary(max_size=4),
)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, name, share, junk):
    path = tmp_path_factory.mktemp("t") / name
    frame = pd.DataFrame({"x": [0.5, 1.5, 2.5], "label": list("aba"), "domain": list("ppq")})
    writers = {".csv": frame.to_csv, ".parquet": frame.to_parquet, ".xlsx": frame.to_excel}
    writers[".npz"] = lambda path: np.savez(path, x=[1, 2], y=[0, 1], domain=[0, 1])
    writers[path.suffix](path)
    whole = path.read_bytes()
    cut = int(share * len(whole))
    path.write_bytes(whole[:cut] + (junk + whole[cut + len(junk) :] if junk else b""))
    with contextlib.suppress(UserError):
        assert 0 < len(data.load(path)) <= 4


def test_only_columns_of_numbers_that_are_used_settle_the_decimal_mark(tmp_path):
    rows = "x;version;site;outcome\n3,125;1.5;a;u\n4,500;1.5;b;v\n"
    with pytest.raises(UserError, match="decimal"):
        load(tmp_path, rows, drop_columns=["version"])
    with pytest.raises(UserError, match=r"'2\.318' may have"):
        load(tmp_path, "x\tsite\toutcome\n2.318\ta\tu\n812\tb\tv\n", "t.tsv")


def test_an_unclosed_quote_is_refused_and_a_cell_of_several_lines_is_not(tmp_path):
    rows = "x,note,site,outcome\n1,{},a,u\n2,ok,a,v\n3,{},b,u\n"
    with pytest.raises(UserError, match=r"Row 2 .* quote"):
        load(tmp_path, rows.format('"oops', '6" nail'))
    assert len(load(tmp_path, rows.format('"one, two,\nthree, four"', "ok"))) == 3


def test_parquet_in_parts_or_with_a_second_suffix(tmp_path):
    TABLE.to_parquet(tmp_path / "parts", partition_cols=["site"])
    TABLE.to_parquet(tmp_path / "t.parquet.snappy")
    for name in ("parts", "t.parquet.snappy"):
        assert_same(data.load(tmp_path / name, **TABLE_ROLES), load(tmp_path, CSV))
