"""How a set of rows was read: what a model saves, in order to read new files in the same way."""

from dataclasses import dataclass, field

import pandas as pd

from ..errors import InputError, format_list
from .options import ReadOptions, find_column


@dataclass(frozen=True)
class InputSchema:
    """What reading resolved. It contains no file name and no patient id.

    Attributes
    ----------
    options : ReadOptions
        The declarations that also apply to new files, with `inputs` as exact column names.
    image_shape : tuple of int or None
        The images' height and width, or None without images.
    scale : str or None
        The scale of the high bit depth images, whether it was declared or inferred.
    units : dict
        The unit of each column that was typed with one.
    categorical_columns : tuple of str
        The inputs that were read as categories.
    inputs_from_images : bool
        Whether the inputs came from a labels file, paths or DICOM headers, with no cohort.
    matches_format1_pixels : bool
        Whether version 0.1 would have decoded the images to the same pixels.
    requires_format1_pixels : bool
        Whether the model was trained on images that version 0.1 decoded.
    misread_columns : tuple of str
        The columns that version 0.1 read incorrectly.
    has_undeclared_join : bool
        Whether the model predates declared joins, so that any column may name the files.
    """

    options: ReadOptions = ReadOptions()
    image_shape: tuple[int, ...] | None = None
    scale: str | None = None
    units: dict[str, str] = field(default_factory=dict)
    categorical_columns: tuple[str, ...] = ()
    inputs_from_images: bool = False
    matches_format1_pixels: bool = True
    requires_format1_pixels: bool = False
    misread_columns: tuple[str, ...] = ()
    has_undeclared_join: bool = False

    def require_compatible(self, new: "InputSchema") -> None:
        """Check that columns and grey levels mean in new rows what they meant in training.

        Parameters
        ----------
        new : InputSchema
            The schema of the new rows. A scale that was declared for them is accepted.

        Raises
        ------
        InputError
            If they do not.
        """
        remedy = "Read the new files with data.rows.gather_new(model.reading_, images, cohort)."
        for new_name, unit in new.units.items():
            name = find_column(self.options.inputs, new_name) or new_name
            if name in self.categorical_columns:
                raise InputError(f"{name} had categories in training, not numbers. {remedy}")
            if self.units.get(name, unit) != unit:
                raise InputError(f"{name} is in {unit}, but was in {self.units[name]} in training.")
        if self.scale and new.scale not in (None, self.scale) and new.options.scale is None:
            raise InputError(f"The training images had scale={self.scale!r}. {remedy}")
        if self.misread_columns:
            columns = format_list(self.misread_columns)
            raise InputError(
                f"This model was trained on misread values of {columns}. Train it again."
            )
        if self.requires_format1_pixels and not new.matches_format1_pixels:
            raise InputError(
                "This model was saved by a version that decoded such files incorrectly. Train it "
                "again or, if it was trained on other formats, save these images as 8-bit PNG."
            )


class InputFrame(pd.DataFrame):
    """A model's inputs, with the schema that they were read by. Subsets and pickles keep it.

    Attributes
    ----------
    schema : InputSchema or None
    """

    _metadata = ["schema"]
    schema: InputSchema | None = None

    @property
    def _constructor(self) -> type["InputFrame"]:
        return InputFrame


def get_schema(X: pd.DataFrame) -> InputSchema | None:
    """Return the schema of a frame that `gather` or `gather_new` made, or else None."""
    return X.schema if isinstance(X, InputFrame) else None
