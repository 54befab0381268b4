"""Checks a job's memory requirement against what this machine has free."""

import os
import resource
from collections.abc import Iterator
from pathlib import Path

import psutil

from ..errors import InputError


def get_free_memory() -> int:
    """Return the free bytes, within the limits of the container, the Slurm job and `ulimit -v`."""
    used = psutil.Process().memory_info()
    free = [
        psutil.virtual_memory().available,
        *(limit - used.rss for limit in _read_memory_limits()),
    ]
    if (addresses := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        free.append(addresses - used.vms)
    return max(0, min(free))


def _read_memory_limits(root: Path = Path("/")) -> Iterator[int]:
    """Yield the limits, in bytes, that Slurm and each enclosing cgroup set."""
    per_cpu, cpus = (os.environ.get(f"SLURM_{n}", 0) for n in ("MEM_PER_CPU", "CPUS_ON_NODE"))
    if mebibytes := int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or int(per_cpu) * int(cpus):
        yield mebibytes * 2**20
    cgroups = root / "proc/self/cgroup"
    for line in cgroups.read_text().splitlines() if cgroups.exists() else ():
        _, controllers, cgroup = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # versions 1 and 2
        for group in [Path(cgroup[1:]), *Path(cgroup[1:]).parents]:
            file = root / "sys/fs/cgroup" / controllers / group / name
            if file.exists() and (text := file.read_text().strip()).isdigit():
                yield int(text)


def require_memory(required_bytes: float, job: str, advice: str) -> None:
    """Raise an `InputError` that names `job` and gives `advice` if too little memory is free."""
    if required_bytes > (free := get_free_memory()):
        raise InputError(
            f"{job} needs about {required_bytes / 1e9:,.1f} GB of memory, and "
            f"{free / 1e9:.1f} GB is free. {advice}"
        )


def estimate_training_memory(shape: tuple[int, ...], batch_size: int) -> float:
    """Return the bytes for Keras, one step and the images, whose `shape` is (n, height, width)."""
    rows, pixels = shape[0], shape[1] * shape[2]
    return 0.7e9 + 500 * min(batch_size, rows) * pixels + 3 * rows * pixels
