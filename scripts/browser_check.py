"""Uses JupyterLab in Chromium at 1280 px, as a reader would, on a copy of the notebooks.

Usage: python scripts/browser_check.py [NUMBER ...]. With no number, it checks them all.

Each notebook is run twice, saved, and reopened with no kernel in both themes. It fails on an error,
a broken widget or equation, a missing picture, a clipped table, a progress bar that stays, or a
slider that does nothing. Screenshots go to build/browser/.
"""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import Page, expect, sync_playwright

ROOT = Path(__file__).parents[1]
SHOTS, WIDTH = ROOT / "build" / "browser", 1280
TRACKER = {"windowingMode": "none"}  # draws every cell, not only those in view
# The lab shows "idle" before a kernel is connected, and cells that are run then are lost.
KERNEL_ANSWERS = """() => {
    const kernel = jupyterapp.shell.currentWidget.sessionContext.session?.kernel;
    kernel?.requestKernelInfo().then(() => { window.answers = (window.answers ?? 0) + 1 });
    return window.answers > 1 && kernel.status == "idle";
}"""
RECORD_COMMANDS = """() => {
    window.executed = [];
    jupyterapp.commands.commandExecuted.connect((_, { id }) => window.executed.push(id));
}"""
FAULTS = """() => {
    const all = (selector) => [...document.querySelectorAll(`.jp-Notebook ${selector}`)];
    const isClipped = (table) => table.getBoundingClientRect().right >
        table.closest(".jp-RenderedHTMLCommon").getBoundingClientRect().right + 1;
    const kinds = {
        "an error": all("[data-mime-type$=stderr], [data-mime-type$=error]"),
        "a widget error or a progress bar": all(".jp-OutputArea-output").filter(
            (output) => /Error displaying widget|Loading widget|\\d%\\|/.test(output.textContent)),
        "a broken equation": all("mjx-merror"),
        "a broken picture": all("img").filter((picture) => !picture.naturalWidth),
        "a clipped table": all(".jp-RenderedHTMLCommon table").filter(isClipped),
    };
    return Object.entries(kinds).flatMap(
        ([kind, found]) => found.map((each) => `${kind}: ${each.innerText?.slice(0, 200)}`));
}"""


@contextmanager
def open_lab(directory: Path) -> Iterator[Page]:
    """A page of JupyterLab, which serves `directory` and keeps its settings there."""
    settings = directory / "config/lab/user-settings/@jupyterlab/notebook-extension"
    settings.mkdir(parents=True)
    (settings / "tracker.jupyterlab-settings").write_text(json.dumps(TRACKER))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, token = free.getsockname()[1], secrets.token_hex()
    options = f"--no-browser --allow-root --port {port} --port-retries 0 --expose-app-in-browser"
    options += " --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"
    options += " --LabApp.news_url=None --LabApp.extension_manager=readonly"
    homes = {"JUPYTER_CONFIG_DIR": f"{directory}/config", "JUPYTER_DATA_DIR": f"{directory}/data"}
    command = [sys.executable, "-m", "jupyterlab", *options.split()]
    environment = os.environ | homes | {"JUPYTER_TOKEN": token}
    server = subprocess.Popen(command, cwd=directory, env=environment, stderr=subprocess.DEVNULL)
    try:
        while not any(directory.glob("data/runtime/jpserver-*.json")):
            assert server.poll() is None, "JupyterLab did not start"
            time.sleep(0.2)
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
                base_url=f"http://127.0.0.1:{port}",
                viewport={"width": WIDTH, "height": 900},
                extra_http_headers={"Authorization": f"token {token}"},
                reduced_motion="reduce",
            )
            page.set_default_timeout(120_000)
            expect.set_options(timeout=120_000)
            yield page
    finally:
        server.terminate()
        server.wait()


def run_command(page: Page, name: str, **arguments: object) -> None:
    """What a menu item does. It returns when that has finished."""
    script = """async ([name, args]) => {
        const late = new Promise((_, fail) => setTimeout(fail, 900_000, `${name} did not end`));
        await Promise.race([jupyterapp.commands.execute(name, args), late]);
    }"""
    page.evaluate(script, [name, arguments])


def open_notebook(page: Page, path: Path, with_kernel: bool) -> None:
    page.goto("/lab?reset")
    page.wait_for_function("window.jupyterapp?.restored.then(() => true)")
    preference = {"shouldStart": with_kernel, "canStart": with_kernel}
    run_command(page, "docmanager:open", path=f"notebooks/{path.name}", kernelPreference=preference)
    expect(page.locator(".jp-Notebook h1")).to_contain_text(path.name[:2])
    if with_kernel:
        page.wait_for_function(KERNEL_ANSWERS, polling=1000)


def list_faults(page: Page, pictures: int) -> list[str]:
    """What is wrong with the open notebook, which should show at least so many `pictures`."""
    page.wait_for_timeout(2000)  # equations and widgets are drawn late
    found = page.evaluate(FAULTS)
    if (shown := page.locator(".jp-OutputArea img:visible").count()) < pictures:
        found.append(f"{shown} pictures, not {pictures}")
    for slider in page.locator(".jp-OutputArea-output:has(input[type=range])").all():
        picture, handle = slider.locator("img"), slider.locator("input")
        before = picture.get_attribute("src")
        handle.press("ArrowLeft")
        if picture.get_attribute("src") == before:
            found.append("a slider that does nothing")
        handle.press("ArrowRight")
        page.evaluate(RECORD_COMMANDS)
        handle.press("Control+s")
        page.wait_for_timeout(1000)
        if "docmanager:save" not in page.evaluate("window.executed"):
            found.append("a slider that blocks Ctrl+S")
    return found


def check_notebook(page: Page, path: Path) -> Iterator[str]:
    cells = [c for c in json.loads(path.read_bytes())["cells"] if c["cell_type"] == "code"]
    outputs = [str(output) for cell in cells for output in cell["outputs"]]
    pictures = sum("image/png" in output for output in outputs)  # as committed
    open_notebook(page, path, with_kernel=True)
    for round_, stage in enumerate(["run", "rerun"], start=1):
        run_command(page, "notebook:clear-all-cell-outputs")
        run_command(page, "notebook:run-all-cells")
        yield from (f"{stage}: {fault}" for fault in list_faults(page, pictures))
        last = page.locator(".jp-CodeCell .jp-InputPrompt").last.inner_text()
        if last != f"[{round_ * len(cells)}]:":
            yield f"{stage}: it did not reach its last cell"
    run_command(page, "docmanager:save")
    run_command(page, "notebook:shutdown-kernel")
    for theme in ["Dark", "Light"]:
        run_command(page, "apputils:change-theme", theme=f"JupyterLab {theme}")
        expect(page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
        open_notebook(page, path, with_kernel=False)
        assert not page.request.get("/api/kernels").json(), "a kernel is still running"
        yield from (f"{theme.lower()}: {fault}" for fault in list_faults(page, pictures))
        height = page.locator(".jp-WindowedPanel-outer").evaluate("node => node.scrollHeight")
        page.set_viewport_size({"width": WIDTH, "height": height})
        page.screenshot(path=SHOTS / f"{path.stem}-{theme.lower()}.png")
        page.set_viewport_size({"width": WIDTH, "height": 900})


def main(numbers: list[str]) -> int:
    paths = {path.name[:2]: path for path in sorted(ROOT.glob("notebooks/*.ipynb"))}
    if unknown := set(numbers) - set(paths):
        sys.exit(f"There is no notebook {min(unknown)}. There are: {' '.join(paths)}.")
    failed = False
    with TemporaryDirectory() as directory, open_lab(Path(directory)) as page:
        shutil.copytree(ROOT / "notebooks", Path(directory, "notebooks"))
        for path in map(paths.__getitem__, numbers or paths):
            found = list(check_notebook(page, path))
            print(f"{path.stem} {'fails' if found else 'works'}", *found, sep="\n  ", flush=True)
            failed |= bool(found)
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
