import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from m3e_bench.runner import own_files, run_benchmark
from m3e_bench.runner.packed_solver import PackedSolver
from m3e_env import InputError
from tests.runner.helpers import small_cases

SOLVER = """
from pathlib import Path
import numpy as np
from safetensors.numpy import load_file
from m3e_env import Mapping
SEED = 0
{at_import}
def search(instance, counter, rng):
    with Path("log.txt").open("a") as log:
        log.write("ran\\n")
    Path("log.txt").read_text()
    queues = [[] for _ in range(instance.num_cores)]
    queues[int({core})] = list(range(instance.num_jobs))
    counter.score(Mapping(queues))
"""


def train(folder, core):
    (folder / "weights").mkdir(exist_ok=True)
    np.save(folder / "core.npy", core)
    save_file({"core": np.array([core])}, folder / "weights" / "seed0.safetensors")


@pytest.mark.parametrize(
    ("at_import", "core", "file"),
    [
        ("CORE = np.load('core' + '.npy')", "CORE", "core.npy"),
        ("", "np.load('core.npy')", "core.npy"),
        ("", "load_file(f'weights/seed{SEED}.safetensors')['core'][0]", "weights/seed0.safetensors"),
    ],
)
def test_retrained_weights_are_never_answered_from_the_store(
    tmp_path, monkeypatch, no_workers, at_import, core, file
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(SOLVER.format(at_import=at_import, core=core))
    train(tmp_path, 0)

    def make_as_a_worker_does(solver, make=PackedSolver.make):
        for name in [name for name in sys.modules if name.startswith("m3e_solver_")]:
            monkeypatch.delitem(sys.modules, name)
        return make(solver)

    monkeypatch.setattr(PackedSolver, "make", make_as_a_worker_does)

    def run(**options):
        monkeypatch.setattr(own_files, "_digests", {})
        rows = run_benchmark(small_cases(), ["mine.py:search", "lpt"], "out", **options).rows
        return {[bool(queue) for queue in row.queues].index(True) for row in rows if row.method != "lpt"}

    assert run() == {0}
    searches = (tmp_path / "log.txt").read_text()
    assert run() == {0} and (tmp_path / "log.txt").read_text() == searches
    train(tmp_path, 2)
    with pytest.raises(InputError, match=f"{file} has changed since mine.py:search read it.*--update"):
        run()
    assert run(update=True) == {2}
