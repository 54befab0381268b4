"""`slicer-ae predict --explain`: each column's contribution, and each image's occlusion map."""

from pathlib import Path

import numpy as np
import pandas as pd

from ..data.cells import IMAGE
from ..estimators import explanations
from ..estimators.predictor import Predictor
from ..reporting.style import make_subplots
from ..utils.files import atomic_write

OCCLUSION_DIRECTORY = Path("figures", "occlusion")


def explain_batch(
    model: Predictor, X: pd.DataFrame, class_index: int, directory: Path
) -> pd.DataFrame:
    """Explain one batch of rows, and write a figure for each image.

    Parameters
    ----------
    model : Predictor
    X : DataFrame
        Its index gives each record's position in `predictions.csv`, from 0.
    class_index : int
        The class whose log-odds are explained.
    directory : Path
        The output directory.

    Returns
    -------
    DataFrame
        These rows of `explanations.csv`, without their names.
    """
    class_name = model.classes_[class_index]
    tables = [pd.DataFrame({"class": class_name}, X.index)]
    if hasattr(model, "summaries_"):
        inputs = explanations.find_unfamiliar_inputs(model, X)
        tables[0]["unfamiliar_inputs"] = ["; ".join(names) for names in inputs]
    if "table" in model.parts_:
        contributions = explanations.compute_column_contributions(model, X, class_index)
        tables.append(contributions.add_prefix("contribution_"))
    if "image" in model.parts_:
        maps = explanations.compute_occlusion_maps(model, X, class_index)
        paths = [OCCLUSION_DIRECTORY / f"record-{index + 1}.png" for index in X.index]
        for image, values, path in zip(X[IMAGE], maps, paths, strict=True):
            _write_occlusion_figure(image, values, str(class_name), directory / path)
        tables[0]["occlusion_map"] = list(map(str, paths))
        names = [f"patch_{row}_{column}" for row, column in np.ndindex(maps.shape[1:])]
        tables.append(pd.DataFrame(maps.reshape(len(X), -1), X.index, names))
    return pd.concat(tables, axis=1)


def _write_occlusion_figure(
    image: np.ndarray, values: np.ndarray, class_name: str, path: Path
) -> None:
    figure, axes = make_subplots(f"Occlusion map for class {class_name}", 1, 2, (7, 3.3))
    for axis in axes:
        axis.imshow(image, cmap="gray", vmin=0, vmax=255, extent=(0, 1, 0, 1))
        axis.set_axis_off()
    limit = np.abs(values).max() or 1
    overlay = axes[1].imshow(
        values, cmap="RdBu_r", vmin=-limit, vmax=limit, alpha=0.6, extent=(0, 1, 0, 1)
    )
    figure.colorbar(overlay, label="contribution to the log-odds")
    with atomic_write(path) as temporary_path:
        figure.savefig(temporary_path, format="png")
