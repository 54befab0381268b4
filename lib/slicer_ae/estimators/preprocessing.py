"""Turns a table's numeric, yes/no, categorical and missing cells into a matrix, and back."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin

from ..data.cells import YES_NO, normalize_values, parse_flags
from ..errors import InputError, format_list

MAX_LEVELS = 100
MIN_PATIENTS_PER_LEVEL = 5
INFREQUENT = "<infrequent>"


# It returns arrays, whatever scikit-learn's global `transform_output` is.
class ColumnEncoder(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Encodes, imputes and scales by the rows given to `fit`.

    A missing number becomes the median, or stays NaN without `impute`. A category becomes one
    column for each of its commonest levels; any other level, or none, sets them all to zero.

    Parameters
    ----------
    scaling : {"minmax", "standard"} or None, default="minmax"
        None keeps the units, and float64.
    impute : bool, default=True
    """

    def __init__(self, scaling: str | None = "minmax", impute: bool = True) -> None:
        self.scaling = scaling
        self.impute = impute

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column's kind, levels, median and scale.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
        y : None
            Ignored.

        Returns
        -------
        self
        """
        frame = pd.DataFrame(X)
        self.names_ = [str(name) for name in frame]
        inferred = [_infer_kind(column) for _, column in frame.items()]
        self.kinds_ = [kind for kind, _ in inferred]
        self.levels_ = [levels for _, levels in inferred]
        matrix = self._encode(frame)
        self.fill_ = matrix.median().fillna(0).to_numpy()
        if self.scaling is None:
            offset, scale = 0 * matrix.min(), 0 * matrix.min() + 1
        elif self.scaling == "minmax":
            offset, scale = matrix.min(), matrix.max() - matrix.min()
        else:
            offset, scale = matrix.mean(), matrix.std(ddof=0).where(matrix.max() > matrix.min())
        self.offset_ = offset.fillna(0).to_numpy()
        self.scale_ = scale.where(scale > 0, 1).to_numpy()
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Encode a table.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            The columns must be in the order that `fit` saw.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
        """
        matrix = self._encode(pd.DataFrame(X)).to_numpy(copy=True)
        if self.impute:
            np.copyto(matrix, self.fill_, where=np.isnan(matrix))
        matrix -= self.offset_
        matrix /= self.scale_
        return matrix.astype("float32" if self.scaling else float, order="C")

    def inverse_transform(self, X: np.ndarray) -> pd.DataFrame:
        """Convert a matrix back to the original units.

        Parameters
        ----------
        X : ndarray of shape (n_rows, n_features)

        Returns
        -------
        DataFrame
            A yes/no column, and each level of a category, lies in [0, 1].
        """
        names = self.get_feature_names_out()
        frame = pd.DataFrame(X * self.scale_ + self.offset_, columns=names)
        numbers = [n for n, kind in zip(self.names_, self.kinds_, strict=True) if kind == "number"]
        probabilities = frame.columns.difference(numbers)
        frame[probabilities] = frame[probabilities].clip(0, 1)
        return frame

    def get_feature_names_out(self, input_features: Any = None) -> list[str]:
        """Name the encoded columns.

        Parameters
        ----------
        input_features : None
            Ignored.

        Returns
        -------
        list of str
            A column's name, or `name=level` for each level of a category.
        """
        return [
            name if level is None else f"{name}={level}"
            for name, levels in zip(self.names_, self.levels_, strict=True)
            for level in levels or [None]
        ]

    def get_reference_values(self) -> dict[str, Any]:
        """Return a typical training value of each column.

        Returns
        -------
        dict
            The median, or the most frequent level. Min-max scaling keeps no level frequencies, so
            it gives the majority level if there is one, and otherwise the first.
        """
        references, start = {}, 0
        for name, kind, levels in zip(self.names_, self.kinds_, self.levels_, strict=True):
            if levels:
                frequencies = (self.fill_ + self.offset_)[start : start + len(levels)]
                references[name] = levels[frequencies.argmax()]
            else:
                median = self.fill_[start]
                references[name] = median if kind == "number" else round(median)
            start += len(levels) or 1
        return references

    def get_numeric_statistics(self) -> dict[str, tuple[float, float]]:
        """Return the training median and the scale of each numeric column, by name."""
        names = self.get_feature_names_out()
        statistics = dict(zip(names, zip(self.fill_, self.scale_, strict=True), strict=True))
        kinds = zip(self.names_, self.kinds_, strict=True)
        return {name: statistics[name] for name, kind in kinds if kind == "number"}

    def _encode(self, frame: pd.DataFrame) -> pd.DataFrame:
        parts = []
        for (_, column), name, levels in zip(frame.items(), self.names_, self.levels_, strict=True):
            if levels:
                # A file in which this column has only yes and no may spell them another way.
                synonyms = {YES_NO.get(level): level for level in levels}
                normalized = normalize_values(column).replace(
                    {w: synonyms[v] for w, v in YES_NO.items() if v in synonyms and w not in levels}
                )
                blank = np.where(normalized.isna() & (not self.impute), np.nan, 0)
                parts += [(normalized == level).to_numpy() + blank for level in levels]
            else:
                parts.append(_parse_numbers(column, name))
        return pd.DataFrame(np.reshape(parts, (len(parts), len(frame))).T, copy=False)


def find_frequent_levels(table: pd.DataFrame, groups: np.ndarray) -> dict[str, list[str]]:
    """Find the levels that enough patients share for a model file to name them.

    Parameters
    ----------
    table : DataFrame
    groups : ndarray of shape (n_rows,)
        Each row's patient.

    Returns
    -------
    dict
        The frequent levels of each categorical column that also has infrequent ones.
    """
    frequent_levels = {}
    for name, column in table.select_dtypes(exclude=["number", "bool"]).items():
        if _infer_kind(column)[0] == "category":
            patient_counts = (
                pd.Series(groups, table.index)
                .groupby(normalize_values(column).to_numpy())
                .nunique()
            )
            if not (is_frequent := patient_counts >= MIN_PATIENTS_PER_LEVEL).all():
                frequent_levels[name] = list(patient_counts.index[is_frequent])
    return frequent_levels


def pool_infrequent_levels(
    table: pd.DataFrame, frequent_levels: dict[str, list[str]]
) -> pd.DataFrame:
    """Replace every other level with `INFREQUENT`.

    Parameters
    ----------
    table : DataFrame
    frequent_levels : dict
        The result of `find_frequent_levels`.

    Returns
    -------
    DataFrame
    """
    table = table.copy(deep=False)
    for name in frequent_levels.keys() & set(table):
        values = normalize_values(table[name])
        is_kept = values.isin([*frequent_levels[name], *YES_NO]) | values.isna()
        table[name] = values.where(is_kept, INFREQUENT).astype("category")
    return table


def _infer_kind(column: pd.Series) -> tuple[str, list[Any]]:
    if column.dtype.kind in "mM":
        raise InputError(f"{column.name} holds dates. Leave it out, or turn it into a number.")
    if parse_flags(column) is not None:
        return "yes/no", []
    if column.dtype.kind in "iuf":
        return "number", []
    normalized = normalize_values(column).dropna()
    numeric = pd.to_numeric(normalized, errors="coerce").notna() & ~normalized.str.match(r"0\d")
    # A stray word or a "<5" among many numbers is an error, which `_parse_numbers` reports.
    is_quantity = numeric | normalized.str.match(r"([<>≤≥]=? ?[\d.,]+|-?\d+,\d+)$")
    is_measurement = numeric.all() or (
        is_quantity.mean() > 0.8 and normalized[is_quantity].nunique() > 10
    )
    if is_measurement and not isinstance(column.dtype, pd.CategoricalDtype):
        return "number", []
    levels = normalized.value_counts().index
    levels = levels[~levels.map(lambda level: YES_NO.get(level, level)).duplicated()]
    return "category", sorted(levels[:MAX_LEVELS])


def _parse_numbers(column: pd.Series, name: str) -> np.ndarray:
    if column.dtype.kind not in "biuf":
        column = column.mask(column.isin([INFREQUENT]))  # a level that these training rows lacked
        if (flags := parse_flags(column)) is not None:
            return flags.to_numpy()
        numbers = pd.to_numeric(normalized := normalize_values(column), errors="coerce")
        if len(invalid := column[numbers.isna() & normalized.notna()].unique()):
            invalid = sorted(invalid, key=lambda cell: str(cell).replace(",", "").isdigit())
            examples = format_list(map(repr, invalid), 5)
            raise InputError(
                f"{name} should hold numbers or yes/no, but has {examples}. "
                "Correct those cells, or leave them empty."
            )
        column = numbers
    values = column.to_numpy(float, na_value=np.nan)
    if np.isinf(values).any():
        raise InputError(f"{name} holds infinity. Correct those cells, or leave them empty.")
    return values
