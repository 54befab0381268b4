"""Synthetic chest X-rays, so that everything runs offline. Scores on them are never evidence."""

import numpy as np
import pandas as pd
from scipy import ndimage, special

from .xray_set import XraySet

SIDE = 128
# Each grade's number of opacities, and its share of COVIDGR's positives.
SEVERITIES = {"Normal-PCR+": (0, 76), "Mild": (2, 100), "Moderate": (4, 171), "Severe": (8, 79)}


def make_phantoms(patient_count: int = 250, seed: int = 0) -> XraySet:
    """Generate phantoms. Half the patients are positive, and every fifth has a second image.

    By construction, sicker patients are older and more often imaged from the front (AP).

    Parameters
    ----------
    patient_count : int, default=250
        The number of patients.
    seed : int, default=0
        Determines every image and attribute.

    Returns
    -------
    XraySet
    """
    rng = np.random.default_rng(seed)
    shares = np.array([share for _, share in SEVERITIES.values()]) / 426
    rows, images = [], []
    for number in range(patient_count):
        severity = str(rng.choice(list(SEVERITIES), p=shares)) if number % 2 else None
        opacity_count = SEVERITIES[severity][0] if severity else 0
        age = int(np.clip(rng.normal(50 + 2 * opacity_count, 14), 18, 95))
        sex, anatomy = str(rng.choice(["F", "M"])), rng.normal(size=4)
        for visit in range(1 + (number % 5 == 0)):
            view = "AP" if rng.random() < 0.25 + 0.05 * opacity_count else "PA"
            label, patient = "P" if severity else "N", f"S{number:03}"
            rows.append(
                (f"{label}/{patient}_{visit}.png", label, patient, age, sex, view, severity)
            )
            images.append(_draw_chest(rng, anatomy, sex, view, opacity_count))
    meta = pd.DataFrame(
        rows, columns=["file", "label", "patient", "age", "sex", "view", "severity"]
    )
    return XraySet("synthetic phantoms", "patient", meta, X=np.stack(images))


def _draw_chest(
    rng: np.random.Generator, anatomy: np.ndarray, sex: str, view: str, opacity_count: int
) -> np.ndarray:
    """Soft ellipses, added up as tissue absorbs: x runs across and y down, from −1 to 1."""
    y, x = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j].astype("float32")
    tilt, (dx, dy) = rng.normal(0, 0.03), rng.normal(0, 0.03, 2)
    width = 1 + 0.04 * anatomy[0] - 0.04 * (sex == "F")
    x, y = (x + tilt * y - dx) / width, (y - tilt * x - dy) / (1 + 0.04 * anatomy[1])

    def draw_ellipse(
        u: np.ndarray, cx: float, cy: float, rx: float, ry: float, edge: float
    ) -> np.ndarray:
        radius = np.sqrt(((u - cx) / rx) ** 2 + ((y - cy) / ry) ** 2)  # np.hypot is slower
        return special.expit((1 - radius) / edge)

    side = np.abs(x)
    body = np.maximum(
        draw_ellipse(x, 0, 0.3, 0.88, 1.25, 0.03), draw_ellipse(x, 0, -0.62, 1.1, 0.26, 0.1)
    )
    heart = draw_ellipse(
        x, 0.12, 0.27, 0.29 + 0.02 * anatomy[2] + 0.07 * (view == "AP"), 0.27, 0.07
    )
    abdomen = np.maximum(
        draw_ellipse(x, -0.36, 0.85, 0.55, 0.4, 0.04), draw_ellipse(x, 0.4, 0.93, 0.55, 0.4, 0.04)
    )
    lungs = (
        draw_ellipse(side - 0.1 * y, 0.38, 0.08, 0.29, 0.8, 0.06)
        * (1 - abdomen)
        * (1 - 0.9 * heart)
    )
    ribs = special.expit(5 * np.sin(29 * (y - 0.9 * (side - 0.25) ** 2) + anatomy[3]) - 2.5)
    clavicles = np.exp(-(((y + 0.52 + 0.22 * side) / 0.025) ** 2)) * (side > 0.07) * (side < 0.7)
    spine = np.exp(-((side / 0.09) ** 4)) * (1 + 0.15 * np.sin(48 * y))
    texture = ndimage.gaussian_filter(rng.normal(size=x.shape), 1.6)
    image = 0.04 + 0.56 * body + 0.14 * spine + 0.12 * np.maximum(abdomen, heart) + 0.13 * clavicles
    image += lungs * (0.12 * texture - 0.42) + 0.09 * ribs * draw_ellipse(
        x, 0, -0.05, 0.76, 0.75, 0.04
    )
    opacity = np.zeros_like(image)
    for _ in range(opacity_count):
        centre = rng.choice([-1, 1]) * rng.uniform(0.3, 0.6), rng.uniform(-0.25, 0.45)
        opacity += draw_ellipse(
            x, centre[0], centre[1], rng.uniform(0.1, 0.2), rng.uniform(0.1, 0.2), 0.3
        )
    image += 0.3 * lungs * np.tanh(opacity) * (1 + 1.5 * texture)
    image = image.clip(0, 1) ** rng.uniform(0.85, 1.15) + rng.normal(0, 0.01, x.shape)
    return np.rint(255 * image.clip(0, 1)).astype("uint8")
