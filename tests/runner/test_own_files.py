import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from m3e_bench.evaluation.cases import Selection
from m3e_bench.runner import load_run, own_files, run_benchmark, task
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


@pytest.fixture
def fresh_imports(monkeypatch, no_workers):
    """Solvers are made as a new worker makes them."""

    def make(solver, make=PackedSolver.make):
        for name in [name for name in sys.modules if name.startswith("m3e_solver_")]:
            monkeypatch.delitem(sys.modules, name)
        return make(solver)

    monkeypatch.setattr(PackedSolver, "make", make)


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
    tmp_path, monkeypatch, fresh_imports, at_import, core, file
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(SOLVER.format(at_import=at_import, core=core))
    train(tmp_path, 0)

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


SCHEDULER = """
import numpy as np
from agents import policy_solver
ACTION = int(np.load("core.npy"))
mine = policy_solver(lambda seen, masks: np.full(len(masks), ACTION), environment="online", version=1)
"""


def test_a_stopped_run_keeps_its_verdicts_but_none_of_other_weights(tmp_path, monkeypatch, fresh_imports):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(SCHEDULER)
    cases, judged = Selection(scenario="rush", duration="3ms").load().cases, []
    monkeypatch.setattr(task, "judge", lambda *given, judge=task.judge: judged.append(given) or judge(*given))

    def stop(run, folder):
        raise KeyboardInterrupt

    def run(out="out", most_draws=3, **options):
        monkeypatch.setattr(own_files, "_digests", {})
        return run_benchmark(cases, ["mine.py:mine"], out, most_draws=most_draws, **options).verdicts

    train(tmp_path, 0)
    with pytest.raises(KeyboardInterrupt):
        run(write_more=stop)
    first = run()
    assert len(judged) == 1 and load_run("out").verdicts == first
    assert run(most_draws=2) != first and run(most_draws=0) == {} and run() == first and len(judged) == 2

    train(tmp_path, 3)
    with pytest.raises(KeyboardInterrupt):
        run(update=True, most_draws=0, write_more=stop)  # now only the verdicts know of the old weights
    with pytest.raises(InputError, match=r"core\.npy has changed"):
        run()
    assert run(update=True) == run("fresh") != first
