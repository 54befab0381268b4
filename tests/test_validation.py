"""Columns and outcomes that would mislead a model stop the reading, and valid ones do not."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from data_files import list_choices, read_rows, write_images
from sklearn.datasets import load_breast_cancer, load_diabetes
from slicer_ae import InputError, load_images, load_table
from slicer_ae.data import cohorts
from slicer_ae.data.classes import find_positive_classes
from slicer_ae.data.options import ReadOptions

RNG = np.random.default_rng(0)
AGE, Y = RNG.integers(20, 90, 100), np.repeat([0, 1], [60, 40])
CRP = RNG.gamma(2, 9, 100).round(1)
load_cohort = partial(cohorts.load_cohort, patient="none", inputs="*")


@pytest.fixture
def clinic(tmp_path):
    def write(**columns):
        table = pd.DataFrame({"age": AGE, "crp": CRP, "died": Y} | columns)
        table.to_csv(tmp_path / "c.csv", index=False)
        return tmp_path / "c.csv"

    return write


def replace_first(column, cell, count=3):
    return [cell] * count + list(column[count:])


@pytest.mark.parametrize("code", ["999", "-9", ".", "UNK", "-1", "9"])
@pytest.mark.parametrize("positive", ["1", None])
def test_a_third_outcome_is_no_negative(clinic, code, positive):
    path, options = clinic(died=replace_first(Y, code)), {"label": "died", "positive": positive}
    cohort = load_cohort(path, **options, **list_choices(load_cohort, path, **options)[0])
    assert (cohort.y.tolist(), cohort.unlabelled_count) == (Y[3:].tolist(), 3)


def test_a_code_beside_other_grades_requires_a_declaration(clinic):
    assert list_choices(load_cohort, clinic(died=replace_first(Y + 1, 9)), label="died")[0] == {
        "missing": "died=9"
    }


def test_a_constant_column_does_not_leak(clinic):
    assert "dose" in load_cohort(clinic(dose=5), label="died").X


def test_a_code_among_the_follow_up_symptoms_requires_a_declaration(clinic):
    path = clinic(died=replace_first(Y, 999))
    cohort = load_cohort(
        path, follow_up="died", **list_choices(load_cohort, path, follow_up="died")[0]
    )
    assert cohort.y.tolist() == Y[3:].tolist()


def test_an_unlabelled_directory_is_no_class(tmp_path):
    scans = write_images(tmp_path, ["0/a.png", "1/b.png", "unlabelled/c.png"])
    assert load_images(
        scans, 8, **list_choices(read_rows, scans, patient="none")[0]
    ).y.tolist() == ["0", "1", None]


def test_every_negative_class_must_be_declared():
    classes = ["No Finding", "Pneumonia", "Pneumonia|Effusion", "Effusion"]

    def positive(**options):
        return find_positive_classes(classes, ReadOptions(**options), "labels.csv")

    assert positive(positive="pneumonia") == classes[1:3]
    classes[2] = "Pneumonia; Effusion"
    both, strict = list_choices(positive, positive="pneumonia", negative="*")[:2]
    assert positive(**both) == classes[1:3]
    assert positive(positive="pneumonia", negative=f"*,{strict['negative']}") == classes[1:2]


def test_which_class_is_positive():
    assert find_positive_classes(["NORMAL", "PNEUMONIA"], ReadOptions(), "s") == ["PNEUMONIA"]
    assert find_positive_classes(["no", "yes"], ReadOptions(positive="Y"), "s") == ["yes"]
    assert find_positive_classes(["-1", "1"], ReadOptions(positive="1"), "s") == ["1"]
    for classes in (["COVID", "VIRAL"], ["normal", "control"], ["N", "P", "Q"]):
        with pytest.raises(InputError, match="-p positive"):
            find_positive_classes(classes, ReadOptions(), "s")


@pytest.mark.parametrize("mark", [".", "#VALUE!", "#DIV/0!"])
def test_marks_for_no_value_are_missing_cells(clinic, mark):
    ages = load_cohort(clinic(age=replace_first(AGE, mark, 30)), label="died").X["age"]
    np.testing.assert_array_equal(ages, replace_first(AGE, np.nan, 30))


@pytest.mark.parametrize("form", ["{}%", "{} kg", "{:03}Y", "{} mg/dL"])
def test_numbers_with_one_unit_are_numbers(clinic, form):
    assert load_table(clinic(age=list(map(form.format, AGE))))["age"].tolist() == AGE.tolist()


@pytest.mark.parametrize(
    "cells",
    [[f"0{n % 3 + 1}mar2020" for n in AGE], [f"2020-03-0{n % 3 + 1}T00:00:00Z" for n in AGE]]
    + [replace_first([f"{n:03}Y" for n in AGE], "006M"), [f"seen by {n}" for n in range(100)]],
)
def test_dates_mixed_units_and_free_text_require_a_declaration(clinic, cells):
    path = clinic(**{"odd, one": cells})
    choice = list_choices(load_cohort, path, label="died")[0]
    assert list(load_cohort(path, label="died", **choice).X) == ["age", "crp"]


@pytest.mark.parametrize("code", [999, -9, -1, 9999, "UNK", "<5", "not done"])
def test_a_code_or_word_among_numbers_requires_a_declaration(clinic, code):
    path = clinic(
        age=replace_first(AGE, code), days=np.r_[999, -9, -1, RNG.integers(-900, 1200, 97)]
    )
    X = load_cohort(path, label="died", **list_choices(load_cohort, path, label="died")[0]).X
    np.testing.assert_array_equal(X["age"], replace_first(AGE, np.nan))
    assert X["days"].notna().all()


@pytest.mark.parametrize("name", ["X", "Unnamed: 0", "No."])
@pytest.mark.parametrize("numbers", [np.arange(100), np.sort(RNG.permutation(120)[:100]) + 1])
def test_a_row_number_is_never_an_input(clinic, name, numbers):
    path = clinic(**{name: numbers})
    choice = list_choices(load_cohort, path, label="died", match="row number")[0]
    assert list(load_cohort(path, label="died", **choice).X) == ["age", "crp"]


@pytest.mark.parametrize(
    "cells",
    [np.where(Y, "dead", "alive"), 2 - Y, replace_first(Y, 1, 1), np.where(Y, AGE % 3 + 1, 0)]
    + [np.where(Y, CRP, np.nan), Y * 500 + CRP, np.arange(5000, 5700, 7)],
    ids=["words", "recoded", "a typo", "cause", "only if dead", "threshold", "a counter"],
)
def test_the_label_in_disguise_requires_a_declaration(clinic, cells):
    path = clinic(status=cells)
    inputs = [
        load_cohort(path, label="died", **a).X
        for a in list_choices(load_cohort, path, label="died")
    ]
    assert [list(X) for X in inputs] == [["age", "crp"], ["age", "crp", "status"]]


def test_a_row_per_visit_requires_a_declaration(tmp_path):
    lines = [f"{n},baseline,{AGE[n]},\n{n},month 6,,{Y[n]}\n" for n in range(100)]
    (path := tmp_path / "c.csv").write_text("".join(["record_id,event,age,died\n", *lines]))
    options = {"label": "died", "patient": "record_id"}
    cohort = load_cohort(path, **options, **list_choices(load_cohort, path, **options)[1])
    assert (cohort.X["age"].tolist(), cohort.y.tolist()) == (AGE.tolist(), Y.tolist())


def test_checked_and_unchecked_are_yes_and_no(clinic):
    path = clinic(died=np.where(Y, "Checked", "Unchecked"))
    assert load_cohort(path, follow_up=["died"]).y.tolist() == Y.tolist()


def test_real_tables_pass_validation(tmp_path):
    from causaldata import nhefs

    diabetes = load_diabetes(as_frame=True, scaled=False).frame
    survey = nhefs.load_pandas().data
    tables = {
        "target": load_breast_cancer(as_frame=True).frame,
        "worse": diabetes.assign(worse=diabetes.pop("target") > 140),
        "death": survey.loc[:, "sex":"cholesterol"].assign(death=survey["death"]),
    }
    for label, table in tables.items():
        table.to_csv(tmp_path / "c.csv", index=False)
        assert load_cohort(tmp_path / "c.csv", label=label).X.shape[1] == table.shape[1] - 1


def test_a_limit_is_offered_as_the_value(clinic):
    path = clinic(crp=["<5", "> 89", *CRP[2:]])
    choice = list_choices(load_cohort, path, label="died")[1]
    assert load_cohort(path, label="died", **choice).X["crp"].tolist() == [5, 89, *CRP[2:]]


def test_an_incomplete_redcap_form_is_not_a_negative(clinic):
    complete = np.repeat([0, 2], [20, 80])
    path = clinic(baseline_complete=0, symptom___1=Y, follow_up_complete=complete)
    options = {"follow_up": "symptom*", "inputs": "age,crp"}
    choice = list_choices(load_cohort, path, match="incomplete in 20 rows", **options)[0]
    assert load_cohort(path, **options, **choice).y.tolist() == Y[20:].tolist()


def test_suggested_option_is_shell_quoted(clinic):
    path = clinic(**{"Date seen": "2020-03-01"})
    assert list_choices(load_cohort, path, label="died") == [{"exclude": "Date seen"}]


def test_a_second_id_with_a_blank_cell_is_not_an_input(clinic):
    patients = np.arange(100) // 2
    path = clinic(mrn=patients, ref=np.r_[100, np.nan, patients[2:] + 100])
    assert list_choices(load_cohort, path, label="died", patient="mrn")[0] == {"exclude": "ref"}


def test_inputs_without_any_column_is_an_error(tmp_path):
    with pytest.raises(InputError, match="no column age"):
        read_rows(write_images(tmp_path, ["N/a.png", "P/b.png"]), patient="none", inputs="age")
