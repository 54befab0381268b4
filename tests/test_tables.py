"""Tables as people save them, and cohorts made from them."""

import csv
import io
import time

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from slicer_ae import InputError, load_table
from slicer_ae.data import grid
from slicer_ae.data.cohorts import load_cohort
from slicer_ae.utils.files import write_csv

CLEAN = "id,weight,smoker,town\n007,70.5,yes,Málaga\n012,,no,León\n130,81.25,,León\n041,64,yes,\n"
EXPECTED = pd.DataFrame(
    {
        "id": ["007", "012", "130", "041"],
        "weight": [70.5, np.nan, 81.25, 64],
        "smoker": ["yes", "no", None, "yes"],
        "town": ["Málaga", "León", "León", None],
    }
)
VARIANTS = {
    "clean": CLEAN.encode(),
    "semicolons": CLEAN.replace(",", ";").encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "quoted decimal commas": CLEAN.replace("70.5", '"70,5"').replace("81.25", '"81,25"').encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "title": f"Clinic export, 2024\n\n{CLEAN}".encode(),
    "padded title": f"Clinic export,,,\n,,,\n{CLEAN}".encode(),
    "title and semicolons": ("Clinic export, 2024\n" + CLEAN.replace(",", ";")).encode(),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n").encode(),
    "empty column": CLEAN.replace("\n", ",\n").encode(),
    "spaces": CLEAN.replace(",", " , ").encode(),
    "spellings": CLEAN.replace("yes", "Y", 1).replace("yes", "Yes").replace(",no", ",NO").encode(),
    "missing marks": CLEAN.replace(",,", ",?,", 1).replace(",,", ",NA,").encode(),
    "totals": f"{CLEAN}Total,215.75,,\n".encode(),
    "notes": f"{CLEAN}Total,215.75,,\n\nSource: clinic\n* Weights are in kg\n".encode(),
    "full width": CLEAN.replace("81.25", "８１．２５").encode(),
    "a separate accent": CLEAN.replace(",,León", ",,Leo\u0301n").encode(),
    "row numbers": EXPECTED.to_csv().encode(),
    "a note under a trailing comma": CLEAN.replace("town", "town,")
    .replace("León", "León,moved", 1)
    .encode(),
    "header twice": CLEAN.replace("130,", "id,weight,smoker,town\n130,").encode(),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_equal_the_clean_table(tmp_path, name):
    (tmp_path / "t.csv").write_bytes(VARIANTS[name])
    pd.testing.assert_frame_equal(load_table(tmp_path / "t.csv"), EXPECTED)


@pytest.mark.parametrize("offset", [0, 2])
def test_excel_equals_the_clean_table(tmp_path, offset):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        EXPECTED.to_excel(book, sheet_name="data", index=False, startrow=offset, startcol=offset)
        if offset:
            book.sheets["data"]["A1"] = "Clinic export"
            book.book.create_sheet("notes")["A1"] = "Collected in 2024"
    pd.testing.assert_frame_equal(load_table(tmp_path / "t.xlsx"), EXPECTED)


@given(
    values=st.lists(st.integers(-99999, 99999), min_size=1, max_size=12),
    words=st.lists(
        st.sampled_from(["a b", "c,d", "e;f", 'g"h', "ñ", "it's"]), min_size=12, max_size=12
    ),
    separator=st.sampled_from(",;\t"),
    mark=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from(["", "Study\n\n"]),
)
def test_any_dialect_round_trips(tmp_path_factory, values, words, separator, mark, encoding, title):
    rows = [
        (n, f"{v / 100:.2f}".replace(".", mark), w)
        for n, (v, w) in enumerate(zip(values, words, strict=False))
    ]
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(
        [("n", "value", "word"), *rows]
    )
    (path := tmp_path_factory.mktemp("t") / "t.csv").write_bytes(
        (title + text.getvalue()).encode(encoding)
    )
    table = load_table(path)
    assert table["value"].tolist() == pytest.approx([v / 100 for v in values])
    assert table["word"].tolist() == words[: len(values)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n1,234;x\n2,500;y\n", "in a, 1,234 could be"),
        ("a;b\n1.234;x\n2.500;y\n", "in a, 1.234 could be"),
        ('drugs,troponin\n"1,2",1.025\n3,12\n', "in troponin, 1.025 could be"),
        ('a,b,c\n1,"x,yes\n2,y,no\n3,"z,no\n4,y,yes\n', "stray quotation mark"),
        ("a,a\n1,2\n", "two columns called a"),
        ("a,b,c\n1,2,3,4\n5,6,7,8\n", "column 4 has data but no name"),
        ("a,b\nkg,cm\n1,2\n3,4\n", "header has kg and cm"),
        ("patient_id,Baseline,,\n,age,sex,ill\n1,30,F,no\n2,40,M,yes\n", "two rows.*patient_id"),
        ("a,b\n", "with data below"),
        ("", "no text"),
    ],
)
def test_an_ambiguous_table_names_the_cause(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load_table(tmp_path / "t.csv")


@pytest.mark.parametrize("cell", ["≥65", "TNF-α", "SpO₂", "µg", "Ã"])
def test_utf8_is_read_as_typed(tmp_path, cell):
    (tmp_path / "t.csv").write_bytes(f"n,{cell}\n1,{cell} x\n".encode())
    assert load_table(tmp_path / "t.csv")[cell].tolist() == [f"{cell} x"]


@pytest.mark.parametrize("separator", ",;")
def test_a_late_cell_still_decides_what_its_column_is(tmp_path, separator):
    lines = ["n,code,dose,grade", *["1,130,0.5,2"] * 200, '2,007,.,"2"']
    (tmp_path / "t.csv").write_text("\n".join(lines).replace(",", separator))
    last = load_table(tmp_path / "t.csv").iloc[-1]
    assert (last["code"], np.isnan(last["dose"]), last["grade"]) == ("007", True, 2)


def test_another_column_decides_the_decimal_mark(tmp_path):
    (tmp_path / "t.csv").write_text("a;b\n1.234;0,5\n2.500;1,5\n")
    assert load_table(tmp_path / "t.csv")["a"].tolist() == [1234, 2500]


def test_a_quoted_cell_may_hold_commas_and_line_breaks(tmp_path):
    (tmp_path / "t.csv").write_text('a,note\n1,"dry, tired,\npale"\n2,well\n')
    assert load_table(tmp_path / "t.csv")["note"].tolist() == ["dry, tired,\npale", "well"]


def test_limits_and_several_sheets(tmp_path, monkeypatch):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        for name in ("one", "two"):
            EXPECTED.to_excel(book, sheet_name=name)
    with pytest.raises(InputError, match="sheets one and two"):
        load_table(path)
    pd.testing.assert_frame_equal(load_table(path, sheet="Two"), EXPECTED)
    monkeypatch.setattr(grid, "MAX_BYTES", path.stat().st_size + 1)  # it is larger unpacked
    with pytest.raises(InputError, match="over the limit"):
        load_table(path)


def test_written_text_is_no_formula(tmp_path):
    write_csv(
        pd.DataFrame({"=a": ["=1+1", "@x", "-1", "$5"], "n": [-1, 2, 3, 4]}), tmp_path / "t.csv"
    )
    assert (tmp_path / "t.csv").read_text() == "'=a,n\n'=1+1,-1\n'@x,2\n-1,3\n$5,4\n"


@pytest.fixture
def clinic(tmp_path):
    rows = "id,age,Cough_V3,pain_V3,outcome2\n1,30,yes,,a\n2,40,no,,b\n3,50,no,no,a\n4,60,N,Y,b\n"
    (tmp_path / "c.csv").write_text(rows)
    return tmp_path / "c.csv"


def test_unknown_follow_up_is_not_no(clinic):
    cohort = load_cohort(clinic, follow_up=["*_v3"], inputs="age", patient="id")
    assert cohort.X.to_dict("list") == {"age": [30, 50, 60]}
    assert (cohort.y.tolist(), cohort.unlabelled_count) == ([1, 0, 1], 1)


def test_label_id_and_follow_up_never_reach_the_input(clinic):
    cohort = load_cohort(
        clinic, follow_up=["*_V3"], label="Outcome2", positive="B", patient="ID", inputs="*"
    )
    assert (list(cohort.X), cohort.y.tolist()) == (["age"], [0, 1, 0, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"follow_up": ["cogh_V3"]}, "no column cogh_V3. Did you mean Cough_V3"),
        ({"follow_up": ["age"]}, "age is not yes/no"),
        ({"follow_up": ["pain_V3"], "label": "outcome2"}, "Say which is positive"),
        ({}, "Say what to predict"),
    ],
)
def test_cohort_errors(clinic, options, message):
    with pytest.raises(InputError, match=message):
        load_cohort(clinic, patient="id", inputs="*", **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,s\n1,yes\n2,yes\n", "single class"),
        ("seen,s\n01/02/2024,yes\n03/02/2024,no\n", "-p exclude seen"),
    ],
)
def test_unsafe_cohorts_stop(tmp_path, text, message):
    (tmp_path / "c.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load_cohort(tmp_path / "c.csv", follow_up=["s"], patient="none", inputs="*")


@pytest.mark.parametrize(
    ("name", "shape", "follow_up_count", "share"),
    [
        ("nhefs", (1582, 46), 7, 0.398),
        ("covild", (118, 40), 9, 0.602),
        ("mi-complications", (1700, 94), 12, 0.61),
    ],
)
def test_named_cohorts(real_data, name, shape, follow_up_count, share):
    if name != "nhefs":
        real_data(name)
    cohort = load_cohort(name)
    assert (cohort.X.shape, cohort.follow_up.shape[1]) == (shape, follow_up_count)
    assert cohort.y.mean() == pytest.approx(share, abs=5e-4)


@pytest.mark.parametrize("suffix", ["csv.gz", "csv.zip", "dta", "parquet"])
def test_other_formats_equal_the_clean_table(tmp_path, suffix):
    path = tmp_path / f"t.{suffix}"
    if suffix == "dta":
        EXPECTED.fillna({"smoker": "", "town": ""}).to_stata(path, write_index=False, version=118)
    else:
        (EXPECTED.to_parquet if suffix == "parquet" else EXPECTED.to_csv)(path, index=False)
    pd.testing.assert_frame_equal(load_table(path), EXPECTED)


@pytest.mark.parametrize(("encoding", "name"), [("gb18030", "年龄"), ("cp1251", "возраст")])
def test_a_declared_encoding_is_used(tmp_path, encoding, name):
    (path := tmp_path / "t.csv").write_bytes(f"n,{name}\n1,{name}\n".encode(encoding))
    assert load_table(path, encoding=encoding).to_dict("list") == {"n": [1], name: [name]}
    with pytest.raises(InputError, match="can't decode"):
        load_table(path, encoding="utf-8")


@pytest.mark.parametrize("offset", [0, 2])
def test_a_merged_cell_fills_each_of_its_rows(tmp_path, offset):
    sheet = (workbook := openpyxl.Workbook()).active
    rows = [
        ("id", "crp", "died"),
        ("a", 1, "yes"),
        (None, 2, None),
        ("b", 3, "no"),
        (None, 4, None),
    ]
    for row in [()] * offset + rows:
        sheet.append([None] * offset + list(row))
    for top in (2 + offset, 4 + offset):
        for column in (1 + offset, 3 + offset):
            sheet.merge_cells(None, top, column, top + 1, column)
    workbook.save(tmp_path / "t.xlsx")
    cohort = load_cohort(tmp_path / "t.xlsx", patient="id", label="died", inputs="crp")
    assert (cohort.groups.tolist(), cohort.y.tolist()) == ([*"aabb"], [1, 1, 0, 0])


def test_a_stray_cell_in_the_last_row_is_ignored_quickly(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
        EXPECTED.to_excel(writer, sheet_name="data", index=False)
        writer.sheets["data"]["Z1048576"] = "x"
    start = time.process_time()
    pd.testing.assert_frame_equal(load_table(tmp_path / "t.xlsx"), EXPECTED)
    assert time.process_time() - start < 7  # converting every empty cell takes 15 s


def test_keep_with_a_thousand_columns_is_quick(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).random((20, 1000))).add_prefix("x")
    table.assign(y=[0, 1] * 10).to_csv(tmp_path / "t.csv", index=False)
    start = time.process_time()
    load_cohort(tmp_path / "t.csv", label="y", patient="none", inputs="*", keep=list(table))
    assert time.process_time() - start < 4  # matching every pair of names takes 12 s


def test_numeric_file_names_are_not_quantities(tmp_path):
    (tmp_path / "a.csv").write_text("image,weight\n101.png,70kg\n102.png,80.5 kg\n")
    assert load_table(tmp_path / "a.csv").to_numpy().tolist() == [
        ["101.png", 70],
        ["102.png", 80.5],
    ]
