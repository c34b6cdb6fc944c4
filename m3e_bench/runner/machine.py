"""The CPUs that a run may use, and the record of what it ran on."""

import contextlib
import importlib.metadata
import platform
import sys
from pathlib import Path

from m3e_bench.records import Scalar
from m3e_bench.runner.keys import code_key
from m3e_env import __version__
from m3e_env.base.checks import usable_cpus

_CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # cgroup v2, then v1


def allowed_cpus(cgroup: Path = _CGROUP) -> int:
    """The process's CPUs, or fewer where a container's quota is lower."""
    for names in _QUOTA_FILES:
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join((cgroup / name).read_text() for name in names).split())
            if quota > 0:
                return max(1, min(usable_cpus(), quota // period))
    return usable_cpus()


def versions() -> dict[str, str]:
    found = {"m3e": f"{__version__}+{code_key()}", "python": platform.python_version()}
    loaded = [name for name in ("torch", "nevergrad", "ray") if name in sys.modules]
    for name in ("numpy", "numba", "scipy", *loaded):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def hardware(workers: int, on_ray: bool) -> dict[str, Scalar]:
    system = f"{platform.system()} {platform.machine()}"
    record: dict[str, Scalar] = {"cpu": _cpu(), "cpus": allowed_cpus(), "workers": workers, "system": system}
    if on_ray:
        record["cluster"] = "Ray; the CPU is that of the machine that started the run"
    return record


def _cpu() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
