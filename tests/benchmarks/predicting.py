"""`slicer-ae predict` on 1,000 JPEGs of 512 px: seconds from the shell, and memory."""

import os
import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from PIL import Image

TRAIN = """import sys
from slicer_ae import Slicer
from slicer_ae.data.cells import IMAGE
from slicer_ae.datasets.phantoms import make_phantoms
from slicer_ae.estimators.predictor import Predictor
from slicer_ae.data.schema import InputFrame, InputSchema
phantoms = make_phantoms(640)
X = InputFrame({IMAGE: list(phantoms.X)})
X.schema = InputSchema(image_shape=(128, 128))
y, groups = phantoms.meta[["label", "patient"]].to_numpy().T
predictor = Predictor(Slicer.improved()).fit(X, y, groups)
predictor.save(sys.argv[1])
predictor.parts_["image"].to_keras().save(sys.argv[1] + ".encoder.keras")"""
PLAIN = """import sys, keras, numpy as np
from pathlib import Path
from PIL import Image
model = keras.saving.load_model(sys.argv[1] + ".encoder.keras")
paths = sorted(Path(sys.argv[2]).iterdir())
X = np.stack([np.asarray(Image.open(path).convert("L").resize((128, 128))) for path in paths])
np.savetxt(sys.argv[1] + ".csv", model.predict(X, verbose=0)[:, 0])"""


def time_command(command):
    """Return the command's seconds and its peak memory in GB."""
    start = perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status
    return perf_counter() - start, usage.ru_maxrss / 1e6


def compare_predictions(model, scans, round_count):
    """Alternate `slicer-ae predict` with a plain Pillow and Keras script for the same network."""
    ours = [
        Path(sys.executable).with_name("slicer-ae"),
        "predict",
        model,
        "-p",
        "new_images",
        scans,
    ]
    commands = {
        "ours": [*ours, "--out", model.with_name("out")],
        "plain, oneDNN on": [
            "env",
            "TF_ENABLE_ONEDNN_OPTS=1",
            sys.executable,
            "-c",
            PLAIN,
            model,
            scans,
        ],
    }
    rounds = [[time_command(command) for command in commands.values()] for _ in range(round_count)]
    for name, results in zip(commands, zip(*rounds, strict=True), strict=True):
        seconds, peak = map(statistics.median, zip(*results, strict=True))
        print(f"  {name}: {seconds:.1f} s, {peak:.2f} GB", flush=True)


def main(directory):
    from slicer_ae.datasets.phantoms import make_phantoms

    subprocess.run([sys.executable, "-c", TRAIN, model := directory / "m.keras"], check=True)
    chests = [np.asarray(Image.fromarray(x).resize((512, 512))) for x in make_phantoms(84, 1).X]
    (scans := directory / "scans").mkdir()
    for n in range(1000):  # each differs, so that none finds its features already computed
        Image.fromarray(np.roll(chests[n % 100], n // 100, 1)).save(scans / f"{n}.jpg", quality=90)
    print("predict, 1,000 JPEGs", flush=True)
    compare_predictions(model, scans, round_count=3)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
