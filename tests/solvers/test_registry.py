import subprocess
import sys
from pathlib import Path

import pytest

from agents import make_solver, register_solver, registry, solver_names
from agents.registry import solver_source
from m3e_env import InputError, Mapping, Solver
from magma import Magma
from tests.reference import random_instance

INSTANCE = random_instance(0, jobs=2, cores=2)
EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "own_solver.py"
SOURCE = """
from m3e_env import Mapping, Solver
from magma import Magma

class Apart(Solver):
    def search(self, instance, counter, rng):
        counter.score(Mapping([[0], [1]]))

def together(instance, counter, rng, first=0):
    counter.score(Mapping([[first, 1 - first], []]))

tuned = Magma(mutation=0.2)
number = 3

class Unfinished(Solver):
    pass

class Needy(Apart):
    def __init__(self, depth):
        pass

def short(instance):
    pass
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.setattr(registry, "_registered", {})
    (tmp_path / "my_solvers.py").write_text(SOURCE)
    yield tmp_path
    sys.modules.pop("my_solvers", None)


def queues_of(name, **options):
    return make_solver(name, **options).solve(INSTANCE).mapping.queues


@pytest.mark.parametrize("place", ["my_solvers", "my_solvers.py", "./my_solvers.py"])
def test_own_solvers_load_from_the_current_folder(folder, place):
    assert queues_of(f"{place}:Apart") == [[0], [1]]
    assert queues_of(f"{place}:together", first=1) == [[1, 0], []]
    assert isinstance(make_solver(f"{place}:tuned"), Magma)
    assert make_solver(f"{place}:tuned") is not make_solver(f"{place}:tuned")
    for name in (f"{place}:Apart", f"{place}:tuned"):
        assert make_solver(name).name == name
        assert solver_source(name) == folder / "my_solvers.py"


def test_an_edited_file_is_read_again(folder):
    assert queues_of("my_solvers.py:Apart") == [[0], [1]]
    (folder / "my_solvers.py").write_text(SOURCE.replace("[[0], [1]]", "[[1], [0]]"))
    assert queues_of("my_solvers.py:Apart") == [[1], [0]]


def test_a_registered_solver_joins_the_names():
    class Mine(Solver):
        def search(self, instance, counter, rng):
            counter.score(Mapping([[], [1, 0]]))

    register_solver("mine", Mine)
    assert solver_names()[-1] == make_solver("mine").name == "mine"
    assert queues_of("mine") == [[], [1, 0]]
    assert solver_source("mine") == Path(__file__)
    for name, solver in [("magma", Mine), ("a,b", Mine), ("a:b", Mine), ("", Mine), ("other", 3)]:
        with pytest.raises(InputError):
            register_solver(name, solver)


def test_a_folder_does_not_hide_a_built_in_solver(folder):
    (folder / "magma").mkdir()
    assert isinstance(make_solver("magma"), Magma)
    assert solver_source("magma") is None


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("magam", {}, "Did you mean 'magma'"),
        ("LPT", {}, "Did you mean 'lpt'"),
        ("", {}, "unknown solver"),
        ("x" * 5000, {}, "unknown solver"),
        (None, {}, "given by its name"),
        ("magma", {"mutaton": 0.1}, "Did you mean 'mutation'"),
        ("lpt", {"rule": "fcfs"}, "takes no options"),
        ("random", {"seed": 1}, "takes no options"),
        ("runs/absent", {}, "no such folder"),
        ("my_solvers.py", {}, r"my_solvers\.py:MySolver"),
        ("my_solvers:", {}, "write module:name"),
        ("absent_module:A", {}, "No module named 'absent_module'"),
        ("absent.py:A", {}, "cannot be read"),
        ("my_solvers:Aprt", {}, "Did you mean 'Apart'"),
        ("my_solvers:number", {}, "must be a Solver"),
        ("my_solvers:Unfinished", {}, "lacks the method"),
        ("my_solvers:short", {}, "must take"),
        ("my_solvers:Needy", {}, "'depth'"),
        ("my_solvers:tuned", {"mutation": 0.1}, "takes no options"),
        ("my_solvers:together", {"frist": 1}, "Did you mean 'first'"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_mistakes_are_explained(name, options, message):
    with pytest.raises(InputError, match=message):
        make_solver(name, **options)


@pytest.mark.parametrize("line", ["1 / 0", "def broken(:"])
def test_an_error_in_the_users_file_names_its_line(folder, line):
    (folder / "broken.py").write_text(f"\n{line}\n")
    with pytest.raises(InputError, match=r"broken\.py, line 2"):
        make_solver("broken.py:Any")


def test_the_example_solver_beats_random_search():
    instance = random_instance(0, jobs=30, cores=4)
    own, floor = (make_solver(name).solve(instance, 1000) for name in (f"{EXAMPLE}:HillClimb", "random"))
    assert own.makespan < floor.makespan


def test_solvers_without_rl_never_import_torch_and_heavy_libraries_wait():
    script = """
import sys
from agents import make_solver, solver_names
make_solver("magma"), make_solver("lpt")
assert not {"nevergrad", "scipy.spatial"} & set(sys.modules)
for name in set(solver_names()) - {"policy", "ppo", "a2c"}:
    make_solver(name)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=EXAMPLE.parents[1])
