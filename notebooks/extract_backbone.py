"""Writes DINOv2-small's features of some images to a file, for notebook 09.

It runs in an environment of its own, so that PyTorch does not become a dependency:

    python3 -m venv backbone && backbone/bin/pip install torch transformers pillow
    backbone/bin/python notebooks/extract_backbone.py scans/ features.npz
"""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import AutoModel

IMAGENET_MEAN = np.float32([0.485, 0.456, 0.406])
IMAGENET_STD = np.float32([0.229, 0.224, 0.225])


def extract_features(image_directory: Path, output_path: Path) -> None:
    """Save the class token of each image, resized to 224 px.

    Parameters
    ----------
    image_directory : Path
        Searched recursively for 8-bit PNG and JPEG files.
    output_path : Path
        The .npz file to write, with `features` and the relative paths in `files`.
    """
    model = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    paths = sorted(
        p for p in image_directory.rglob("[!.]*") if p.suffix.lower() in {".png", ".jpg", ".jpeg"}
    )
    features = []
    for path in paths:
        pixels = np.asarray(Image.open(path).convert("RGB").resize((224, 224)), "float32") / 255
        batch = torch.from_numpy((pixels - IMAGENET_MEAN) / IMAGENET_STD).permute(2, 0, 1)[None]
        with torch.inference_mode():
            features.append(model(batch).pooler_output[0].numpy())
    files = [path.relative_to(image_directory).as_posix() for path in paths]
    np.savez(output_path, features=features, files=files)


if __name__ == "__main__":
    extract_features(Path(sys.argv[1]), Path(sys.argv[2]))
