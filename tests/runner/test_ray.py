import importlib.util
import socket
import tempfile
from pathlib import Path

import pytest

from m3e_bench.runner import load_run, run_benchmark
from m3e_env import InputError
from tests.runner.helpers import (
    SOLVERS,
    in_process,
    run_realtime,
    run_small_design,
    small_cases,
    start_python,
    untimed,
)

pytestmark = pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="needs the ray extra")

METHODS = ["lpt", "magma", f"{SOLVERS}:guess", f"{SOLVERS}:crashes"]
CLIENT = """
import sys
from m3e_bench.runner import run_benchmark
from tests.runner.helpers import run_realtime, run_small_design, small_cases
on_ray = {"ray_address": sys.argv[1], "workers": 1}
"""


def start_on_loopback(*arguments, home):
    settings = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    return start_python(*arguments, cwd=home, HOME=str(home), **settings)  # Ray keeps its token in HOME


@pytest.fixture(scope="module")
def as_a_client(tmp_path_factory):
    """Runs a program that has the options `on_ray`, and gives the folder that it ran in."""
    home = tmp_path_factory.mktemp("ray")

    def run(program):
        client = start_on_loopback("-c", CLIENT + program, address, home=home)
        try:
            errors = client.communicate(timeout=300)[1]
        finally:
            client.kill()
        assert client.returncode == 0, errors
        return home

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short:  # a socket's path must be short
        head = start_on_loopback(Path(__file__).with_name("ray_head.py"), short, home=home)
        try:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:"), address or head.stderr.read()
            yield run
        finally:
            head.communicate(timeout=120)


def test_a_ray_cluster_gives_the_rows_that_this_machine_gives(as_a_client, tmp_path):
    there = as_a_client(f"run_benchmark(small_cases(1), {METHODS!r}, 'out', seeds=2, samples=300, **on_ray)")
    on_ray = load_run(there / "out")
    with in_process():
        here = run_benchmark(small_cases(1), METHODS[:3], tmp_path, seeds=2, samples=300)
    assert untimed(on_ray)[:6] == untimed(here)
    assert [row.status for row in on_ray.rows] == ["ok"] * 6 + ["failed"] * 2
    assert "Ray" in on_ray.hardware["cluster"]


def test_so_it_does_for_streams_and_for_a_design(as_a_client, tmp_path):
    there = as_a_client("run_realtime('realtime', **on_ray); run_small_design('design', **on_ray)")
    with in_process():
        streams = run_realtime(tmp_path / "realtime")
        run_small_design(tmp_path / "design")
    assert untimed(load_run(there / "realtime")) == untimed(streams)
    assert {row.status for row in streams.rows} == {"ok"}

    on_ray, local = ((folder / "design" / "trials.jsonl").read_text() for folder in (there, tmp_path))
    assert on_ray == local and local.count("\n") > 16


def test_an_address_where_nothing_listens_is_refused(tmp_path):
    with socket.socket() as silent, pytest.raises(InputError, match="no Ray cluster answers"):
        silent.bind(("127.0.0.1", 0))
        run_benchmark(small_cases(1), ["lpt"], tmp_path, ray_address=f"127.0.0.1:{silent.getsockname()[1]}")
