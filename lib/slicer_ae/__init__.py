"""Autoencoders whose codes separate classes. TensorFlow loads only when a network is built."""

import os
import platform

from lazy_loader import attach_stub

from .utils.snapshots import record_imports

record_imports()

# TensorFlow reads these once, as it loads. Worker processes inherit them.
if platform.machine().lower() in {"x86_64", "amd64"}:
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # number the GPUs as nvidia-smi does

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)  # the names in __init__.pyi
