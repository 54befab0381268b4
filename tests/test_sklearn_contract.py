"""Both comparisons against a plain scikit-learn loop on the same splits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import clone, metrics
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import NMF, PCA
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneOut
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler, TargetEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from slicer_ae import InputError, compare_classifiers, compare_features

OPTIONS = {"folds": 2, "repeats": 1, "n_jobs": 1}


def make_table(seed, has_gaps, has_text):
    rng, y = np.random.default_rng(seed), np.arange(60) % 2
    table = pd.DataFrame(rng.gamma(2, [1, 10, 100], (60, 3)) * (1 + y[:, None]), columns=[*"abc"])
    table = table.mask(rng.random(table.shape) < 0.15 * has_gaps)
    levels = np.take(["red", "green", "blue"], (y + rng.integers(2, size=60)) % 3)
    return (table.assign(colour=levels) if has_text else table), y


def make_columns(numeric, text="drop"):
    return make_column_transformer(
        (numeric, make_column_selector(dtype_include="number")),
        (text, make_column_selector(dtype_exclude="number")),
        sparse_threshold=0,
    )


def make_closure(power):
    return FunctionTransformer(lambda X: X.select_dtypes("number").fillna(1) ** power)


def make_target_encoder():
    return TargetEncoder(cv=KFold(3, shuffle=True, random_state=0))


# Each takes any of these tables as given.
TRANSFORMERS = {
    "square": make_closure(2),
    "root": make_closure(0.5),
    "centred": FunctionTransformer(lambda X: X[["a"]].fillna(0) - X["a"].mean()),
    "mean": make_columns(SimpleImputer()),
    "constant": make_columns(SimpleImputer(strategy="constant", fill_value=-5)),
    "indicator": make_columns(SimpleImputer(add_indicator=True), OneHotEncoder()),
    "target": make_columns(SimpleImputer(), make_target_encoder()),
    "pipeline": make_pipeline(make_columns(SimpleImputer()), StandardScaler(), PCA(2)),
}
# Each takes only numbers, so its plain loop starts with the steps that the message names.
NUMERIC_TRANSFORMERS = {
    "imputer": (SimpleImputer(strategy="constant"), "passthrough"),
    "scaled PCA": (make_pipeline(StandardScaler(), PCA(2)), SimpleImputer(strategy="median")),
    "NMF": (NMF(1, init="nndsvda", max_iter=900, random_state=0), SimpleImputer(strategy="median")),
}


def make_plain_transformer(name):
    if name in TRANSFORMERS:
        return clone(TRANSFORMERS[name])
    transformer, imputer = NUMERIC_TRANSFORMERS[name]
    return clone(make_pipeline(make_columns(imputer, OneHotEncoder()), transformer))


@settings(max_examples=12)
@given(
    names=st.lists(
        st.sampled_from([*TRANSFORMERS, *NUMERIC_TRANSFORMERS]), min_size=3, unique=True
    ),
    seed=st.integers(0, 99),
    has_gaps=st.booleans(),
    has_text=st.booleans(),
)
def test_feature_scores_equal_a_plain_loop(names, seed, has_gaps, has_text):
    X, y = make_table(seed, has_gaps, has_text)
    candidates = TRANSFORMERS | {name: pair[0] for name, pair in NUMERIC_TRANSFORMERS.items()}
    features = {name: candidates[name] for name in names}
    comparison = compare_features(features, X, y, seed=seed, **OPTIONS)
    for row in comparison.scores.itertuples():
        split = comparison.splits[row.fold]
        classifier = {
            "DT": DecisionTreeClassifier(max_depth=10, random_state=split.seed),
            "GP": GaussianProcessClassifier(),
            "kNN": KNeighborsClassifier(),
            "SVM": SVC(),
        }[row.classifier]
        model = make_pipeline(make_plain_transformer(row.features), classifier)
        y_pred = model.fit(X.iloc[split.train], y[split.train]).predict(X.iloc[split.test])
        expected = [
            f(y[split.test], y_pred) for f in (metrics.accuracy_score, metrics.recall_score)
        ]
        assert [row.accuracy, row.recall] == pytest.approx(np.multiply(100, expected)), row


@pytest.mark.parametrize("labels", [["died", "survived"], [*"abc"]])
def test_classifier_scores_equal_a_plain_loop(labels):
    X, y = make_table(0, has_gaps=True, has_text=True)[0], np.resize(labels, 60)
    models = {"Logistic": make_pipeline(StandardScaler(), LogisticRegression()), "SVM": SVC()}
    comparison = compare_classifiers(models, X, y, **OPTIONS)
    assert list(comparison.scores) == ["fold", "model", "accuracy", "auc", "brier"]
    for row in comparison.scores.itertuples():
        train, _, test = comparison.splits[row.fold][:3]
        columns = make_columns(SimpleImputer(strategy="median"), OneHotEncoder())
        model = clone(make_pipeline(columns, models[row.model])).fit(X.iloc[train], y[train])
        scorers = ["accuracy", "roc_auc_ovr", "neg_brier_score"]
        if row.model == "SVM":
            assert np.isnan(row.brier)
            scorers = ["accuracy", "roc_auc"][: 4 - len(labels)]
        for scorer, actual in zip(scorers, [row.accuracy / 100, row.auc, -row.brier], strict=False):
            if scorer == "neg_brier_score":
                p = model.predict_proba(X.iloc[test])
                assert -actual == pytest.approx(
                    metrics.brier_score_loss(y[test], p, pos_label=labels[-1])
                )
            else:
                assert actual == pytest.approx(
                    metrics.get_scorer(scorer)(model, X.iloc[test], y[test])
                )


class FollowUpEcho(ClassifierMixin, BaseEstimator):
    """Predicts class 1 only if it received its own training rows' follow-up."""

    __metadata_request__fit = {"follow_up": True}

    def __init__(self, unused=0):
        self.unused = unused

    def fit(self, X, y, follow_up=None):
        self.classes_ = np.unique(y)
        self.answer_ = follow_up is not None and np.array_equal(follow_up["a"], np.asarray(X)[:, 0])
        return self

    def predict(self, X):
        return np.full(len(X), int(self.answer_))


def test_follow_up_reaches_pipelines_and_searches(tmp_path):
    X, y = make_table(0, has_gaps=False, has_text=False)
    models = {
        "plain": FollowUpEcho(),
        "pipeline": make_pipeline(SimpleImputer(), FollowUpEcho()),
        "search": GridSearchCV(
            FollowUpEcho(), {"unused": [0]}, cv=GroupKFold(2), scoring="accuracy"
        ),
    }
    options = {"follow_up": X[["a"]], "groups": np.arange(60) // 2} | OPTIONS
    comparison = compare_classifiers(models | {"other": LogisticRegression()}, X, y, **options)
    assert all(fold["predict"].all() for fold in comparison.results if fold.name in models)
    comparison.export(tmp_path, decimals=1)
    assert r"plain & 50.0 & -- & -- \\" in (tmp_path / "table.tex").read_text()
    assert pd.read_csv(tmp_path / "differences.csv")["model"].tolist() == [*models, "other"][1:]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"folds": LeaveOneOut()}, "lack a class"),
        ({"follow_up": np.ones((5, 2))}, "follow_up has 5"),
        ({"models": {"PCA": PCA()}}, "PCA has no predict"),
    ],
)
def test_invalid_classifier_arguments_raise(changes, message):
    X, y = make_table(0, has_gaps=False, has_text=False)
    with pytest.raises(InputError, match=message):
        compare_classifiers(**{"models": {"SVM": SVC()}, "X": X, "y": y} | changes)
