import subprocess
import sys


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
