import csv
import dataclasses
import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from agents import make_solver, register_solver, registry
from m3e_bench.records import Case, Method
from m3e_bench.runner import load_run, run_benchmark, worker
from m3e_bench.runner.keys import code_key
from m3e_bench.runner.packed_solver import pack_solver
from m3e_bench.runner.store import SearchLog
from m3e_env import InputError, Mapping, Solver, lower_bound, simulate
from tests.runner.helpers import (
    ROOT,
    SOLVERS,
    InProcess,
    in_process,
    run_realtime,
    small_cases,
    start_python,
    untimed,
    wait_until,
)

METHODS = ["lpt", Method("=1+1", "magma", {"population_size": 8}, samples=200), Method("<script>", "random")]
SETTINGS = {"seeds": 2, "samples": 50}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    return run_benchmark(small_cases(), METHODS, out, **SETTINGS), out


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished[1], tmp_path / "copy")


def test_rows_equal_direct_calls_of_the_solvers(finished):
    run, _ = finished
    assert len(run.rows) == 2 * 3 * 2
    cases, methods = {c.name: c for c in run.cases}, {m.label: m for m in run.methods}
    for row in run.rows:
        instance, method = cases[row.case].instance, methods[row.method]
        direct = make_solver(method.solvers[0], **method.options).solve(
            instance, method.samples or 50, row.seed
        )
        assert (row.queues, row.samples) == (direct.mapping.queues, direct.samples)
        assert row.makespan == simulate(instance, Mapping(row.queues)).makespan
        assert cases[row.case].bound == lower_bound(instance)


def test_a_run_loads_again(finished):
    run, out = finished
    loaded = load_run(out)
    assert (loaded.rows, loaded.methods, loaded.seeds) == (run.rows, run.methods, run.seeds)
    assert [c.instance.fingerprint for c in loaded.cases] == [c.instance.fingerprint for c in run.cases]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_the_committed_samples_load(version):
    sample = ROOT / "tests" / "samples" / f"run-v{version}"
    run = load_run(sample)
    with (sample / "results.csv").open() as stream:
        lines = list(csv.DictReader(stream))
    assert [float(line["makespan"]) for line in lines] == [row.makespan for row in run.rows]
    assert run.rows[0].makespan == pytest.approx(
        simulate(run.cases[0].instance, run.rows[0].mapping).makespan
    )
    assert (run.rows[0].online, run.rows[0].not_before is not None) == (version > 1, version == 2)
    assert bool(run.verdicts) == (version == 3)


@pytest.mark.parametrize("name", ["instances.safetensors", "searches.jsonl"])
def test_a_folder_that_lacks_a_file_is_told_which(folder, name):
    (folder / name).unlink()
    with pytest.raises(InputError, match=f"lacks {name}"):
        load_run(folder)


@pytest.mark.parametrize("header", [b"", b"\0" * 38, b'{"format":"m3e-sear', b'{"format":"m3e-searches"}'])
def test_a_damaged_header_is_not_told_to_upgrade(folder, header):
    lines = (folder / "searches.jsonl").read_bytes().split(b"\n")
    (folder / "searches.jsonl").write_bytes(b"\n".join([header, *lines[1:]]))
    with pytest.raises(InputError, match="damaged") as caught:
        load_run(folder)
    assert "upgrade" not in str(caught.value)


@pytest.mark.usefixtures("no_workers")
def test_stored_results_are_scored_again_and_the_false_ones_run_again(finished, folder, caplog):
    header, *lines = map(json.loads, (folder / "searches.jsonl").read_text().splitlines())
    lines[0] |= {"makespan": lines[0]["makespan"] / 2, "value": lines[0]["value"] / 2}
    lines[1]["value"] /= 2
    lines[2]["queues"][0].append(0)
    lines[3]["not_before"] = [1e6] * 12
    (folder / "searches.jsonl").write_text("".join(json.dumps(line) + "\n" for line in (header, *lines)))
    loaded = load_run(folder).rows
    assert {(row.status, row.value) for row in loaded[:4]} == {("failed", None)}
    assert loaded[4:] == finished[0].rows[4:] and "4 of its results, which count as failed" in caplog.text
    run = run_benchmark(small_cases(), METHODS, folder, workers=1, **SETTINGS)
    assert untimed(run) == untimed(finished[0]) and run.rows[4:] == finished[0].rows[4:]
    assert "does not confirm 4 of its results, which run again" in caplog.text


def test_holds_are_stored_and_a_solver_that_leaves_the_folder_harms_no_other(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(SOLVERS, "mine.py")
    run = run_benchmark(small_cases(1), ["mine.py:wanders", "mine.py:holds"], "out", workers=1)
    assert [row.error for row in run.rows] == ["", ""]
    held = load_run("out").rows[1]
    assert held == run.rows[1] and simulate(run.cases[0].instance, held.mapping).makespan == held.makespan
    assert simulate(run.cases[0].instance, Mapping(held.queues)).makespan < held.makespan


def test_results_csv_keeps_its_columns_and_keeps_formulas_as_text(finished):
    header, *lines = csv.reader((finished[1] / "results.csv").read_text().splitlines())
    released = (ROOT / "tests" / "samples" / "run-v1" / "results.csv").read_text().splitlines()[0]
    assert header[:6] == ["instance", "solver", "seed", "makespan", "samples", "seconds"]
    assert ",".join(header).startswith(released)
    assert {line[1] for line in lines} == {"lpt", "'=1+1", "<script>"}


@pytest.mark.usefixtures("no_workers")
def test_an_added_solver_runs_only_its_own_rows(finished, folder):
    run = run_benchmark(small_cases(), [*METHODS, "fcfs"], folder, workers=1, **SETTINGS)
    assert [row for row in run.rows if row.method != "fcfs"] == finished[0].rows  # even their seconds
    assert sum(row.method == "fcfs" for row in run.rows) == 4


@pytest.mark.parametrize(
    "change",
    [
        {"methods": METHODS[:2]},
        {"methods": [*METHODS[::2], dataclasses.replace(METHODS[1], options={"population_size": 9})]},
        {"cases": [Case(c.name, dataclasses.replace(c.instance, bytes_per_cycle=5)) for c in small_cases()]},
        {"samples": 51},
        {"seconds": 9.0},
        {"seeds": [0, 2]},
    ],
)
def test_dropping_finished_results_is_refused(folder, change):
    before = (folder / "results.csv").read_bytes()
    with pytest.raises(InputError, match=r"would drop .* --overwrite"):
        run_benchmark(**{"cases": small_cases(), "methods": METHODS, "out": folder, **SETTINGS, **change})
    assert (folder / "results.csv").read_bytes() == before


@pytest.mark.usefixtures("no_workers")
def test_update_keeps_what_still_matches_and_overwrite_does_not(finished, folder):
    (folder / "notes.txt").write_text("mine")
    kept = run_benchmark(small_cases(), ["lpt"], folder, update=True, **SETTINGS)
    assert kept.rows == [row for row in finished[0].rows if row.method == "lpt"]
    assert kept.hardware == finished[0].hardware
    assert len(SearchLog(folder / "searches.jsonl").outcomes) == 4
    again = run_benchmark(small_cases(), ["lpt"], folder, overwrite=True, workers=1, **SETTINGS)
    assert untimed(again) == untimed(kept) and again.rows != kept.rows
    assert (folder / "notes.txt").read_text() == "mine"


def test_a_solver_refuses_through_check_supports_before_any_search(tmp_path, monkeypatch):
    class Picky(Solver):
        def search(self, instance, counter, rng):
            raise AssertionError

        def check_supports(self, instance, objective="makespan"):
            raise InputError(f"picky takes no {instance.num_jobs} jobs for {objective}")

    monkeypatch.setattr(registry, "_registered", {})
    register_solver("picky", Picky)
    with pytest.raises(InputError, match="picky takes no 12 jobs for makespan"):
        run_benchmark(small_cases(), ["lpt", "picky"], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_keys_follow_the_contents_of_files_and_not_their_paths(tmp_path):
    def key(name, **options):
        return pack_solver(name, options, "makespan").key

    copy = Path(shutil.copy(SOLVERS, tmp_path / "copy.py"))
    original, solver = key(f"{SOLVERS}:guess"), pack_solver(f"{copy}:guess", {}, "makespan")
    assert solver.key == original != key(f"{SOLVERS}:chatty")
    copy.write_text(copy.read_text() + "# edited\n")
    assert key(f"{copy}:guess") != original
    with pytest.raises(InputError, match="changed after the run began"):
        solver.make()

    magma, warm, keys = make_solver("magma"), tmp_path / "warm.json", set()
    for seed in (0, 1):
        magma.solve(small_cases()[0].instance, 100, seed)
        magma.population.save(warm)
        keys.add(key("magma", warm_start=str(warm)))
    assert len(keys) == 2


def test_the_source_digest_follows_the_solvers_code_and_not_its_place(tmp_path):
    for package in ("m3e_env", "magma", "agents"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    assert code_key(tmp_path) == code_key()
    with (tmp_path / "magma" / "operators.py").open("a") as source:
        source.write("# edited\n")
    assert code_key(tmp_path) != code_key()


def test_results_of_other_source_load_but_are_not_reused(finished, folder, monkeypatch, caplog):
    monkeypatch.setattr("m3e_bench.runner.packed_solver.code_key", lambda: "upgraded")
    with pytest.raises(InputError, match="would drop 12 of the 12 results"):
        run_benchmark(small_cases(), METHODS, folder, **SETTINGS)
    assert load_run(folder).rows == finished[0].rows
    pack_solver("lpt", {}, "makespan").make()
    assert "a worker's M3E source is not the one" in caplog.text


def test_a_solver_registered_in_this_process_runs_and_is_keyed_by_its_state(tmp_path, monkeypatch):
    def register(core):
        class OneCore(Solver):
            def search(self, instance, counter, rng):
                queues = [[] for _ in range(instance.num_cores)]
                queues[core] = range(instance.num_jobs)
                counter.score(Mapping(queues))

        register_solver("one-core", OneCore)
        return pack_solver("one-core", {}, "makespan").key

    monkeypatch.setattr(registry, "_registered", {})
    assert register(0) == register(0) != register(1)
    (row,) = run_benchmark(small_cases(1), ["one-core"], tmp_path).rows
    assert row.queues == [[], list(range(12)), []]


def test_solvers_that_fail_crash_hang_or_lie_become_marked_rows(tmp_path):
    names = ["raises", "Liar", "crashes", "hangs", "chatty"]
    methods = [Method(name, f"{SOLVERS}:{name}") for name in names]
    run = run_benchmark(small_cases(1), methods, tmp_path, workers=1, timeout=1)
    assert [row.status for row in run.rows] == ["failed", "failed", "failed", "timeout", "ok"]
    causes = ["ZeroDivisionError: no luck (solvers.py", "the simulator gives", "signal 9", "timeout of 1 s"]
    assert all(
        cause in row.error and row.makespan is None for cause, row in zip(causes, run.rows, strict=False)
    )
    assert run.rows[-1].details == {"threads": "1"}
    assert load_run(tmp_path).rows == run.rows


def test_without_a_timeout_a_silent_search_is_ended(tmp_path, monkeypatch):
    awaiting = worker.Worker._await_outcome

    def impatient_after_the_first(self, task, process):
        outcome = awaiting(self, task, process)
        monkeypatch.setattr(worker, "SILENCE_SECONDS", 1.0)
        return outcome

    monkeypatch.setattr(worker.Worker, "_await_outcome", impatient_after_the_first)
    run = run_benchmark(small_cases(1), [f"{SOLVERS}:guess", f"{SOLVERS}:hangs"], tmp_path, workers=1)
    assert [row.error for row in run.rows] == ["", "it took no sample for 1 s"]


RESUMABLE = f"""
from m3e_bench.records import Method
from m3e_bench.runner import run_benchmark
from tests.runner.helpers import small_cases
method = Method("mine", {f"{SOLVERS}:counted"!r}, {{"folder": "."}})
run_benchmark(small_cases(), [method], "out", seeds=3, workers=1)
"""


def test_a_killed_run_resumes_and_equals_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    marks, method = tmp_path / "marks", Method("mine", f"{SOLVERS}:counted", {"folder": "."})
    (tmp_path / "stall").touch()
    with start_python("-c", RESUMABLE, cwd=tmp_path) as victim:
        try:
            wait_until(lambda: marks.exists() and len(marks.read_text().split()) == 4)
            with pytest.raises(InputError, match="another run is writing there"):
                run_benchmark(small_cases(), [method], "out", seeds=3)
        finally:
            victim.kill()
        victim.communicate(timeout=60)  # the worker holds its standard error, so this waits for it to die too
    (tmp_path / "stall").unlink()
    with (tmp_path / "out" / "searches.jsonl").open("a") as log:
        log.write('{"key":"cut off')

    with in_process():
        resumed = run_benchmark(small_cases(), [method], "out", seeds=3)
        assert len(marks.read_text().split()) == 4 + 3
        assert untimed(resumed) == untimed(run_benchmark(small_cases(), [method], "unbroken", seeds=3))


@pytest.mark.usefixtures("no_workers")
def test_a_realtime_run_that_lost_half_its_log_resumes_and_equals_an_unbroken_one(tmp_path):
    unbroken, log = run_realtime(tmp_path), tmp_path / "searches.jsonl"
    requests = (tmp_path / "requests.csv").read_bytes()
    log.write_bytes(b"".join(log.read_bytes().splitlines(keepends=True)[:5]))
    resumed = run_realtime(tmp_path)
    assert resumed.rows[:4] == unbroken.rows[:4] and resumed.rows[4:] != unbroken.rows[4:]  # by their seconds
    assert untimed(resumed) == untimed(unbroken) and {row.status for row in resumed.rows} == {"ok"}
    assert (tmp_path / "requests.csv").read_bytes() == requests


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_search_cut_short_is_shown_but_not_stored(tmp_path, stop):
    flags = [
        "--solvers",
        f"lpt,{SOLVERS}:endless:folder=.",
        "--seconds",
        1000,
        "--workers",
        1,
        "--out",
        "out",
    ]
    # A shell starts background jobs with SIGINT ignored, which the command would inherit.
    start = "import signal; signal.signal(2, signal.default_int_handler); import m3e_bench.cli as c; c.main()"
    with start_python("-c", start, "evaluate", *flags, cwd=tmp_path) as command:
        try:
            wait_until((tmp_path / "started").exists)
            command.send_signal(stop)
            errors = command.communicate(timeout=60)[1]
        finally:
            command.kill()
    assert command.returncode == 130
    assert "whose best makespan was" in errors and "1 of 2 searches are stored" in errors
    assert "Traceback" not in errors
    assert len(SearchLog(tmp_path / "out" / "searches.jsonl").outcomes) == 1
    assert not (tmp_path / "out" / "results.csv").exists()


def test_a_full_disk_leaves_the_earlier_files_whole(finished, folder, monkeypatch):
    def full(descriptor):
        raise OSError(28, os.strerror(28))

    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        run_benchmark(small_cases(), ["lpt"], folder, update=True, **SETTINGS)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


def test_a_write_that_stops_half_way_costs_only_that_search(folder):
    resource = pytest.importorskip("resource")
    log = SearchLog(folder / "searches.jsonl")
    outcome, limits = next(iter(log.outcomes.values())), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (log.path.stat().st_size + 20, limits[1]))
    try:
        with pytest.raises(InputError, match="run again to resume"):
            log.add("lost", outcome)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    SearchLog(log.path).add("next", outcome)
    assert list(SearchLog(log.path).outcomes) == [*log.outcomes, "next"]


@pytest.mark.parametrize("damage", [{"extra": 1}, {"status": "fine"}, {"makespan": "1"}, {"history": [1]}])
def test_a_damaged_line_is_named(folder, damage):
    lines = (folder / "searches.jsonl").read_text().splitlines()
    lines[2] = json.dumps(json.loads(lines[2]) | damage)
    (folder / "searches.jsonl").write_text("\n".join(lines) + "\n")
    with pytest.raises(InputError, match="line 3: damaged"):
        load_run(folder)


def test_a_container_quota_limits_the_workers(tmp_path, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 1)
    monkeypatch.setattr("m3e_bench.runner.pool.Worker", InProcess)
    hardware = run_benchmark(small_cases(), ["lpt"], tmp_path).hardware
    assert (hardware["cpus"], hardware["workers"]) == (1, 1)
