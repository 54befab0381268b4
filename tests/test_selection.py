"""Which of a user's rows and values are used: `where`, `visits`, codes and overlap."""

import numpy as np
import pandas as pd
import pytest
from data_files import read_rows, write_images, write_table
from slicer_ae import InputError, cli, load_cohort
from slicer_ae.data.overlap import count_absent_files, find_overlap
from slicer_ae.estimators import LogisticClassifier, Predictor
from slicer_ae.estimators.preprocessing import INFREQUENT, ColumnEncoder

TABLE = pd.DataFrame(
    {
        "age": [40, 65, 70, None, 81, 55],
        "sex": ["M", "M", "F", "F", "M", None],
        "h": ["HER2-", "HER2-", "none", "none", "HER2-", "none"],
        "dx": ["covid", "flu", "normal", "covid", "normal", "normal"],
    }
).rename_axis("number")
OPTIONS = {"patient": "none", "inputs": "number", "label": "dx", "negative": "*"}


@pytest.fixture
def read(tmp_path):
    TABLE.to_csv(path := tmp_path / "a.csv")
    return lambda **options: load_cohort(path, **OPTIONS | {"positive": "normal"} | options)


@pytest.mark.parametrize(
    ("where", "query"),
    [
        (["sex!=M"], "sex != 'M'"),
        (["sex = m", "age >= 65"], "sex == 'M' and age >= 65"),
        (["age>40,age<81"], "40 < age < 81"),
        (["age<=65"], "age <= 65"),
        (["dx!=flu", "h=her2-"], "dx != 'flu' and h == 'HER2-'"),
    ],
)
def test_conditions_equal_a_pandas_query(read, where, query):
    assert read(where=where).X["number"].tolist() == TABLE.query(query).index.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "h=HER2+"}, "leaves no row"),
        ({"where": "sex=M,Fx"}, "names Fx, but no sex"),
        ({"where": "sex!=Male"}, "names Male"),
        ({"where": "sex>1"}, "a column of numbers"),
        ({"where": "age>1,2"}, "needs one number"),
        ({"positive": "covid,flue"}, "no class flue. Did you mean flu"),
        ({"missing": "agee=0"}, "no column agee. Did you mean age"),
    ],
)
def test_unmatched_item_raises(read, options, message):
    with pytest.raises(InputError, match=message):
        read(**options)


@pytest.mark.parametrize(
    "dates",
    [
        ("11.2019", "02.2020"),
        ("11/2019", "02/2020"),
        ("25/01/2020 10:30", "25/01/2020 14:00"),
        ("25.01.2020 10:30:00", "13.02.2020 09:00:00"),
    ],
    ids=" to ".join,
)
def test_first_visit_is_the_earlier_date(tmp_path, dates):
    columns = {"id": [*"aabb"], "date": dates[::-1] * 2, "crp": [9, 1, 8, 2], "y": [0, 0, 1, 1]}
    options = {"patient": "id", "inputs": "crp", "label": "y", "visits": "first:date"}
    cohort = load_cohort(write_table(tmp_path / "a.csv", **columns), **options)
    assert cohort.X["crp"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("column", "value"),
    [
        *(("view", view) for view in ("RLD", "LLD", "RLO", "LLO")),
        ("modality", "XA"),
        ("modality", "RF"),
    ],
)
def test_other_image_kind_among_frontal_xrays_raises(tmp_path, column, value):
    write_images(tmp_path, names := [f"{letter}.png" for letter in "abcd"])
    cells = {column: [value, *[{"view": "PA", "modality": "CR"}[column]] * 3]}
    write_table(tmp_path / "labels.csv", file=names, label=np.resize([*"NP"], 4), **cells)
    with pytest.raises(InputError, match=f"{column} is {value} for 1"):
        read_rows(tmp_path, patient="none")


@pytest.mark.parametrize("values", [[-9], [9999], [12, 30, 999], [-1, 5]])
def test_predict_stops_at_a_missing_value_code(tmp_path, capsys, values):
    X = pd.DataFrame({"crp": np.random.default_rng(0).gamma(2, 9, 60)})
    Predictor(table=LogisticClassifier()).fit(X, np.resize([*"NP"], 60)).save(tmp_path / "m.keras")

    def predict(values, *options):
        path = write_table(tmp_path / "new.csv", crp=values, other="a")
        words = ["predict", tmp_path / "m.keras", "-p", "new_cohort", path, "--out", tmp_path]
        return cli.main([*map(str, words), *options])

    assert predict(values) == 2 and "far from the other values" in capsys.readouterr().err
    assert predict(values, "-p", "keep", "crp") == predict([9, 0.5, 99, 140]) == predict([9]) == 0
    assert predict(values, "-p", "missing", "999,9999,-9,-1") == 0


def test_infrequent_level_is_missing_in_a_yes_no_column():
    encoder = ColumnEncoder(impute=False).fit(pd.DataFrame({"a": ["yes", "no"]}))
    actual = encoder.transform(pd.DataFrame({"a": pd.Categorical(["yes", INFREQUENT])}))
    np.testing.assert_array_equal(actual, [[1], [np.nan]])


def test_overlap_is_checked_against_the_training_files_that_remain(tmp_path):
    write_images(tmp_path / "scans", names := ["N/a.png", "N/b.png", "P/c.png", "P/d.png"])
    rows = read_rows(tmp_path / "scans", patient="none", keep=["N/a.png", "*_mask.png"])
    assert rows.X.schema.options.keep == ("*_mask.png",)  # a saved model names no file
    files = [f"scans/{name}" for name in names[:2]] + ["scans/moved.png"]
    path = write_table(tmp_path / "manifest.csv", file=files, label="N", patient=None)
    assert find_overlap(rows, path)["same picture"].tolist() == [True, True, False, False]
    assert count_absent_files(path) == 1
