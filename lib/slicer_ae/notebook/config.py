"""Every notebook parameter's type and range, checked once. The values are in the profiles."""

import re
import shlex
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ..errors import InputError, suggest_name
from ..utils.files import RESOURCE_DIRECTORY

PROFILE_NAMES = ("quick", "real", "paper")


def _reject_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


def _parse_text(value: Any) -> Any:
    """YAML and papermill read the class `1` as a number, and `yes` as True."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str) and not value.strip():
        raise ValueError("it should not be empty")
    return (
        None if value in (None, "None") else value if isinstance(value, list | dict) else str(value)
    )


def _parse_source(value: Any) -> Any:
    return None if value == "none" else _parse_text(value)


def _parse_list(value: Any) -> Any:
    if value is None or isinstance(value, list | tuple):
        return [str(name) for name in value or ()]
    text = re.sub(r"^\[(.*)\]$", r"\1", str(value).strip())
    return [name.strip(" '\"") for name in text.split(",") if name.strip()]


def _parse_folds(value: Any) -> list[int] | None:
    if value in (None, "None"):
        return None
    matches = [re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part) for part in _parse_list(value)]
    ranges = [
        range(int(match[1]), int(match[2] or match[1]) + 1) if match else () for match in matches
    ]
    if not ranges or not all(ranges):
        raise ValueError("it should look like 3, 0,4 or 0-9")
    return sorted({number for numbers in ranges for number in numbers})


def _validate_job_count(value: Any) -> Any:
    if str(_reject_bool(value)) == "0":
        raise ValueError("it should be 1 or more, or -1 for every core")
    return value


Integer = Annotated[int, BeforeValidator(_reject_bool)]
Count = Annotated[Integer, Field(ge=1)]
Weight = Annotated[float, BeforeValidator(_reject_bool), Field(ge=0, allow_inf_nan=False)]
Probability = Annotated[float, Field(gt=0, lt=1)]
Text = Annotated[str, BeforeValidator(_parse_text)]
OptionalText = Annotated[str | None, BeforeValidator(_parse_text)]
Source = Annotated[str | None, BeforeValidator(_parse_source)]
Names = Annotated[list[str], BeforeValidator(_parse_list)]


class Parameters(BaseModel):
    """The validated parameters of a run.

    Parameters
    ----------
    **values
        Changes to the quick profile. `docs/batch.md` and `docs/your-data.md` describe them.
    """

    model_config = ConfigDict(frozen=True)  # cached data would not follow a changed value

    images: Source
    positive: OptionalText
    image_size: Annotated[Integer, Field(ge=8, le=4096)]
    epochs: Count
    batch_size: Count
    n_components: Count
    mu: Weight
    zeta: Weight
    cohort: Source
    follow_up: Names
    exclude: Names
    alpha: Weight
    beta: Weight
    latent_size: Count
    max_epochs: Count
    file: OptionalText
    label: OptionalText
    patient: OptionalText
    inputs: Names
    pattern: OptionalText
    where: Names
    skip_missing: bool
    encoding: OptionalText
    negative: Names
    missing: Names
    keep: Names
    sheet: OptionalText
    ids: OptionalText
    visits: OptionalText
    scale: OptionalText
    folds: Annotated[Integer, Field(ge=2, le=100)]
    repeats: Annotated[Integer, Field(ge=1, le=100)]
    seed: Annotated[Integer, Field(ge=0, lt=2**32)]
    n_jobs: Annotated[int, BeforeValidator(_validate_job_count)]
    scheduler: OptionalText
    out: Text
    only_folds: Annotated[list[int] | None, BeforeValidator(_parse_folds)]
    train: bool
    backbone_features: OptionalText
    new_images: OptionalText
    new_cohort: OptionalText
    subgroups: Names
    site: OptionalText
    threshold: Annotated[Probability | None, BeforeValidator(_parse_text)]
    classifier: Literal["autoencoder", "logistic"]
    model: OptionalText
    training_manifest: OptionalText

    def __init__(self, **values: Any) -> None:
        """Raise one `InputError` that names every invalid value."""
        require_known(values)
        try:
            super().__init__(**load_profile("quick") | values)
        except ValidationError as error:
            raise InputError("\n".join(map(_format_error, error.errors()))) from None
        total = self.folds * self.repeats
        if self.only_folds and self.only_folds[-1] >= total:
            raise InputError(
                f"only_folds has {self.only_folds[-1]}, but the folds are 0 to {total - 1}."
            )

    def as_options(self) -> str:
        """Format the parameters for the command line, as changes to the quick profile.

        Returns
        -------
        str
        """
        quick, words = Parameters().model_dump(), ["--profile", "quick"]
        for name, value in self.model_dump(exclude={"out", "n_jobs", "scheduler", "train"}).items():
            if value != quick[name]:
                text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
                words += ["-p", name, text]
        return shlex.join(words)


def parse_options(pairs: Iterable[Sequence[str]]) -> dict[str, str]:
    """Collect `-p` pairs. The values of a repeated list parameter are concatenated."""
    given: dict[str, str] = {}
    for name, value in pairs:
        is_repeated_list = (
            name in given and Parameters.model_fields.get(name, Field()).annotation == list[str]
        )
        given[name] = f"{given[name]},{value.strip()}" if is_repeated_list else value.strip()
    return given


def require_known(names: Iterable[str]) -> None:
    """Raise an `InputError` for any name that is not a parameter."""
    known = Parameters.model_fields
    if errors := [
        f"There is no parameter {n}. {suggest_name(n, known)}" for n in names if n not in known
    ]:
        raise InputError("\n".join(errors))


def _format_error(error: Any) -> str:
    name = str(error["loc"][0])
    reason = re.sub("^Value error, |^Input", lambda m: "it" * (m[0] == "Input"), error["msg"])
    return f"{name} cannot be {error['input']!r}: {reason}."


def load_profile(name: str) -> dict[str, Any]:
    """Return the values in `notebooks/profiles/NAME.yaml`."""
    if name not in PROFILE_NAMES:
        raise InputError(f"profile cannot be {name!r}. {suggest_name(str(name), PROFILE_NAMES)}")
    return yaml.safe_load(
        (RESOURCE_DIRECTORY / "notebooks" / "profiles" / f"{name}.yaml").read_bytes()
    )
