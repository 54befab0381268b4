"""The committed notebooks, their exercises, and the docs. nbval runs the notebooks themselves."""

import ast
import doctest
import json
import re
import statistics
import subprocess
import symtable
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import nbformat
import numpy as np
import pytest
from matplotlib import pyplot
from short_notebooks import NOTEBOOKS, find_tagged
from slicer_ae import Autoencoder, cli
from slicer_ae.notebook.config import load_profile
from slicer_ae.notebook.exercises import grade_exercise, remove_solutions, show_slider
from slicer_ae.reporting import style

ROOT = Path(__file__).parents[1]
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name[:2])


@each_notebook
def test_committed_outputs_are_clean_and_cells_are_short(path):
    code = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert statistics.median(len(cell.source.splitlines()) for cell in code) <= 9
    for output in (output for cell in code for output in cell.outputs):
        assert output.output_type != "error" and output.get("name") != "stderr"
        text = output.get("text", "") + output.get("data", {}).get("text/plain", "")
        assert not re.search(r"(^|\s|')/(\w+/)+|[A-Z]:\\", text)


@each_notebook
def test_defaults_are_the_quick_profile(path):
    for cell in find_tagged(nbformat.read(path, 4), "parameters"):
        exec(cell.source, {}, defaults := {})
        is_joined = {"images", "new_images"} <= defaults.keys()  # its sources default to an example
        expected = load_profile("quick") | ({"images": None, "cohort": None} if is_joined else {})
        assert len(defaults.keys() - {"profile"}) <= 12 or path.name[:2] in {"12", "13"}
        assert (
            defaults
            and defaults.items() <= (expected | {"options": {}, "profile": "quick"}).items()
        )
        assert all(line.count("=") == 1 and "#" in line for line in cell.source.splitlines())


@each_notebook
def test_parameters_are_passed_on_and_no_name_is_private(path):
    notebook = nbformat.read(path, 4)
    names = {
        n for c in find_tagged(notebook, "parameters") for n in re.findall(r"^\w+", c.source, re.M)
    }
    code = [c for c in notebook.cells if c.cell_type == "code"]
    tree = ast.parse(
        "\n".join(c.source for c in code if c not in find_tagged(notebook, "parameters"))
    )
    nodes = list(ast.walk(tree))
    if names:
        call = next(n for n in nodes if getattr(getattr(n, "func", None), "id", "") == "Run")
        passed = {k.arg or "options": ast.unparse(k.value) for k in call.keywords}
        assert passed == {"notebook": repr(path.name[:2])} | {name: name for name in names}
        assert (
            set(notebook.metadata.get("slicer_ae_options", ()))
            <= load_profile("quick").keys() - names
        )
    top = symtable.symtable(ast.unparse(tree), "notebook", "exec").get_symbols()
    assert not names & {s.get_name() for s in top if s.is_assigned() or s.is_imported()}
    used = [getattr(n, part, None) for n in nodes for part in ("attr", "id", "name")]
    assert [name for name in used if name and re.match("_[a-zA-Z]", name)] == []


def test_nbval_notices_one_changed_number(tmp_path):
    text = NOTEBOOKS[1].read_text("utf-8")
    assert " 171" in text
    (tmp_path / "changed.ipynb").write_text(text.replace(" 171", " 172"), "utf-8")
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", "changed.ipynb"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and re.search(r"\b1 failed, \d+ passed", result.stdout)


# For each exercise, its solution with a likely mistake: (text in the solution, its replacement).
MISTAKES = {
    "compute_compression_ratio": [("side**2 / n_components", "2048"), ("side**2", "side")],
    "compute_accuracy_ceiling": [
        ("100 * (1 - ", "(1 - "),
        ("100 * (1 - normal_pcr_count", "91.1 + 0 * (normal_pcr_count"),
    ],
    "compute_lssvm_loss": [("np.sum(", "np.mean("), (" + b)", " - b)")],
    "count_block_weights": [("4 * (", "2 * ("), (" + 3)", ")")],
    "compute_loss_floor": [("np.mean", "np.sum"), (" + (1 - p) * np.log(1 - p)", "")],
    "compute_precision_recall": [
        ("max(predicted.sum(), 1)", "predicted.sum()"),
        ("/ y_true.sum()", "/ len(y_true)"),
    ],
    "compute_leaked_fraction": [
        ("groups[test], groups[train]", "groups[train], groups[test]"),
        ("groups[test],", "np.unique(groups[test]),"),
    ],
    "average_without_gp": [(", sort=False", ""), ('!= "GP"', '!= "gp"')],
    "rank_accuracies": [("ascending=False", ""), ("False", 'False, method="min"')],
    "compute_masked_error": [
        ("(targets -", "(np.nan_to_num(targets) -"),
        ("np.nanmean(", "np.nansum("),
    ],
    "correct_for_prevalence": [
        ("odds / (1 + odds)", "(p + prevalence) / 2"),
        ("odds / (1 + odds)", "odds"),
    ],
    "compute_explained_variance": [
        ("np.linalg.eigvalsh(np.cov(z.T))", "z.var(axis=0)"),
        ("np.cov(z.T)", "z.T @ z"),
    ],
    "compute_interval_ratio": [("np.sqrt", ""), ("(k - 1)", "k")],
    "compute_log_similarity": [(" / np.log(10)", ""), (" / length_scale", "")],
    "compute_gigabytes_saved": [("1e9", "2**30"), ("(n - m)", "n")],
    "compute_shortcut_accuracy": [("== y", "& y"), ('"AP"', '"PA"')],
    "compute_stratified_auc": [
        ("np.mean", "np.max"),
        ("y[views == v], scores[views == v]", "y, scores"),
    ],
    "compute_kl_divergence": [("np.sum", "np.mean"), ("np.log(variance)", "variance")],
    "compute_adversarial_loss": [
        ("ops.stop_gradient(2 * code) - code", "code"),
        ("ones_like", "zeros_like"),
    ],
    "compute_balanced_accuracy": [
        ("np.mean([", "np.min(["),
        ("predicted[y_true == label] == label", "predicted == y_true"),
    ],
    "recalibrate_probability": [("-a - b", "a - b"), ("p / (1 - p)", "p")],
    "compute_row_errors": [("** 2 / 2", "** 2"), ("max(0, 1 - y * score)", "1 - y * score")],
    "compute_half_life": [("np.log(1 - rate * decay)", "-(rate * decay)"), ("np.log(0.5)", "-0.5")],
}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return pd.Series([side**2 / n])", "Correct."),
        ("return [np.array(side**2 / n)]", "Correct."),
        ("return [ops.array(side**2 / n)]", "Correct."),
        ("return [1, [2, 3]]", "Return one number, not [1, [2, 3]]."),
        ("return 'many'", "Return one number, not 'many'."),
        ("print(side**2 / n)", "Return the answer, rather than print it."),
        ("return round(side**2 / n, 1)", "Nearly: return it without rounding."),
        ("return side / 0", "Your function stopped with ZeroDivisionError: division by zero"),
        ("return side / n", "Not correct."),
    ],
)
def test_an_odd_answer_gets_a_fitting_message(body, expected):
    from slicer_ae.backend import ops

    namespace = {"np": np, "ops": ops}
    exec(f"import pandas as pd\ndef compute_compression_ratio(side, n): {body}", namespace)
    assert grade_exercise(namespace["compute_compression_ratio"]).split("\n")[0] == expected


def test_a_wrong_answer_shows_the_failing_input_with_actual_and_expected_values():
    def compute_compression_ratio(side, length):
        return 2048  # correct for the first case only

    assert grade_exercise(compute_compression_ratio).splitlines()[1:] == [
        *("For this input:", "  side = 96", "  length = 50"),
        *("Actual:   2048", "Expected: 184.32"),
    ]


@pytest.mark.parametrize(
    ("argument", "expected"), [(np.median, "no exercise named median"), (3, "3 is not a function")]
)
def test_checking_anything_but_an_exercise_gives_a_message(argument, expected):
    assert expected in grade_exercise(argument)


@pytest.mark.parametrize("path", NOTEBOOKS[1:], ids=lambda path: path.name[:2])
def test_solutions_pass_and_mistakes_and_handouts_get_a_hint(path):
    notebook = nbformat.read(path, 4)
    handout = nbformat.reads(remove_solutions(path.read_text("utf-8")), 4)
    imports = next(cell for cell in notebook.cells if cell.cell_type == "code")
    exec(imports.source, namespace := {})

    def grade(source):
        exec(source, namespace)
        return grade_exercise(namespace[name])

    assert find_tagged(notebook, "check")
    for cell in find_tagged(notebook, "check"):
        name, before = (
            re.fullmatch(r"check_exercise\((\w+)\)", cell.source)[1],
            notebook.cells.index(cell) - 1,
        )
        assert grade(solution := notebook.cells[before].source) == "Correct."
        assert grade(handout.cells[before].source).startswith("Not solved yet. Hint: ")
        for mistake in MISTAKES[name]:
            assert re.search(
                "input:\n.*Actual: .*Expected: ", grade(solution.replace(*mistake)), re.S
            )

    everything = json.dumps(handout, ensure_ascii=False)
    assert "Solution" not in everything and not any(cell.get("outputs") for cell in handout.cells)
    for cell in find_tagged(notebook, "solution"):
        for line in filter(None, map(str.strip, cell.source.split("Solution")[1].splitlines())):
            assert len(line) < 12 or json.dumps(line, ensure_ascii=False)[1:-1] not in everything


def test_02_follows_its_first_exercise_and_a_new_zeta():
    cells = [cell.source for cell in nbformat.read(NOTEBOOKS[2], 4).cells]
    (line,) = re.findall("`(is_positive, names = .*?)`", "".join(cells))
    head = SimpleNamespace(get_weights=lambda: (np.ones((2, 1)), np.zeros(1)))
    namespace = {"run": SimpleNamespace(seed=0, zeta=10)}
    namespace["train_slicer"] = lambda zeta: SimpleNamespace(
        encoder=lambda X: X[:, 20:22] * zeta, head=head
    )
    for start in ["import numpy", "pixels, digit = ", "models = ", "def plot_test_codes("]:
        (cell,) = [cell for cell in cells if cell.startswith(start)]
        source = re.sub("is_positive, names = .*", line, cell)
        exec(re.sub("^plot_test_codes", "figure = plot_test_codes", source, flags=re.M), namespace)
    axis = namespace["figure"].axes[-1]
    assert axis.get_title() == "ζ = 10" and axis.collections[0].get_offsets().max() == 10
    assert [text.get_text() for text in axis.get_legend().texts] == ["other", "zero"]
    assert np.mean(namespace["signs"] > 0) == pytest.approx(0.1, abs=0.03)


@pytest.fixture
def displayed(monkeypatch):
    """As if in a notebook: each output, as the list of all that it has held."""
    pyplot.switch_backend("agg")  # or pyplot would ask the mocked shell for a backend
    outputs = []

    def display(data, raw, display_id=False):
        outputs.append(states := [data])
        return SimpleNamespace(update=lambda data, raw: states.append(data))

    monkeypatch.setattr("IPython.display.display", display)
    monkeypatch.setattr("IPython.get_ipython", lambda: SimpleNamespace(kernel=None))
    return outputs


def test_a_fit_counts_its_epochs_in_a_notebook_alone_and_leaves_nothing(request, capsys):
    class Slow(Autoencoder):
        def train_model(self, job):
            for _ in range(job.epochs):
                time.sleep(0.11)  # a bar is redrawn ten times a second
                job.on_epoch()
            return SimpleNamespace(terms={}, best_epoch=1)

    Slow(2, epochs=1).fit(np.eye(20))
    assert "epoch" not in capsys.readouterr().err
    outputs = request.getfixturevalue("displayed")
    Slow(2, epochs=2).fit(np.eye(20))
    ((first, *states, last),) = outputs
    assert re.findall(r"\| (\d/\d) ", str(states)) == ["0/2", "1/2", "2/2"]
    assert first == last == {}


def test_a_slider_carries_its_pictures_and_needs_no_kernel(displayed):
    show_slider("ζ", {z: style.make_subplots(str(z), size=(1, 1))[0] for z in (0, 0.5)})
    ((output,),) = displayed
    assert set(output) == {"text/plain", "text/html"}
    frames = dict(json.loads(re.search("data-frames='(.*?)'", output["text/html"])[1]))
    assert list(frames) == ["0", "0.5"] and frames["0"] != frames["0.5"]
    assert f'src="{frames["0.5"]}"' in output["text/html"]


@pytest.mark.parametrize(
    "path", [*NOTEBOOKS[1:12], *NOTEBOOKS[13:]], ids=lambda path: path.name[:2]
)
def test_three_exercises(path):
    assert all(f"**{n}.**" in path.read_text("utf-8") for n in (1, 2, 3))


def test_notebooks_import_from_at_most_ten_packages():
    text = "".join(path.read_text("utf-8") for path in NOTEBOOKS)
    modules = set(re.findall(r"from (slicer_ae[\w.]*) import", text))
    assert 0 < len(modules) <= 10 and all(name.count(".") <= 1 for name in modules), modules


@pytest.mark.parametrize("is_handout", [False, True])
def test_links_resolve(is_handout, tmp_path):
    pages = [*NOTEBOOKS, *ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("data/*.md")]
    if is_handout:
        assert cli.main(["notebooks", "--handout", str(tmp_path)]) == 0
        pages = [*tmp_path.glob("*.ipynb"), *tmp_path.rglob("*.md")]
    links = [
        (page, link)
        for page in pages
        for link in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text("utf-8"))
    ]
    assert len(links) > 30
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("page", ["api.md", "comparing.md"])
def test_documented_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, tried = doctest.testfile(
        str(ROOT / "docs" / page), module_relative=False, encoding="utf-8"
    )
    assert tried and not failed
