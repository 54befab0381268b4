"""ResNet-18's ImageNet weights: timm's `resnet18.a1_in1k` (Apache-2.0), from the Hugging Face Hub.

`python -m slicer_ae.estimators.pretrained` downloads them ahead of time, and prints their path.
"""

import hashlib
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..utils.progress import make_progress_bar

REPOSITORY, FILENAME = "timm/resnet18.a1_in1k", "model.safetensors"
REVISION = "491b427b45c94c7fb0e78b5474cc919aff584bbf"
SHA256 = "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"


class NoWeights(InputError):
    """The pretrained weights could not be downloaded, or their checksum is wrong."""


def fetch_weights() -> Path:
    """Return the path of the weights in the Hugging Face cache, downloading them if absent.

    `huggingface_hub` reads `HF_ENDPOINT`, `HF_HOME` and `HF_HUB_OFFLINE` when it is imported. The
    revision is a commit, so a cached file needs no request.

    Returns
    -------
    Path
        A safetensors file whose SHA-256 has been verified.

    Raises
    ------
    NoWeights
        If the download fails, or the file has another checksum.
    """
    from httpx2 import HTTPError
    from huggingface_hub import constants, hf_hub_download, hf_hub_url

    url, make_bar = hf_hub_url(REPOSITORY, FILENAME, revision=REVISION), _make_download_bar
    try:
        path = Path(hf_hub_download(REPOSITORY, FILENAME, revision=REVISION, tqdm_class=make_bar))  # type: ignore[call-overload]
    except (OSError, HTTPError, RuntimeError) as error:  # the Xet client raises RuntimeError
        directory = Path(constants.HF_HUB_CACHE, f"models--{REPOSITORY.replace('/', '--')}")
        reason = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        raise NoWeights(
            f"Could not download ResNet-18's weights from {url} ({reason}). Set HF_ENDPOINT to a "
            f"mirror, or save that file as {directory / 'snapshots' / REVISION / FILENAME}."
        ) from error
    with path.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    if checksum != SHA256:
        raise NoWeights(
            f"{path} has the SHA-256 checksum {checksum}, not {SHA256}. Delete {path.parents[2]} "
            f"to download it again from {url}."
        )
    return path


def _make_download_bar(total: int, initial: int = 0, **_: Any) -> Any:
    """Replace the Hub's progress bar, which would leave a widget in a saved notebook."""
    return make_progress_bar(
        total=total, initial=initial, desc="ResNet-18", unit="B", unit_scale=True
    )


if __name__ == "__main__":
    try:
        print(fetch_weights())
    except NoWeights as error:
        raise SystemExit(error) from None
