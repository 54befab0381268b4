"""The notebooks under plain papermill, and the parameters that it injects."""

import subprocess
import sys

import nbformat
import papermill
import pytest
from short_notebooks import NOTEBOOKS, find_tagged, replace_text
from slicer_ae import InputError
from slicer_ae.notebook.config import load_profile
from slicer_ae.notebook.injection import Injection, resolve_parameters
from slicer_ae.notebook.signature import list_assigned_names


def resolve(injected, number="05", declared="", profile="quick"):
    """Resolve as the notebook `number` would, with `declared` added to its parameters cell."""
    (cell,) = find_tagged(nbformat.read(NOTEBOOKS[int(number)], 4), "parameters")
    exec(cell.source, {}, defaults := {})
    values = {name: injected.get(name, value) for name, value in defaults.items()}
    values |= values.pop("options", {})
    del values["profile"]
    injection = Injection(injected, list_assigned_names(f"{cell.source}\n{declared}"))
    return resolve_parameters(values, profile, number, injection)


@pytest.mark.parametrize("name", ["run_id", "PAPERMILL_INPUT_PATH", "experiment", "tag"])
def test_user_parameter_is_ignored(name):
    assert resolve({name: 1, "seed": 7}) == resolve({"seed": 7})


@pytest.mark.parametrize(
    ("name", "expected"),
    [("sed", "seed"), ("epoks", "epochs"), ("ZETA", "zeta"), ("profil", "profile")],
)
def test_misspelled_parameter_raises_unless_declared(name, expected):
    with pytest.raises(InputError, match=f"no parameter {name}. Did you mean {expected}"):
        resolve({name: 3})
    assert resolve({name: 3}, declared=f"{name} = 0") == resolve({})


@pytest.mark.parametrize(
    ("injected", "expected"),
    [
        ({"cohort": "covild", "alpha": 5}, "alpha and cohort .* set images to none"),
        ({"cohort": "nhefs"}, "cohort would"),
        ({"options": {"alpha": 5}}, "alpha would"),
        ({"images": None, "image_size": 32}, "image_size would"),
        (load_profile("quick") | {"alpha": 5}, "^alpha would"),
    ],
)
def test_parameter_without_effect_raises(injected, expected):
    with pytest.raises(InputError, match=expected):
        resolve(injected)


@pytest.mark.parametrize("number", ["02", "05", "06"])
@pytest.mark.parametrize("profile", ["quick", "real", "paper"])
def test_profile_file_is_accepted_by_any_notebook(number, profile):
    assert resolve(load_profile(profile), number).items() >= load_profile(profile).items()


def test_injected_value_overrides_profile_even_if_it_is_the_default(capsys):
    resolved = resolve({"image_size": 64, "options": {"batch_size": 4}}, profile="paper")
    assert [resolved[name] for name in ("images", "image_size", "batch_size")] == ["covidgr", 64, 4]
    assert "Profile paper sets images=covidgr, epochs=50" in capsys.readouterr().err


def test_plain_papermill_runs_an_edited_notebook(tmp_path, monkeypatch):
    notebook = nbformat.read(NOTEBOOKS[1], 4)
    index = notebook.cells.index(*find_tagged(notebook, "parameters"))
    notebook.cells.insert(index + 1, nbformat.v4.new_code_cell("label = str(run_id)"))
    notebook.cells.append(nbformat.v4.new_code_cell("assert run.positive == 'N'"))
    notebook.cells.append(nbformat.v4.new_code_cell("run.save_table(pd.DataFrame([1]), 'a', '')"))
    nbformat.write(notebook, tmp_path / "in.ipynb")
    (tmp_path / "out/tables").mkdir(parents=True)
    (tmp_path / "out/tables/a.json").write_text('{"parameters": "-p seed 1"}')
    monkeypatch.setenv("MPLBACKEND", "Agg")
    options = "--inject-paths -p run_id 3 -p positive N -p out out -p image_size 16"
    command = [sys.executable, "-m", "papermill", "in.ipynb", "out.ipynb", *options.split()]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Replacing the tables in out, made with -p seed 1.") == 1
    executed = (tmp_path / "out.ipynb").read_text("utf-8")
    committed = NOTEBOOKS[1].read_text("utf-8")
    assert executed.count("image/png") == committed.count("image/png") > 0


def test_notebook_rejects_misspelled_injected_parameter(tmp_path):
    with pytest.raises(papermill.PapermillExecutionError, match="Did you mean seed"):
        papermill.execute_notebook(NOTEBOOKS[1], None, {"sed": 3}, cwd=tmp_path)


def test_shortening_raises_if_its_text_is_absent():
    with pytest.raises(ValueError, match="does not contain 'epochs=run.epochs'"):
        replace_text("fit(epochs=n)", "epochs=run.epochs", "epochs=2")
