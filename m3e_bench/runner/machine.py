"""The CPUs that a run may use, and the record of what it ran on."""

import importlib.metadata
import platform
import sys

from llvmlite.binding import get_host_cpu_name

from m3e_bench.records import Scalar
from m3e_bench.runner.keys import code_key
from m3e_env import __version__


def allowed_cpus() -> int:
    """The process's CPUs, or fewer where a container's quota is lower."""
    import joblib  # workers load this module too, and would start later

    return joblib.cpu_count()


def versions() -> dict[str, str]:
    loaded = [name for name in ("torch", "nevergrad", "ray") if name in sys.modules]
    libraries = {name: importlib.metadata.version(name) for name in ("numpy", "numba", "scipy", *loaded)}
    return {"m3e": f"{__version__}+{code_key()}", "python": platform.python_version(), **libraries}


def hardware(workers: int, on_ray: bool) -> dict[str, Scalar]:
    cpu, system = get_host_cpu_name(), f"{platform.system()} {platform.machine()}"
    record: dict[str, Scalar] = {"cpu": cpu, "cpus": allowed_cpus(), "workers": workers, "system": system}
    if on_ray:
        record["cluster"] = "Ray; the CPU is that of the machine that started the run"
    return record
