#!/bin/sh
# Creates .venv with the Python of .python-version: from $PYTHON, PATH, uv or conda, in that order.
set -eu
version=$(cat .python-version)
if [ -n "${PYTHON:-}" ]; then exec "$PYTHON" -m venv .venv; fi
# Run it, because a version manager's shim can exist without the interpreter.
if "python$version" -c "" 2>/dev/null; then exec "python$version" -m venv .venv; fi
if command -v uv >/dev/null; then exec uv venv --seed --python "$version" .venv; fi
for conda in conda mamba micromamba; do
    if command -v $conda >/dev/null; then
        # Only conda-forge: Miniconda's default channels first ask for consent to their terms.
        exec $conda create --yes --prefix "$PWD/.venv" --override-channels -c conda-forge \
            "python=$version" pip
    fi
done
echo "slicer-ae needs Python $version, the latest that TensorFlow supports. Install it from" \
    "python.org, or install uv or conda, and run make again." >&2
exit 1
