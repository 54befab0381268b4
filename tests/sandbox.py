"""A copy of the checkout with tiny profiles, and the generated files that the guides name."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import yaml
from data_files import write_images
from short_notebooks import find_tagged, replace_text

ROOT = Path(__file__).parents[1]
TINY = {"image_size": 8, "epochs": 1, "max_epochs": 2, "folds": 2, "repeats": 1}
PAPER_FOLDS = {"folds": 5, "repeats": 5}
PATIENT_COUNT = 24
IDS = np.arange(PATIENT_COUNT) * 7 + 101
IS_POSITIVE = np.arange(PATIENT_COUNT) % 2


class Sandbox:
    """With `is_abridged`, each notebook ends at its `Run`, when the data have been read."""

    def __init__(self, directory, is_abridged):
        self.directory = directory = directory / "checkout"
        copy_checkout(directory)
        for path in directory.glob("notebooks/profiles/*.yaml"):
            # `make reproduce` names the paper's 25 folds.
            values = TINY | (PAPER_FOLDS if is_abridged and path.stem == "paper" else {})
            path.write_text(yaml.safe_dump(yaml.safe_load(path.read_bytes()) | values))
        for path in directory.glob("notebooks/*.ipynb"):
            shrink_notebook(path, is_abridged)
        write_guide_files(directory)
        write_named_sets(directory.parent / "named")
        (directory / "runs/folds").mkdir(parents=True)
        for name in ("quick", "real", "paper", "sweep"):  # equal data, so they share their folds
            (directory / "runs" / name).mkdir()
            (directory / "runs" / name / "folds").symlink_to("../folds")
        if is_abridged:  # the command ends by quoting the table that notebook 12 would write
            (directory / "runs/quick/tables").mkdir()
            shutil.copy(
                ROOT / "data/results/nhefs/own_measures.csv", directory / "runs/quick/tables"
            )

    def start(self, script):
        variables = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(self.directory / "lib"),
            "SLICER_AE_DATA": str(self.directory.parent / "named"),
            "LOKY_MAX_CPU_COUNT": "1",
            "MAKEFLAGS": "",
        }
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        options |= {"cwd": self.directory, "env": os.environ | variables, "process_group": 0}
        return subprocess.Popen(["bash", "-ec", script], stdin=subprocess.DEVNULL, **options)

    def run(self, script):
        """Run the shell `script`, stop its background processes, and return its output."""
        log_path = self.directory / "output.log"
        with self.start(f"exec >{log_path.name} 2>&1\n{script}") as process:
            status = process.wait()
            stop_group(process)
        assert status == 0, f"{script}\n{log_path.read_text()}"
        return log_path.read_text()


def stop_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def copy_checkout(directory):
    for name in ("data", "docs", "figures", "lib", "notebooks", "scripts", "tests"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("fixtures"))
    for path in filter(Path.is_file, ROOT.iterdir()):
        shutil.copy2(path, directory)
    (directory / ".venv").mkdir()
    (directory / ".venv/bin").symlink_to(Path(sys.executable).parent)
    for extra in ("lab", "docs", "test"):  # so that make installs nothing
        (directory / f".venv/.with-{extra}").touch()
    # Python finds its environment by the path that it was started with.
    makefile = directory / "Makefile"
    bin_directory = str(Path(sys.executable).parent)
    makefile.write_text(replace_text(makefile.read_text(), "$(CURDIR)/.venv/bin", bin_directory))


def shrink_notebook(path, is_abridged):
    notebook = nbformat.read(path, 4)
    for cell in find_tagged(notebook, "parameters"):
        for name, value in TINY.items():
            cell.source = re.sub(rf"(?m)^{name} = \d+", f"{name} = {value}", cell.source)
        if is_abridged:
            call = notebook.cells[notebook.cells.index(cell) + 1]
            call.source = f"from slicer_ae.notebook import Run\n{call.source}"
            notebook.cells = [notebook.cells[0], cell, call]
        elif path.name.startswith("05"):  # its recorded results depend on no command
            own_run = notebook.cells[notebook.cells.index(cell) :]
            own_run = [each for each in own_run if "slicer_replication" not in each.source]
            notebook.cells = [*notebook.cells[:2], *own_run]
    nbformat.write(notebook, path)


def write_named_sets(directory):
    for name, classes in {"covidgr": "NP", "kermany-pneumonia": ["NORMAL", "PNEUMONIA"]}.items():
        names = [f"{classes[y]}/{n}.png" for n, y in zip(IDS, IS_POSITIVE, strict=True)]
        write_images(directory / name, names)
    (directory / "covidgr/severity.csv").write_text(f"Name,Severity\n{IDS[1]},MILD\n")
    labels = np.take(["N", "P"], IS_POSITIVE)
    names = [f"{label}/{n}.png" for n, label in zip(IDS, labels, strict=True)]
    write_images(directory / "nih-pneumonia", names)
    table = pd.DataFrame({"file": names, "label": labels, "patient": IDS})
    table.to_csv(directory / "nih-pneumonia/labels.csv", index=False)


def write_guide_files(directory):
    """Write the files of the worked examples, and the published sheets' columns."""
    rng, labels = np.random.default_rng(0), np.take(["N", "P"], IS_POSITIVE)
    names = [f"{label}/{n}_1.png" for n, label in zip(IDS, labels, strict=True)]
    write_images(directory / "scans", names)
    table = pd.DataFrame({"file": names, "label": labels, "patient": IDS})
    table.to_csv(directory / "scans/labels.csv", index=False)
    write_images(directory / "later", ["900_1.png"], seed=100)
    write_images(
        directory / "other-hospital", [name.replace("/", "/5") for name in names], seed=200
    )

    def write_sheet(name, **columns):
        pd.DataFrame(columns).to_csv(directory / name, index=False)

    def select(negative, positive):
        return [positive if y else negative for y in IS_POSITIVE]

    def write_published(pattern, seed):
        names = [pattern.format(n) for n in IDS]
        write_images(directory, names, seed=seed)
        return names

    age, crp, lab = rng.integers(20, 90, (3, PATIENT_COUNT))
    sex, died = rng.choice(["F", "M"], PATIENT_COUNT), select("no", "yes")
    clinic = pd.DataFrame({"mrn": IDS, "age": age, "sex": sex, "crp": crp, "died": died})
    clinic.to_excel(directory / "clinic.xlsx", index=False)
    write_sheet("clinic.csv", mrn=IDS, age=age, sex=sex, lab_crp=lab, cough_V3=died)
    visits = [clinic.assign(visit_date=date) for date in ("2020-03-14", "2020-09-25")]
    pd.concat(visits).to_csv(directory / "visits.csv", index=False)
    write_published("files/p{0}/s5{0}/frontal.png", 300)
    edema = [-1, *select(0, 1)[1:-2], None, 1]
    write_sheet("labels.csv", subject_id=IDS, study_id=IDS + 5000, Edema=edema)

    files = [Path(name).name for name in write_published("images/{}.png", 400)]
    views = ["PA", "AP Supine", "AP"] * (PATIENT_COUNT // 3)
    findings = ["todo", "Unknown", *select("Pneumonia", "Pneumonia/Viral/COVID-19")[2:]]
    cohen = {"patientid": IDS, "finding": findings, "view": views, "modality": "X-ray"}
    write_sheet("metadata.csv", filename=files, **cohen)
    nih = {"Image Index": files, "Finding Labels": select("No Finding", "Effusion|Mass")}
    write_sheet("Data_Entry_2017_v2020.csv.gz", **nih, **{"Patient ID": IDS})
    paths = write_published("train/patient{}/study1/view1.png", 500)
    chexpert = {"Frontal/Lateral": "Frontal", "Pleural Effusion": edema}
    write_sheet("chexpert_train.csv.gz", Path=paths, **chexpert)
    padchest = {"Projection": views, "Labels": select("['normal']", "['cardiomegaly', 'mass']")}
    name = "PADCHEST_chest_x_ray_images_labels_160K_01.02.19.csv.gz"
    write_sheet(name, ImageID=files, PatientID=IDS, **padchest)
    write_sheet("kaggle_stage_2_train_labels.csv.zip", patientId=IDS, Target=IS_POSITIVE)
    classes = select("No finding", "Cardiomegaly")
    write_sheet("vinbigdata-train.csv.gz", image_id=IDS, class_name=classes)
