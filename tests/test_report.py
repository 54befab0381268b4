"""Both reports against their CSVs, recomputed without this library's statistics."""

import io
import re
import shlex
from contextlib import redirect_stdout

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from bs4 import BeautifulSoup
from PIL import Image
from scipy.special import expit, logit
from sklearn import metrics
from slicer_ae import InputError, cli, load, load_images
from slicer_ae.data.overlap import find_overlap
from slicer_ae.data.rows import gather
from slicer_ae.estimators import LogisticClassifier, Predictor
from slicer_ae.evaluation import clinical
from slicer_ae.notebook import Run, read_external_data
from slicer_ae.utils.files import write_csv
from statsmodels.stats.proportion import proportion_confint
from statsmodels.stats.weightstats import DescrStatsW

MARKUP = "<b>$x$"  # a user's text, which must stay text
NAN = float("nan")


def write_cohort(path, seed, positive="yes", negative="no"):
    rng = np.random.default_rng(seed)
    patients = np.arange(150).repeat(2) + 100 * seed
    table = pd.DataFrame({"id": [f"=p{n}" for n in patients], "age": rng.integers(20, 90, 300)})
    table = table.assign(sex=np.where(patients % 2, MARKUP, "F"), crp=rng.normal(size=300).round(2))
    table["ill"] = np.where(rng.random(300) < expit(1.5 * table["crp"] - 0.5), positive, negative)
    table = table.assign(later=(table["crp"] + rng.normal(size=300)).round(2), clinic=patients % 3)
    table.loc[::50, "ill"], table.loc[1::20, "crp"], table.loc[2::30, "later"] = "?", NAN, NAN
    table.assign(age=table["age"] + 5 * seed).to_csv(path, index=False)
    return path


def run_command(command):
    with redirect_stdout(io.StringIO()) as output:
        assert cli.main(shlex.split(command)) == 0
    return output.getvalue()


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    path = write_cohort(directory / "clinic.csv", 0)
    output = run_command(
        f"run 12 --profile quick -p cohort {path} -p label ill "
        "-p patient id -p inputs age,sex,crp -p follow_up later -p threshold 0.3 -p folds 2 "
        f"-p max_epochs 10 -p epochs 1 -p n_jobs 1 --out {directory / 'out'}"
    )
    (directory / "out/stdout.txt").write_text(output)
    return directory / "out"


def read_report(path):
    """Return the page's text, and the numbers in each table by row, with NaN for not estimable."""
    soup = BeautifulSoup(path.read_text("utf-8"), "html.parser")
    assert not soup.select("b, script, link, [src]:not([src^='data:'])")
    captions = [caption.text.split(".")[0] for caption in soup.select("caption")]
    assert captions == [f"Table {n + 1}" for n in range(len(soup.select("table")))]
    assert all(soup.select(link["href"]) for link in soup.select("a"))
    tables = {
        table["class"][0]: {
            row.th.text: parse_numbers(" ".join(cell.text for cell in row.select("td")))
            for row in table.select("tbody tr")
        }
        for table in soup.select("table:not(.tripod)")
    }
    return " ".join(soup.text.split()), tables


def parse_numbers(text):
    text = text.replace("CI not estimable", "nan nan").replace("not estimable", "nan")
    return re.findall(r"-?\d+\.?\d*|nan", text.replace("−", "-"))


def assert_rounded_equal(actual, expected, context):
    """Each printed number must equal its expected value, to the precision that was printed."""
    assert len(actual) == len(expected), context
    for text, value in zip(actual, expected, strict=True):
        tolerance = 0.5001 * 10 ** -len(text.partition(".")[2])
        assert float(text) == pytest.approx(value, abs=tolerance, nan_ok=True), context


def compute_clustered_mean(values, groups):
    """Return a mean and its cluster-robust variance, with no small-sample correction."""
    options = {"groups": pd.factorize(groups)[0], "use_correction": False}
    model = sm.OLS(np.asarray(values, float), np.ones(len(values)))
    result = model.fit(cov_type="cluster", cov_kwds=options)
    return result.params[0], result.bse[0] ** 2


def compute_margin(variance, count):
    """Return the half-width of a t interval, with the correction for `count` clusters."""
    unit_sample = DescrStatsW(np.arange(count))
    quantile = (unit_sample.tconfint_mean()[1] - unit_sample.mean) / unit_sample.std_mean
    return quantile * np.sqrt(variance * count / (count - 1))


def make_logit_interval(value, margin):
    return [value, *expit(logit(value) + np.array([-margin, margin]) / (value * (1 - value)))]


def compute_auc(y_true, scores, groups, other_scores=None):
    """Obuchowski's clustered variance, from the full matrix of pairs."""
    y_true, groups = np.asarray(y_true), np.asarray(groups)

    def compare_pairs(values):
        values = np.asarray(values)
        return (1 + np.sign(values[y_true, None] - values[~y_true])) / 2

    pairs, value = compare_pairs(scores), metrics.roc_auc_score(y_true, scores)
    if other_scores is not None:
        pairs -= compare_pairs(other_scores)
        value -= metrics.roc_auc_score(y_true, other_scores)
    terms = np.r_[(pairs.mean(1) - value) / len(pairs), (pairs.mean(0) - value) / len(pairs.T)]
    variance = (pd.Series(terms).groupby(np.r_[groups[y_true], groups[~y_true]]).sum() ** 2).sum()
    margin = compute_margin(variance, min(len(set(groups[y_true])), len(set(groups[~y_true]))))
    if other_scores is None:
        return make_logit_interval(value, margin)
    return [value, value - margin, value + margin]


def compute_proportion(rows, mask):
    selected = rows[mask]
    value, variance = compute_clustered_mean(
        selected["label"] == selected["predicted"], selected["group"]
    )
    if value in (0, 1) or variance < 1e-20:
        size = len(selected) ** 2 / (selected["group"].value_counts() ** 2).sum()
    else:
        size = value * (1 - value) / variance
    size, value = min(size, len(selected) / rows["repeat"].nunique()), round(value, 12)
    return [value, *proportion_confint(value * size, size, method="beta")]


def compute_brier_score(rows, column):
    y_true = rows["label"] == "yes"
    variance = compute_clustered_mean((rows[column] - y_true) ** 2, rows["group"])[1]
    margin = compute_margin(variance, rows["group"].nunique())
    return make_logit_interval(metrics.brier_score_loss(y_true, rows[column]), margin)


def compute_measures(rows):
    y_true, y_pred, p = rows["label"] == "yes", rows["predicted"] == "yes", rows["p_yes"]
    options = {"cov_type": "cluster", "cov_kwds": {"groups": pd.factorize(rows["group"])[0]}}
    design = sm.add_constant(logit(p.to_numpy()))
    slope = sm.Logit(y_true.to_numpy(), design).fit(disp=0, **options)
    intercept = sm.Logit(y_true.to_numpy(), design[:, 0], offset=design[:, 1]).fit(
        disp=0, **options
    )
    return {
        "AUC": compute_auc(y_true, p, rows["group"]),
        "Sensitivity": compute_proportion(rows, y_true),
        "Specificity": compute_proportion(rows, ~y_true),
        "Positive predictive value": compute_proportion(rows, y_pred),
        "Negative predictive value": compute_proportion(rows, ~y_pred),
        "Brier score": compute_brier_score(rows, "p_yes"),
        "Calibration intercept": [intercept.params[0], *intercept.conf_int()[0]],
        "Calibration slope": [slope.params[1], *slope.conf_int()[1]],
        "Mean predicted probability": [p.mean()],
        "Prevalence": [y_true.mean()],
        "Proportion out of distribution": [rows["unfamiliar"].mean()],
    }


def compute_shared_tables(rows):
    """Return the expected contents of the tables that both reports have."""
    y_true, repeat_count = rows["label"] == "yes", rows["repeat"].nunique()
    matrix = metrics.confusion_matrix(rows["label"], rows["predicted"], labels=["yes", "no"])
    subgroups, association, negatives = {}, {}, rows[~y_true]
    for column in ("sex", "age"):
        for level, part in rows.groupby(f"subgroup: {column}"):
            is_event = part["label"] == "yes"
            subgroups[f"{column}: {level}"] = [
                len(part) / repeat_count,
                is_event.sum() / repeat_count,
                *compute_auc(is_event, part["p_yes"], part["group"]),
                *compute_proportion(part, is_event),
                *compute_proportion(part, ~is_event),
            ]
            association[f"{column}: {level}"] = compute_auc(
                negatives[f"subgroup: {column}"] == level, negatives["p_yes"], negatives["group"]
            )
    known = rows.dropna(subset="observed_later")
    pair = known["observed_later"], known["forecast_later"]
    errors = [metrics.mean_absolute_error(*pair), metrics.root_mean_squared_error(*pair)]
    return {
        "confusion": dict(
            zip(["Observed event", "Observed non-event"], matrix / repeat_count, strict=True)
        ),
        "subgroups": subgroups,
        "association": association,
        "forecasts": {"later": [len(known) / repeat_count, *errors, pair[0].std(ddof=0)]},
    }


def compute_flow(rows):
    records = rows[rows["repeat"] == 0]
    return {
        "Records read": [300],
        "Duplicate records (retained)": [0],
        "Excluded: outcome unknown": [6],
        "Records analysed": [len(records)],
        "Patients": [records["patient"].nunique()],
        "Clusters": [records["group"].nunique()],
    } | {
        f"Records with outcome “{label}”": [count, 100 * count / len(records)]
        for label, count in records["label"].value_counts().items()
    }


def compute_characteristics(populations, is_compared):
    expected = {}
    for name in ("age", "crp"):
        columns = [population[f"column: {name}"] for population in populations]
        values = [value for column in columns for value in (column.mean(), column.std())]
        difference = (values[2] - values[0]) / np.sqrt((values[1] ** 2 + values[3] ** 2) / 2)
        expected[f"{name}, mean (SD)"] = values + [difference] * is_compared
    for level in ("F", MARKUP):
        masks = [population["column: sex"] == level for population in populations]
        values = [value for mask in masks for value in (mask.sum(), 100 * mask.mean())]
        pooled_std = np.sqrt((masks[0].var(ddof=0) + masks[1].var(ddof=0)) / 2)
        difference = (masks[1].mean() - masks[0].mean()) / pooled_std
        expected[f"sex: {level}"] = values + [difference] * is_compared
    masks = [population["column: crp"].isna() for population in populations]
    return expected | {
        "crp, missing": [v for mask in masks for v in (mask.sum(), 100 * mask.mean())]
    }


def compute_prevalence_row(rows, column):
    arguments = rows["label"] == "yes", rows["p_yes"], rows["group"], np.zeros(len(rows))
    return [0.5, *compute_brier_score(rows, column), *compute_auc(*arguments)]


def assert_tables_equal(actual, expected):
    assert actual.keys() == expected.keys()
    for name, table in expected.items():
        assert actual[name].keys() == table.keys()
        for row, values in table.items():
            assert_rounded_equal(actual[name][row], values, (name, row))


def format_interval(values):
    return "{:.3f} ({:.3f} to {:.3f})".format(*values)


def test_every_development_number_follows_from_the_csvs(output_directory):
    text, tables = read_report(output_directory / "reports/out_of_fold.html")
    rows, participants, importance = (
        pd.read_csv(output_directory / f"tables/{name}.csv")
        for name in ("out_of_fold", "out_of_fold_participants", "importance")
    )
    y_true, measures = rows["label"] == "yes", compute_measures(rows)
    assert len(rows) == 2 * 294 and rows["patient"][0].startswith("'=p")
    assert (rows.groupby(["repeat", "patient"])["fold"].nunique() == 1).all()
    assert rows["predicted"].eq("yes").equals(rows["p_yes"] >= 0.3)
    populations = [participants, *(part for _, part in participants.groupby("label"))]
    by_predictor = importance.query("`class` == 'yes'").groupby("predictor")["brier_increase"]
    expected = compute_shared_tables(rows) | {
        "flow": compute_flow(rows),
        "characteristics": compute_characteristics(populations, False),
        "measures": measures,
        "baselines": {
            "Prevalence only": compute_prevalence_row(rows, "p_yes (Prevalence)"),
            "Ridge logistic regression on the same columns": [
                *compute_auc(y_true, rows["p_yes (Columns)"], rows["group"]),
                *compute_brier_score(rows, "p_yes (Columns)"),
                *compute_auc(y_true, rows["p_yes"], rows["group"], rows["p_yes (Columns)"]),
            ],
        },
        "importance": {name: [v.mean(), v.min(), v.max()] for name, v in by_predictor},
    }
    assert_tables_equal(tables, expected)
    assert next(iter(tables["importance"])) == "crp"
    event_count, auc = y_true.sum() // 2, format_interval(measures["AUC"])
    for phrase in ["variable “ill”", "on 294 records", f"({event_count} records)", f"was {auc}"]:
        assert phrase in text
    assert f"{event_count / 3:.1f} events per predictor" in text and "at least 0.3," in text
    assert not re.search("ResNet|pixel|Charte", text)
    *_, auc_line, path_line = (output_directory / "stdout.txt").read_text().splitlines()
    assert auc in auc_line and str(output_directory / "report.html") in path_line

    (_, false_positives), (_, true_positives) = metrics.confusion_matrix(
        y_true, rows["p_yes"] >= 0.2
    )
    benefit = clinical.compute_net_benefit(rows, "yes").loc[0.2, "The model"]
    assert benefit == pytest.approx((true_positives - false_positives / 4) / len(rows))


def test_rows_with_no_class_get_features_and_predictions(output_directory):
    assert pd.read_csv(output_directory / "tables/features.csv").shape == (300, 2 + 16)
    predicted = pd.read_csv(output_directory / "tables/predictions.csv")["patient"].tolist()
    assert predicted == [f"'=p{n}" for n in range(0, 150, 25)]


def test_the_saved_model_holds_no_ids_or_file_names(output_directory):
    path = output_directory / "models/predictor.keras"
    assert load(path).development_["record_count"] == 294
    assert not re.search(rb"=p\d\d|clinic\.csv", path.read_bytes())


def test_every_external_number_follows_from_the_csvs(output_directory, tmp_path):
    output = run_command(
        f"run 13 -p new_cohort {write_cohort(tmp_path / 'other.csv', 1, 'sick', 'healthy')} "
        f"-p model {output_directory}/models/predictor.keras --out {output_directory} "
        f"-p training_manifest {output_directory}/tables/manifest.csv"
    )
    assert "reports/out_of_fold.html" in output and "reports/elsewhere.html" in output
    text, tables = read_report(output_directory / "report.html")
    rows, earlier, *populations = (
        pd.read_csv(output_directory / f"tables/{name}.csv")
        for name in (
            "elsewhere",
            "out_of_fold",
            "out_of_fold_participants",
            "elsewhere_participants",
        )
    )
    assert len(rows) == 196 and set(rows["subgroup: age"]) == set(earlier["subgroup: age"])
    measures, development = compute_measures(rows), compute_measures(earlier)
    expected = compute_shared_tables(rows) | {
        "flow": compute_flow(rows) | {"Excluded: also in the development data": [98]},
        "characteristics": compute_characteristics(populations, True),
        "measures": {name: measures[name] + development[name] for name in measures},
        "baselines": {
            "Development prevalence only": compute_prevalence_row(
                rows, "p_yes (Training prevalence)"
            )
        },
    }
    assert_tables_equal(tables, expected)
    recalibrated = compute_brier_score(rows, "p_yes (Recalibrated here)")
    for values in (measures["AUC"], development["AUC"], recalibrated):
        assert f"was {format_interval(values)}" in text
    assert "“sick” is called “yes”" in text
    assert measures["AUC"][0] > 0.6 and "predictor.keras" in text and "developed on 294" in text


def test_the_named_class_is_reported_among_three_and_under_other_names(tmp_path):
    table = pd.DataFrame(
        {"x": np.random.default_rng(0).normal(size=60), "y": ["COVID", "NORMAL", "VIRAL"] * 20}
    )
    table.to_csv(path := tmp_path / "c.csv", index=False)
    options = {"images": None, "cohort": path, "label": "y", "patient": "none", "inputs": "x"}
    assert Run(**options, positive="covid").reported_classes == ["COVID"]
    with pytest.raises(InputError, match="threshold=0.2 applies to one class"):
        _ = Run(**options, threshold=0.2).reported_classes
    rows = Run(**options, where="y=COVID,VIRAL").own_rows
    model = Predictor(table=LogisticClassifier(0), positive="COVID").fit(rows.X, rows.y)
    table.assign(y=["sick", "well"] * 30).to_csv(path, index=False)
    external = read_external_data(Run(new_cohort=path, positive="sick", where="y=*"), model)
    assert external.reported_classes == ["COVID"] and list(external.rows.y[:2]) == [
        "COVID",
        "VIRAL",
    ]


def test_site_splits_hold_out_each_site_and_its_patients(tmp_path):
    table = pd.read_csv(write_cohort(path := tmp_path / "c.csv", 0)).query("ill != '?'")
    table.iloc[1, -1] = 2  # one visit of a patient of clinic 1
    table.to_csv(path, index=False)
    options = {"images": None, "cohort": path, "label": "ill", "patient": "id", "site": "clinic"}
    splits = Run(**options, inputs="age,crp").own_splits
    assert len(splits) == 3
    for site, split in enumerate(splits):
        assert split.test.tolist() == np.flatnonzero(table["clinic"] == site).tolist()
        is_other_patient = ~table["id"].isin(table["id"].iloc[split.test])
        assert split.train.tolist() == np.flatnonzero(is_other_patient).tolist()
    with pytest.raises(InputError, match="site=clinic is also among the inputs"):
        _ = Run(**options, inputs="age,clinic").own_splits


def test_overlap_finds_a_renamed_recompressed_picture(tmp_path):
    X = load_images("phantoms", 128).X
    for name, rows in {"ours": range(30), "theirs": [3, *range(40, 60)]}.items():
        for n, row in enumerate(rows):
            (path := tmp_path / name / "NP"[n % 2] / f"{name}{n:02}.jpg").parent.mkdir(
                parents=True, exist_ok=True
            )
            Image.fromarray(X[row]).save(path, quality=95 if name == "ours" else 80)
    ours, theirs = (load_images(tmp_path / name, 64, patient="none") for name in ("ours", "theirs"))
    write_csv(ours.manifest.to_frame(), tmp_path / "manifest.csv")
    found = find_overlap(rows := gather(theirs), tmp_path / "manifest.csv")
    assert rows.names["file"][found["same picture"]].tolist() == ["N/theirs00.jpg"]
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match="is not the tables/manifest.csv"):
        find_overlap(rows, tmp_path / "other.csv")
