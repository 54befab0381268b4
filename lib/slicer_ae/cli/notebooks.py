"""`slicer-ae notebooks`: copies the notebooks, with the profiles and the guides they link to."""

from pathlib import Path

from ..errors import InputError, format_list
from ..notebook.exercises import remove_solutions
from ..utils.files import RESOURCE_DIRECTORY, write_text

_PATTERNS = (
    *("notebooks/*.ipynb", "notebooks/*.py", "notebooks/profiles/*.yaml"),
    *("docs/*.md", "data/README.md"),
)


def copy_notebooks(directory: Path, handout: bool) -> None:
    """Copy the notebooks, profiles and guides. No existing file is overwritten.

    Parameters
    ----------
    directory : Path
        It receives the notebooks, with `docs/` and `data/` beside them.
    handout : bool
        Whether to remove the solutions.
    """
    texts = {}
    for source in (path for pattern in _PATTERNS for path in RESOURCE_DIRECTORY.glob(pattern)):
        text = source.read_text("utf-8")
        if source.suffix == ".ipynb":
            text = (remove_solutions(text) if handout else text).replace("](../", "](")
        name = source.relative_to(RESOURCE_DIRECTORY).as_posix().removeprefix("notebooks/")
        texts[directory / name] = text.replace("](../notebooks/", "](../")
    missing = {path: text for path, text in texts.items() if not path.exists()}
    existing = [path for path in texts if path not in missing]
    edited = [path.name for path in existing if path.read_text("utf-8") != texts[path]]
    is_restoring = missing and len(edited) < len(existing)  # an earlier copy has lost some files
    if edited and not is_restoring:
        raise InputError(
            f"{directory} already has a different {format_list(edited)}. Choose another directory."
        )
    for target, text in missing.items():
        write_text(text, target)
    print(f"Copied the notebooks to {directory}")
    if edited:
        print(f"These differ from the originals, and were left unchanged: {format_list(edited)}")
