"""The simple baselines that a `Predictor` must beat to be useful."""

from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier

from ..data.cells import IMAGE
from ..estimators.dual_loss import BASELINE_FLOOR, fit_standard_encoder
from .baselines import make_tuned_logistic
from .fold import Arrays, Data
from .splits import Split

BORDER = "Border pixels"
_SIDE = 16


def make_simple_baselines(X: pd.DataFrame) -> dict[str, Any]:
    """Return the baselines that apply to the images and columns of `X`, by name."""
    baselines = {"Prevalence": DummyClassifier()}
    if set(X) - {IMAGE}:
        baselines["Columns"] = Logistic("columns")
    if IMAGE in X:
        baselines |= {"Coarse pixels": Logistic("pixels"), BORDER: Logistic("border")}
    return baselines


class Logistic(BaseEstimator):
    """A tuned logistic regression on one simple view of the data.

    Parameters
    ----------
    inputs : {"columns", "pixels", "border"}
        The table's columns, a 16×16 thumbnail of the image, or that thumbnail's outermost pixels.
    """

    def __init__(self, inputs: str) -> None:
        self.inputs = inputs

    def run_fold(self, data: Data, split: Split) -> Arrays:
        """Run one fold.

        Parameters
        ----------
        data : Data
            All rows.
        split : Split
            The rows to train and test on.

        Returns
        -------
        dict of arrays
            "predict_proba" for the test rows.
        """
        table = data.X.drop(columns=IMAGE, errors="ignore")
        if self.inputs != "columns":
            images = (Image.fromarray(x).convert("L") for x in data.X[IMAGE])
            thumbnails = np.array([p.resize((_SIDE, _SIDE), Image.Resampling.BOX) for p in images])
            used = np.ones((_SIDE, _SIDE), bool)
            used[1:-1, 1:-1] = self.inputs == "pixels"
            table = pd.DataFrame(thumbnails[:, used].astype(float))
        X = (
            fit_standard_encoder(table.iloc[split.train], BASELINE_FLOOR)
            .transform(table)
            .astype(float)
        )
        encoded = data._replace(y=np.unique(data.y, return_inverse=True)[1])
        return {
            "predict_proba": make_tuned_logistic().fit_predict(X, encoded, split)["predict_proba"]
        }
