"""`compare_features` against a loop that a user would write, each in a new process."""

import numpy as np
from joblib import Parallel, delayed
from measuring import run_case, time_call
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.metrics import accuracy_score, precision_recall_fscore_support
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

FEATURES = {"Original": None, "PCA": PCA(8), "LDA": LinearDiscriminantAnalysis()}


def score_split(transformer, X, y, train, test):
    train = train[: round(0.9 * len(train))]  # compare_features holds out a tenth too
    codes = X if transformer is None else clone(transformer).fit(X[train], y[train]).transform(X)
    tree, scores = DecisionTreeClassifier(max_depth=10), []
    for classifier in (tree, GaussianProcessClassifier(), KNeighborsClassifier(), SVC()):
        y_pred = classifier.fit(codes[train], y[train]).predict(codes[test])
        others = precision_recall_fscore_support(y[test], y_pred, average="binary", zero_division=0)
        scores.append([accuracy_score(y[test], y_pred), *others[:3]])
    return scores


def run_loop(X, y):
    splits = RepeatedStratifiedKFold(n_splits=5, n_repeats=5, random_state=0).split(X, y)
    jobs = [delayed(score_split)(each, X, y, *s) for s in splits for each in FEATURES.values()]
    return np.mean(Parallel(n_jobs=2)(jobs), axis=0)


def run_library(X, y):
    from slicer_ae import compare_features  # its import is part of the time

    return compare_features(FEATURES, X, y, n_jobs=2)


def time_comparison(name, row_count):
    function = {"loop": run_loop, "library": run_library}[name]
    return time_call(function, *make_classification(row_count, 40, random_state=0))


if __name__ == "__main__":
    run_case(globals())
