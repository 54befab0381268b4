"""Every make target, and every command that a page shows, as written, in a `Sandbox`."""

import re
import runpy
import shlex
import sys
from collections import defaultdict
from pathlib import Path
from unittest.mock import MagicMock

import nbformat
import pytest
import requests
from data_files import write_images
from requests.adapters import HTTPAdapter, Retry
from sandbox import ROOT, Sandbox, stop_group
from slicer_ae import cli
from slicer_ae.notebook.config import require_known

PAGES = [
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/*.md", "data/*.md", "notebooks/*.ipynb")
    for path in sorted(ROOT.glob(pattern))
]
BLOCK_LANGUAGES = ["sh", "python", "text", "{include}", "{toctree}"]
MAKE_TARGETS = re.search(r"^\.PHONY: (.*)", (ROOT / "Makefile").read_text(), re.M)[1].split()
# The commands that do not run here, by their start, with the reason.
NOT_RUN = {
    **dict.fromkeys(
        (f"make {name}" for name in ("test", "lint", "pytest", "nbval", "docs")),
        "`make test` runs it, and this file is part of that",
    ),
    "make browser": "it needs Chromium; its scripts are imported and type-checked",
    "python3.14 -m venv": "`make test` has just done the same installation",
    "pip install": "`make test` has just done the same installation",
    "#SBATCH": "there is no Slurm here, so a shell loop sets the array index instead",
}
# The sections whose commands need a notebook's results, with text that they must print.
FULL_SECTIONS = {
    "README.md: Get started": r"(?s)The dual loss.*Table 4.*Table 5.*Slicer minus.*\nOpen (\S+)",
    "docs/batch.md: The paper's experiment": r"(?s)4: COVIDGR, 8 px.*4: COVIDGR, 128 px",
    "docs/batch.md: Sweeps": "Point 6 of 6",
    "docs/batch.md: Slurm": "05_results done",
    "docs/batch.md: Dask": "05_results done",
    "docs/predicting.md: Prediction and reports": "13_another_hospital done",
}
# The targets that no block shows: their command at tiny settings, and text that it must print.
MAKE_CASES = {
    "all": ("make", "07_latent_space done"),
    "bench": ("make bench ARGS=--list", "step custom_loss"),
    "gpu": (
        "SLICER_AE_JIT=1 make gpu ARGS='-p only_folds 0 --sizes'",
        r"The experiment on CPU-JIT.*'fits': 3",
    ),
    "publish": ("make publish ARGS=00 MAKE=echo", "(?s)00_start_here done.*docs"),
    "reproduce": ("make reproduce ARGS=nih-128/box", "nih-128/box_pooling_folds: "),
}


def read_page(page):
    if page.endswith(".ipynb"):
        cells = nbformat.read(ROOT / page, 4).cells
        return "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    return (ROOT / page).read_text("utf-8")


def collect_blocks(language):
    """Return the fenced blocks in `language`, by page and heading."""
    sections = defaultdict(list)
    for page in PAGES:
        heading = ""
        for match in re.finditer(r"^#+ (.*)|^```(\S*).*\n((?s:.*?))^```", read_page(page), re.M):
            heading = match[1] or heading
            assert match[2] in {None, *BLOCK_LANGUAGES}, f"{page} has a block in {match[2]!r}"
            if match[2] == language:
                sections[f"{page}: {heading}"].append(match[3])
    return sections


def list_commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    commands = [line for line in lines if line and not line.startswith(("#", *NOT_RUN))]
    # The published data sets' options each follow this command, as their section says.
    return [re.sub("^(?=-p )", "slicer-ae run 12 --profile quick ", line) for line in commands]


SECTIONS = {
    section: [command for block in blocks for command in list_commands(block)]
    for section, blocks in collect_blocks("sh").items()
}
# Notebook 13's command applies the model that the prediction guide saves.
(_external,) = [section for section in SECTIONS if section.startswith("notebooks/13")]
SECTIONS["docs/predicting.md: Prediction and reports"] += SECTIONS.pop(_external)


@pytest.fixture(scope="session")
def full(tmp_path_factory):
    return Sandbox(tmp_path_factory.mktemp("full"), is_abridged=False)


@pytest.fixture(scope="session")
def abridged(tmp_path_factory):
    return Sandbox(tmp_path_factory.mktemp("abridged"), is_abridged=True)


def run_commands(sandbox, commands):
    lines = []
    for command in commands:
        if "$SLURM_ARRAY_TASK_ID" in command:
            command = f"for SLURM_ARRAY_TASK_ID in 0 1; do {command}; done"
        elif command.startswith("slicer-ae check") and "-p patient" not in command:
            command = f"{command} && exit 1 || test $? = 2"  # options are missing, as its page says
        lines.append(command)
    if lab_commands := [line for line in lines if line.startswith("make lab")]:
        lines = [line for line in lines if line not in lab_commands]
        open_jupyterlab(sandbox, *lab_commands)
    return sandbox.run("\n".join(lines))


def open_jupyterlab(sandbox, command):
    options = "--no-browser --allow-root --ip 127.0.0.1 --LabApp.news_url=None"
    with sandbox.start(f"export HOME=$PWD ARGS='{options}'\n{command}") as process:
        try:
            lines = (re.search(r"(http://127\S+?)/lab\S*(\?token=\w+)", s) for s in process.stdout)
            address, query = next(filter(None, lines)).groups()
            with requests.Session() as session:
                session.trust_env = False
                # The address is logged just before the server listens.
                session.mount("http://", HTTPAdapter(max_retries=Retry(8, backoff_factor=0.2)))
                url = f"{address}/api/contents/notebooks/00_start_here.ipynb{query}"
                assert session.get(url, timeout=60).json()["type"] == "notebook"
        finally:
            stop_group(process)


@pytest.mark.parametrize("section", FULL_SECTIONS)
def test_documented_commands_produce_results(section, full):
    match = re.search(FULL_SECTIONS[section], output := run_commands(full, SECTIONS[section]))
    assert match, output
    for page in match.groups():
        assert "kermany-pneumonia, 8 px" in Path(page).read_text("utf-8")


@pytest.mark.parametrize("name", ["abridged", pytest.param("full", marks=pytest.mark.slow)])
@pytest.mark.parametrize("section", [s for s in SECTIONS if s not in FULL_SECTIONS])
def test_documented_commands_succeed(section, name, request):
    output = run_commands(request.getfixturevalue(name), SECTIONS[section])
    assert "unknown parameter" not in output


@pytest.mark.parametrize("target", MAKE_CASES)
def test_make_target_succeeds(target, abridged):
    command, expected = MAKE_CASES[target]
    assert re.search(expected, output := abridged.run(command)), output


def test_every_make_target_runs_or_has_a_reason():
    commands = [*NOT_RUN, *(command for commands in SECTIONS.values() for command in commands)]
    covered = {command.split()[1] for command in commands if command.startswith("make ")}
    assert covered | MAKE_CASES.keys() == set(MAKE_TARGETS)


@pytest.mark.parametrize("page", PAGES)
def test_inline_commands_name_existing_targets_scripts_and_parameters(page):
    for code in re.findall(r"(?<!`)`([^`\n]+)`", read_page(page)):
        if code.startswith("make "):
            assert code.split()[1] in MAKE_TARGETS
        for script in re.findall(r"\b(?:scripts|tests)/[\w/]+\.py", code):
            assert (ROOT / script).exists()
        if re.match(r"slicer-ae \w+ ", code):
            arguments = cli.build_parser().parse_args(shlex.split(code)[1:])
            require_known(name for name, _ in getattr(arguments, "p", []))


@pytest.mark.parametrize(
    "block",
    [b for blocks in collect_blocks("python").values() for b in blocks if ">>>" not in b],
    ids=lambda block: block.split()[1],
)
def test_documented_python_prints_its_result(block, tmp_path, data_home, monkeypatch, capsys):
    if '"covidgr"' in block:  # noise, with the labels of the recorded runs
        write_images(data_home / "covidgr", [f"{c}/{n}.png" for c in "NP" for n in range(426)])
        block = block.replace('recorded="', 'only_folds=[0, 1], recorded="')
    (tmp_path / "data").symlink_to(ROOT / "data")
    monkeypatch.chdir(tmp_path)
    exec(block, {})
    output = capsys.readouterr().out
    assert output and all(shape in output for shape in re.findall(r"# (\([\d, ]+\))", block))


@pytest.mark.parametrize(
    "path",
    [*sorted(ROOT.glob("scripts/*.py")), *sorted(ROOT.glob("tests/benchmarks/*.py"))],
    ids=lambda path: path.name,
)
def test_script_imports_resolve(path, monkeypatch):
    monkeypatch.syspath_prepend(path.parent)
    monkeypatch.setitem(sys.modules, "playwright.sync_api", MagicMock())
    assert any(map(callable, runpy.run_path(path).values()))
