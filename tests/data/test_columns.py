"""What cells mean, and which columns and labels are no measurements."""

import datetime

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from mldg_tf import UserError, data
from mldg_tf.data.columns import dates
from mldg_tf.data.scaling import Scale, bounded, deviations
from tests.samples import TABLE_ROLES, table

RANDOM = np.random.default_rng(0)


def read(cells, **options):
    frame = pd.DataFrame({"x": pd.Series(cells, dtype=object)})
    rows = np.arange(len(frame))
    return data.from_arrays(frame, rows % 2, rows % 3, **options).inputs["x"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["12 kg", "7.5kg", "3", "n/a"], [12, 7.5, 3, np.nan]),
        (["€1.250,50", "-€3,00", "(2,5)"], [1250.5, -3, -2.5]),
        (["45%", "0.5 %", "0"], [0.45, 0.005, 0]),
        (["<0.5", "1.25", "> 900", "2", "3"], [0.5, 1.25, 900, 2, 3]),
        (["ND", "ND", "ND", "0.25", "n.d."], [np.nan, np.nan, np.nan, 0.25, np.nan]),
        (["1 year", "2 Years", "1\u00a0200", "\u22124"], [1, 2, 1200, -4]),
        (["Yes", " no", "TRUE", "0", "?"], [1, 0, 1, 0, np.nan]),
        ([1.5, "2,5", "", 3], [1.5, 2.5, np.nan, 3]),
    ],
)
def test_numbers_as_people_write_them(cells, values):
    np.testing.assert_allclose(read(cells), values)


@pytest.mark.parametrize(
    "cells", [["<=50K", ">50K"], ["1st", "2nd", "3rd"], ["M", "F"], ["1.2.10", "1.3.0"]]
)
def test_names_with_digits_are_categories(cells):
    assert list(read(cells * 3)[: len(cells)]) == cells


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["12 kg", "13 kg", "26 lb"], "in kg, but row 2 has '26 lb'"),
        (["45%", "50%", "55"], "percents"),
        (["24-03-13", "24-03-25"], "date_order=ymd"),
        ([[1], [2]], "drop_columns"),
        (["trace"] * 30 + [f"{n}.5" for n in range(12)], "row 0 has 'trace'"),
        (["01/02/2024", "03/04/2024"], "date_order"),
        (["2024-02-28", "2024-02-29", "2023-02-29"], "dates, but row 2"),
    ],
)
def test_what_is_ambiguous_is_named(cells, cause):
    with pytest.raises(UserError, match=cause):
        read(cells)


@given(
    st.lists(
        st.datetimes(datetime.datetime(1970, 1, 1), datetime.datetime(2039, 1, 1)), min_size=1
    ),
    st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%y", "%d-%b-%y", "%a, %B %d, %Y"]),
    st.sampled_from(["", " %H:%M", "T%H:%M:%S.%fZ", " %I:%M:%S %p"]),
)
def test_dates_agree_with_the_standard_library(moments, day, time):
    texts = [moment.strftime(day + time) for moment in moments]
    parsed = (datetime.datetime.strptime(text, day + time).replace(microsecond=0) for text in texts)
    seconds = [moment.replace(tzinfo=datetime.UTC).timestamp() for moment in parsed]
    np.testing.assert_array_equal(dates.read(tf.constant(texts), "dmy"), seconds)


def test_one_date_settles_the_order_of_all():
    assert list(read(["01/02/2024", "01/13/2024"]).dt.day) == [2, 13]
    assert list(read(["01/02/2024", "03/04/2024"], date_order="dmy").dt.day) == [1, 3]


def test_a_spreadsheets_day_numbers_are_dates_under_that_name():
    frame = pd.DataFrame({"visit date": [45410, 45411.5], "income": [45410, 45411.5]})
    found = data.from_arrays(frame, [0, 1], [0, 1]).inputs
    assert list(found.iloc[1]) == [pd.Timestamp("2024-04-29 12:00"), 45411.5]


def test_letter_case_stops_nothing_and_keeps_genotypes_apart():
    assert set(read(["Red", "red", "RED", "blue"] * 3)) == {"Red", "blue"}
    assert set(read(["AA", "Aa", "aa", "AA"] * 3)) == {"AA", "Aa", "aa"}


@pytest.mark.parametrize(
    ("name", "values", "is_input"),
    [
        ("ticket", RANDOM.permutation(400) + 70_000, False),
        ("n", np.arange(400) % 100, False),
        ("visit_id", RANDOM.integers(10**8, size=400), False),
        ("person", np.repeat([f"Name {n}" for n in range(80)], 5), False),
        ("price", RANDOM.integers(10**6, size=400), True),
        ("count", RANDOM.integers(400, size=400), True),
        ("year", 1900 + np.arange(400) % 100, True),
        ("product", RANDOM.integers(40, size=400).astype(str).astype(object) + "x y", True),
    ],
)
def test_identifiers_are_left_out_and_named(name, values, is_input):
    frame = table(each=100).assign(**{name: values})
    found = data.load(frame, **TABLE_ROLES)
    assert (name in found.kind.types) == is_input != any(repr(name) in n for n in found.notes)
    assert name in data.load(frame, input_columns=[name], **TABLE_ROLES).kind.types


@pytest.mark.parametrize("wild", [1e7, -999, 9999])
def test_wild_values_leave_the_scale_and_are_bounded(wild):
    x = np.r_[RANDOM.normal(50, 5, 500), [wild] * 4]
    scale = Scale.fitted(x)
    assert 5 / 1.1 < 1 / scale.factor < 5 * 1.3
    z = bounded(deviations(tf.constant([[wild], [1e12]]), [scale]), [scale]).numpy().ravel()
    assert z[0] == (scale.high if wild == 1e7 else 0)
    assert z[1] == scale.high < 30


def test_a_plausible_99_is_a_number():
    assert not Scale.fitted(np.array([9.99, 19.99, 99.99])).is_sentinel(np.array([99.99])).any()
    assert not Scale.fitted(np.arange(18.0, 100)).is_sentinel(np.array([99.0])).any()


def test_labels_that_mean_unknown_are_named_and_left_out():
    x, site = RANDOM.normal(size=(90, 2)), np.arange(90) % 3
    for labels in (np.r_[x[3:, 0], [-999] * 3], np.r_[np.arange(87) % 4, [-1] * 3]):
        found = data.from_arrays(x, labels, site)
        assert (len(found), "taken to mean unknown" in found.notes[0]) == (87, True)
        assert len(data.from_arrays(x, labels, site, unknown_labels="none")) == 90
    assert len(data.from_arrays(x, np.arange(90) % 2 * 2 - 1, site)) == 90
    with pytest.raises(UserError, match="unknown_labels"):
        data.from_arrays(x, np.arange(90) % 3 - 1, site)


def test_labels_in_other_spellings():
    def labels(*cells):
        frame = pd.DataFrame({"x": 0.5, "label": cells, "domain": list("aabb")[: len(cells)]})
        return list(data.load(frame).labels)

    assert labels("1e-3", "2e-3") == [0.001, 0.002]
    assert labels("TRUE", "FALSE", "1", "0") == ["TRUE", "FALSE"] * 2
    assert labels("N", "F", "T", "T") == ["N", "F", "T", "T"]
    assert labels("<=50K", ">50K") == ["<=50K", ">50K"]


def test_the_audit_names_what_one_site_records_otherwise():
    frame = table(each=100).assign(b=RANDOM.normal(9, 1, 400), c=RANDOM.normal(size=400))
    frame["outcome"] = frame["a"] + 2 * frame["c"]
    frame.loc[frame["site"] == "site1", ["größe", "d"]] = [0, np.nan]
    frame.loc[frame.index[-20:], "b"] = -99
    findings = "\n".join(data.audit(data.load(frame, **TABLE_ROLES)).findings)
    for part in ("0 in the whole of a domain: ['größe' in site1]", "['d' in site1]"):
        assert part in findings
    assert "[-99 in 'b', at site3]" in findings
    assert "weighted sum of these features: 'a', 'c'." in findings


def test_many_whole_numbers_that_repeat_by_chance_are_a_measurement():
    salary, rows = RANDOM.integers(20_000, 100_000, 6000), np.arange(6000)
    assert "pay" in data.from_arrays(pd.DataFrame({"pay": salary}), rows % 2, rows % 5).kind.types


def test_short_years_placeholders_and_durations():
    assert list(read(["03/13/55", "04/20/25", "0001-01-01"]).dt.year.fillna(0)) == [1955, 2025, 0]
    assert read(["24-03-13"] * 2, date_order="ymd")[0] == pd.Timestamp("2024-03-13")
    frame = pd.DataFrame({"stay": pd.to_timedelta([1, 2], "h")})
    frame["day"] = pd.Series([datetime.date(2024, 3, 13)] * 2, dtype="date32[pyarrow]")
    assert list(data.from_arrays(frame, [0, 1], [0, 1]).inputs.iloc[1]) == [
        7200,
        pd.Timestamp("2024-03-13"),
    ]


def test_another_domains_labels_never_decide_what_is_unknown():
    labels, site = np.r_[999, RANDOM.normal(50, 5, 59)], np.arange(60) // 30
    for last in (50.5, 700.5):
        assert len(data.from_arrays(site, np.r_[labels[:-1], last], site)) == 59


def test_arrays_and_labels_that_float32_would_blur_are_refused():
    small, site = RANDOM.uniform(0, 60, 40), np.arange(40) % 2
    for x, y in ((1.7e9 + small, small), (small, 1.7e9 + small)):
        with pytest.raises(UserError, match="Subtract"):
            data.from_arrays(x, y, site)


@pytest.mark.parametrize("mark", "-/.")
def test_a_year_that_comes_first_is_read_so_with_any_mark(mark):
    cells = [mark.join(["24", "03", day]) for day in ("11", "12", "13")] * 2
    assert str(read(cells, date_order="ymd")[2].date()) == "2024-03-13"


def test_dates_with_dots_are_not_read_against_the_order_that_was_asked_for():
    with pytest.raises(UserError, match="dots have the day first"):
        read(["03.04.2024", "03.05.2024"] * 3, date_order="mdy")


def test_gaps_among_an_arrays_labels_and_domains_are_no_names():
    labels, sites = ["cat", "dog", np.nan, "cat", "dog", "cat"], ["a", "NA", "a", "null", "?", "a"]
    dataset = data.from_arrays(np.arange(6), labels, sites)
    assert (dataset.labels.tolist(), list(dataset.rows)) == (["cat", "dog", "cat"], ["a", "NA"])
