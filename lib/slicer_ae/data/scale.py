"""Black and white for the high bit depth images whose files do not specify them."""

from ..errors import InputError, format_list
from .options import Ambiguity, format_option

_MAX_VALUES = (1, 255, 1023, 4095, 16383, 65535)  # of the usual bit depths
_OVERSHOOT = 1.05  # resampling can raise a few pixels above white
ValueRange = tuple[float, float]


def infer_scale(ranges: dict[str, ValueRange]) -> str:
    """Return the smallest bit depth that holds every image, or else their range, as a `scale`."""
    lows, highs = zip(*ranges.values(), strict=True)
    low, high = min(lows), max(highs)
    max_value = next((value for value in _MAX_VALUES if high <= _OVERSHOOT * value), high)
    is_bit_depth = low == 0 and (high >= max_value / 5 or high <= 1)
    limits = [max_value] if is_bit_depth else [low, max(high, low + 1e-6)]
    return ":".join(f"{limit:f}".rstrip("0").rstrip(".") for limit in limits).removeprefix("0:")


def parse_scale(scale: str, value_range: ValueRange) -> ValueRange:
    """Return the black and white that `scale` gives to an image with this range of values."""
    if scale == "each":
        low, high = value_range
        max_value = next((value for value in _MAX_VALUES if high <= value), None)
        return (0, max_value) if low == 0 and max_value else (low, max(high, low + 1e-6))
    black, white = map(float, f"0:{scale}".split(":")[-2:])
    if white <= black:
        raise InputError(f"scale {scale} leaves nothing between black and white.")
    return black, white


def find_scale_conflicts(
    ranges: dict[str, ValueRange], scale: str, is_from_model: bool
) -> list[Ambiguity]:
    """Report the files that seem to have another bit depth than a scale that nobody declared.

    Parameters
    ----------
    ranges : dict
        Each file's lowest and highest value.
    scale : str
        The inferred scale.
    is_from_model : bool
        Whether it was inferred in training. Darker files are then accepted.

    Returns
    -------
    list of Ambiguity
    """
    if scale == "each":
        return []
    black, white = parse_scale(scale, (0, 0))
    fractions = {file: (high - black) / (white - black) for file, (_, high) in ranges.items()}
    if is_from_model:
        files = [file for file, fraction in fractions.items() if fraction > 2]
        problem = f"{format_list(files, 3)} would be saturated on the model's scale, {scale}."
    else:
        files = [file for file, fraction in fractions.items() if 0 < fraction <= _OVERSHOOT / 4]
        brightest = max(fractions, key=fractions.__getitem__)
        problem = (
            f"{brightest} needs the scale {scale}, on which {format_list(files, 3)} would be dark."
        )
    choices = {
        format_option("scale", "each"): "scale each file by the bit depth that holds it",
        format_option("scale", scale): "use that scale for every file",
    }
    return [Ambiguity(f"{problem} Their bit depths may differ.", choices)] if files else []
