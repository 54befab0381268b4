"""Selects the backend, the kind of device and the precision, without importing Keras."""

import os
import re
import shutil
import subprocess
import sys
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

from ..errors import InputError
from ..utils.keras_settings import get_backend, validate_keras_settings
from ..utils.notices import notify

# Each script runs one convolution on every GPU, as a backend can list a GPU for which it has no
# kernels. It prints the index, the major compute capability and the name for each success. It runs
# in a subprocess, so that it holds no GPU memory afterwards and its error output can be captured.
_PROBE_SCRIPTS = {
    "tensorflow": """
import sys, tensorflow as tf
convolve = tf.function(lambda x: tf.nn.conv2d(x, x, 1, "SAME") + 1, jit_compile=True)
for index, gpu in enumerate(tf.config.list_physical_devices("GPU")):
    try:
        with tf.device(f"GPU:{index}"):
            convolve(tf.cast(tf.ones((3, 3, 8, 8), "uint8"), "float32")).numpy()
        details = tf.config.experimental.get_device_details(gpu)
        print(index, details.get("compute_capability", [0])[0], details.get("device_name", "GPU"))
    except Exception as error:
        print("Error:", error, file=sys.stderr)
""",
    "jax": """
import sys, jax
for index, gpu in enumerate(jax.devices("gpu")):
    try:
        x = jax.numpy.ones((8, 8, 3, 3), device=gpu)
        jax.lax.conv(x, x, (1, 1), "SAME").block_until_ready()
        print(index, str(getattr(gpu, "compute_capability", 0)).split(".")[0], gpu.device_kind)
    except Exception as error:
        print("Error:", error, file=sys.stderr)
""",
}
PROBE_TIMEOUT_SECONDS = 180
MIN_TENSOR_FLOAT_CAPABILITY = 8  # Ampere, as in the A100. The V100 and the T4 have 7.


class _Gpu(NamedTuple):
    capability: int
    name: str


_gpus: dict[tuple[str, str | None, str], tuple[_Gpu, ...]] = {}  # the probes' results


class Device(NamedTuple):
    """The hardware and numerical settings with which networks are trained.

    Attributes
    ----------
    backend : str
        "tensorflow" or "jax".
    kind : str
        "cpu", "gpu", or "cpu-jit" for the GPU's program running on a CPU.
    precision : str
        The convolutions' precision: "float32", "tensorfloat32" or "bfloat16".
    gpu_names : tuple of str
        The model name of each usable GPU.
    has_tensor_float : bool
        Whether every one of those GPUs has tensor cores for TensorFloat-32.
    """

    backend: str
    kind: str
    precision: str
    gpu_names: tuple[str, ...] = ()
    has_tensor_float: bool = False

    @property
    def key(self) -> str:
        """The part of a cached fold's file name that identifies the device."""
        return f"{self.backend}-{_get_version(self.backend)}.{self.kind}.{self.precision}"

    @property
    def dtype(self) -> str:
        """The data type of the activations."""
        return self.precision.removeprefix("tensor")

    @property
    def fuses_folds(self) -> bool:
        """Whether several folds are trained as one wide network, with packed pixels.

        Both multiply the arithmetic, which is cheap only on tensor cores.
        """
        is_cheap = self.has_tensor_float and self.precision != "float32"
        return self.kind == "cpu-jit" or self.kind == "gpu" and is_cheap

    @property
    def uses_xla(self) -> bool:
        """Whether XLA compiles the whole program."""
        return self.kind != "cpu" or self.backend == "jax"

    def get_cpu(self) -> "Device":
        """Return the CPU of this machine, with the same backend."""
        return Device(self.backend, "cpu", "float32")

    def __str__(self) -> str:
        hardware = " and ".join(sorted(set(self.gpu_names))) or self.kind.upper()
        return f"{hardware}, through {self.backend}, in {self.precision}"


_get_version = cache(version)


def get_device() -> Device:
    """Return the device on which this process and its workers train."""
    backend = get_backend()
    validate_keras_settings()
    gpus = _find_usable_gpus(backend)
    gpu_names = tuple(gpu.name for gpu in gpus)
    has_tensor_float = min((g.capability for g in gpus), default=0) >= MIN_TENSOR_FLOAT_CAPABILITY
    kind = "gpu" if gpu_names else "cpu-jit" if os.environ.get("SLICER_AE_JIT") == "1" else "cpu"
    allowed = {
        "gpu": ["tensorfloat32", "float32", "bfloat16"] if has_tensor_float else ["float32"],
        "cpu-jit": ["float32", "bfloat16"],
        "cpu": ["float32"],
    }[kind]
    precision = os.environ.get("SLICER_AE_PRECISION") or allowed[0]
    if precision not in allowed:
        raise InputError(
            f"SLICER_AE_PRECISION cannot be {precision} here: it is float32 or, on a GPU "
            "of compute capability 8 or more, tensorfloat32 or bfloat16."
        )
    return Device(backend, kind, precision, gpu_names, has_tensor_float)


def _find_usable_gpus(backend: str) -> tuple[_Gpu, ...]:
    """Return the usable GPUs, and hide the other GPUs through CUDA_VISIBLE_DEVICES."""
    visible, nvidia_smi = os.environ.get("CUDA_VISIBLE_DEVICES"), shutil.which("nvidia-smi")
    if visible in {"", "-1"} or not nvidia_smi:
        return ()
    if (backend, visible, nvidia_smi) not in _gpus:
        gpus = _probe_gpus(backend) if _run(nvidia_smi, "-L").stdout.startswith("GPU") else {}
        ids = [visible.split(",")[index] if visible else str(index) for index in gpus]
        # Otherwise the backend would still place operations on a GPU that it cannot use.
        visible = os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(ids) or "-1"
        _gpus[backend, visible, nvidia_smi] = tuple(gpus.values())
    return _gpus[backend, visible, nvidia_smi]


def _probe_gpus(backend: str) -> dict[int, _Gpu]:
    """Return each GPU that can run a convolution, by its index among the visible."""
    logging = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}
    probe = _run(sys.executable, "-P", "-c", _PROBE_SCRIPTS[backend], **logging)
    matches = re.findall(r"^(\d+) (\d+) (.+)", probe.stdout, re.M)
    gpus = {int(index): _Gpu(int(capability), name) for index, capability, name in matches}
    if not gpus:
        lines = [line.split("] ", 1)[-1] for line in probe.stderr.splitlines()]
        errors = [line for line in lines if re.search("not|fail|error|unknown", line, re.I)]
        reason = "\n  ".join([line for line in errors if "oneDNN" not in line][-6:])
        extra = "cuda" if backend == "tensorflow" else "jax-cuda"
        notify(
            f"nvidia-smi lists a GPU, but {backend} cannot run a convolution on it, so TRAINING "
            f"USES THE CPU. The backend reports:\n  {reason}\nTo install its CUDA libraries, run "
            f'this in the checkout: pip install -c constraints.txt -e ".[{extra}]". To select '
            "the CPU, set CUDA_VISIBLE_DEVICES=-1."
        )
    return gpus


def get_max_fused_folds(image_size: int) -> int:
    """Return the most folds to fuse for images of `image_size` values.

    Fusing amortizes kernel launches, which dominate on small images. On large ones, the zeros of
    the block-diagonal kernels dominate, as their number grows with the square of the fold count.
    """
    return 25 if image_size <= 128**2 else 5


def get_gpu_ids(device: Device) -> list[str]:
    """Return, for each GPU of `device`, the value of CUDA_VISIBLE_DEVICES that selects it."""
    return os.environ["CUDA_VISIBLE_DEVICES"].split(",") if device.gpu_names else []


def get_free_gpu_memory(gpu_id: str) -> float:
    """Return a GPU's free bytes, or 8 GB if nvidia-smi does not report them, as for a MIG slice."""
    query = "--query-gpu=memory.free", "--format=csv,noheader,nounits", f"--id={gpu_id}"
    mebibytes = _run("nvidia-smi", *query).stdout.strip()
    return int(mebibytes) * 2**20 if mebibytes.isdigit() else 8e9


def _run(*command: str, **variables: str) -> subprocess.CompletedProcess[str]:
    options: Any = {"env": os.environ | variables, "timeout": PROBE_TIMEOUT_SECONDS}
    try:
        return subprocess.run(command, capture_output=True, text=True, **options)
    except subprocess.TimeoutExpired:
        raise InputError(
            f"The GPU driver did not answer within {PROBE_TIMEOUT_SECONDS} seconds. Check it with "
            "nvidia-smi, or set CUDA_VISIBLE_DEVICES=-1 to use the CPU."
        ) from None
