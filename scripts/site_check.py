"""Opens every page of build/html/ in Chromium with the network off, at 1280 px and on a phone.

It fails on a network request, a script error, a missing image, an equation that is not rendered,
a page wider than the screen, or a search that finds nothing. Screenshots go to build/browser/.
"""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Page, ViewportSize, sync_playwright

BUILD = Path(__file__).resolve().parents[1] / "build"
SITE = BUILD / "html"
VIEWS = {"desktop-light": (1280, "light"), "phone-dark": (390, "dark")}
FAULTS = r"""() => {
    const all = (selector) => [...document.querySelectorAll(selector)];
    const kinds = {
        "a missing image": all("img").some((image) => !image.naturalWidth),
        "an unknown LaTeX command": all("math").some((math) => math.textContent.includes("\\")),
        "an unrendered equation": all("article p, article li").some(
            (text) => text.textContent.includes("$$")),
        "a page wider than the screen": document.documentElement.scrollWidth > innerWidth,
    };
    return Object.keys(kinds).filter((kind) => kinds[kind]);
}"""


def check_pages(page: Page, view: str) -> Iterator[str]:
    """Yield a line for each fault of each page, and save its screenshot."""
    errors: list[str] = []
    page.on("pageerror", lambda error: errors.append(f"a script error: {error}"))
    page.on("requestfailed", lambda request: errors.append(f"a failed request: {request.url}"))
    for path in sorted(SITE.rglob("*.html")):
        page.goto(path.as_uri())
        name = path.relative_to(SITE).with_suffix("").as_posix().replace("/", "-")
        yield from (f"{name}, {view}: {fault}" for fault in errors + page.evaluate(FAULTS))
        errors.clear()
        page.screenshot(path=BUILD / "browser" / f"site-{name}-{view}.png")
    page.goto(f"{(SITE / 'search.html').as_uri()}?q=Nadeau")
    page.locator("#search-results a", has_text="claims").first.wait_for()


def main() -> int:
    faults: list[str] = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for view, (width, theme) in VIEWS.items():
            viewport: ViewportSize = {"width": width, "height": 2400}
            page = browser.new_page(viewport=viewport, color_scheme=theme, offline=True)
            faults += check_pages(page, view)
    print(*faults or ["The site works."], sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
