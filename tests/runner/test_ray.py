import importlib.util
import tempfile
from pathlib import Path

import pytest

from m3e_bench.runner import load_run, run_benchmark
from tests.runner.helpers import SOLVERS, small_cases, start_python, untimed

pytestmark = pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="needs the ray extra")

LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
METHODS = ["lpt", "magma", f"{SOLVERS}:guess", f"{SOLVERS}:crashes"]
CLIENT = """
import sys
from m3e_bench.runner import run_benchmark
from tests.runner.helpers import small_cases
run_benchmark(small_cases(1), sys.argv[2:], "on-ray", seeds=2, samples=300, ray_address=sys.argv[1])
"""


@pytest.fixture
def cluster(tmp_path):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short:  # a socket's path must be short
        head = start_python(Path(__file__).with_name("ray_head.py"), short, cwd=tmp_path, **LOOPBACK_ONLY)
        try:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:"), address or head.stderr.read()
            yield address
        finally:
            head.communicate(timeout=120)


def test_a_ray_cluster_gives_the_rows_that_this_machine_gives(cluster, tmp_path):
    client = start_python("-c", CLIENT, cluster, *METHODS, cwd=tmp_path, **LOOPBACK_ONLY)
    try:
        errors = client.communicate(timeout=300)[1]
    finally:
        client.kill()
    assert client.returncode == 0, errors
    on_ray = load_run(tmp_path / "on-ray")
    here = run_benchmark(small_cases(1), METHODS, tmp_path / "here", seeds=2, samples=300)
    assert untimed(on_ray) == untimed(here)
    assert [row.status for row in on_ray.rows] == ["ok"] * 6 + ["failed"] * 2
    assert "Ray" in on_ray.hardware["cluster"]
