import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = ["m3e_env", "magma", "agents", "m3e_bench"]


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.split(".")[0]


@pytest.mark.parametrize("package", LAYERS)
def test_a_package_imports_only_from_those_before_it(package):
    later = {*LAYERS[LAYERS.index(package) + 1 :], "tests", "benchmarks"}
    files = list((ROOT / package).rglob("*.py"))
    assert files
    assert [(path.name, name) for path in files for name in imported_packages(path) if name in later] == []


def loaded_after(script):
    script += "\nimport sys; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return set(done.stdout.split())


def test_the_command_line_loads_nothing_heavy_to_answer_help():
    assert not loaded_after("import m3e_bench.cli") & {"numpy", "numba", "gymnasium", "m3e_env"}


def test_solvers_and_trained_policies_run_without_torch():
    script = """
from agents import make_solver, solver_names
from m3e_env import Instance
for name in set(solver_names()) - {"ppo", "a2c"}:
    make_solver(name).solve(Instance.build("mix", "S2", group_size=5), samples=3)"""
    assert "torch" not in loaded_after(script)
