"""Writes files for the reading tests, and parses the options that an error offers."""

import re
import shlex

import numpy as np
import pandas as pd
import pydicom
import pytest
from PIL import Image
from slicer_ae.data.options import AmbiguousInputError, ReadOptions
from slicer_ae.data.rows import make_rows, read_files


def write_image(path, seed, side=16):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 255, (side, side), "uint8")).save(path)


def write_dicom(path, values, bits=12, photometric="MONOCHROME2", syntax=None, **tags):
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.ComputedRadiographyImageStorage
    values = np.asarray(values)
    values = values if values.dtype == "int16" else values.astype("uint16")
    file.set_pixel_data(values, photometric, bits)
    file.update(tags)
    if syntax:
        file.compress(syntax)
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)


def write_images(directory, names, headers=None, seed=0):
    for n, name in enumerate(names):
        if name.endswith(".dcm"):
            values = np.random.default_rng(seed + n).integers(0, 4096, (16, 16))
            write_dicom(directory / name, values, PatientID=headers[n])
        else:
            write_image(directory / name, seed + n)
    return directory


def write_table(path, **columns):
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def read_rows(images=None, cohort=None, new=False, **options):
    return make_rows(*read_files(images, cohort, ReadOptions(**options), 8, for_prediction=new))


def parse_choice(words):
    """Parse one offered line as a shell would."""
    parts = shlex.split(words, comments=True)
    assert set(parts[::3]) == {"-p"} and len(parts) % 3 == 0
    return dict(zip(parts[1::3], parts[2::3], strict=True))


def list_choices(function, *arguments, match=None, **options):
    """Call `function`, and return each choice that its error offers as keyword options."""
    with pytest.raises(AmbiguousInputError, match=match) as raised:
        function(*arguments, **options)
    return [parse_choice(line) for line in re.findall(r"(?m)^ +-p .*", str(raised.value))]


def is_same_partition(a, b):
    return np.array_equal(pd.factorize(np.asarray(a))[0], pd.factorize(np.asarray(b))[0])
