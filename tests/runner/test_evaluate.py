import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents import make_solver
from agents.rl.policy.checkpoint import BEST, Checkpoint, TrainingCost
from agents.rl.policy.inference import weight_shapes
from m3e_bench.cli.options import comma_list
from m3e_bench.evaluation.cases import Selection, missing_kinds, subset
from m3e_bench.evaluation.files import file_names
from m3e_bench.evaluation.methods import choose_methods, parse_method
from m3e_bench.records import Case, Method
from m3e_bench.runner import load_run
from m3e_bench.suites.recipes import DEFINITIONS
from m3e_env import InputError, Instance, Mapping, simulate
from tests.runner.helpers import ROOT, SOLVERS, start_python


def test_the_authors_largest_file_through_evaluate_py(shared_data, tmp_path):
    jobs = max((shared_data / "magma" / "large").glob("*.csv"), key=lambda path: path.stat().st_size)
    solvers = f"lpt,magma,=1+1=fcfs,<script>={SOLVERS}:chatty"
    flags = ["--workload", jobs, "--platform", "S2", "--bandwidth", 1, "--solvers", solvers, "--seeds", 2]
    flags += ["--samples", 300, "--workers", 2, "--out", "out"]
    command = start_python(ROOT / "evaluate.py", *flags, cwd=tmp_path, PYTHONPROFILEIMPORTTIME="1")
    text, errors = command.communicate(timeout=300)
    assert command.returncode == 0, errors[-2000:]

    imported = {line.rpartition("|")[2].strip() for line in errors.splitlines()}
    assert "m3e_bench.runner.worker_main" in imported and "torch" not in imported
    assert errors.count("said in every worker") == errors.count("independent") == 1
    assert "chatter" in errors and "chatter" not in text
    assert all(part in text for part in ("1,000 jobs", "maestro costs", "=1+1", "<script>", "The limit is"))

    out, instance = tmp_path / "out", Instance.build(jobs, "S2", bandwidth=1)
    with (out / "results.csv").open() as stream:
        best = min(float(line["makespan"]) for line in csv.DictReader(stream) if line["solver"] == "magma")
    (saved,) = out.glob("mappings/*/magma.json")
    assert simulate(instance, Mapping.load(saved)).makespan == best
    assert len((out / "jobs.csv").read_text().splitlines()) == 1001
    assert (out / "gantt.png").read_bytes().startswith(b"\x89PNG")
    assert "&lt;script&gt;" in (out / "report.html").read_text()


def test_designs_are_intervals_and_a_failure_sets_the_exit_status(m3e):
    flags = [
        "--group-size",
        10,
        "--instances",
        2,
        "--platform",
        "S1,S3",
        "--bandwidth",
        "1,16",
        "--workers",
        1,
    ]
    status, text, errors = m3e("evaluate", *flags, "--solvers", f"lpt,bad={SOLVERS}:raises", "--json")
    assert status == 1 and "error: bad gave no result in 8 of 8: ZeroDivisionError" in errors
    document = json.loads(text)
    assert [line["method"] for line in document["ranking"]] == ["lpt", "bad"]
    assert len(document["designs"]) == 4 and len(load_run(document["out"]).rows) == 16
    for design in document["designs"]:
        seconds = [
            line["makespan_seconds"]
            for line in document["results"]
            if line["solver"] == "lpt"
            and design["name"] == f"{line['platform']}, {line['bandwidth_gbps']:g} GB/s"
        ]
        assert design["bound"] <= design["best"] == pytest.approx(sum(seconds) / 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--solvers magam", "Did you mean 'magma'"),
        ("--solvers magma:mutaton=0.1", "Did you mean 'mutation'"),
        ("--solvers lpt,lpt", "given twice"),
        ("--solvers ,", "at least one method"),
        ("--solvers magma:samples=0", "samples must be a whole number"),
        ("--platform S9", "S9"),
        ("--workload resnet5", "Did you mean 'resnet50'"),
        ("--workload ncf --instances 3", "--group-size"),
        ("--bandwidth fast", "numbers in GB/s"),
        ("--bandwidth nan", "--bandwidth"),
        ("--samples 0", "samples must be"),
        ("--samples many", "--samples"),
        ("--seconds -1", "seconds must be"),
        ("--seconds 5 --timeout 2", "timeout must be above"),
        ("--seeds 0", "seeds must be"),
        ("--seeds 1000000", "number of searches"),
        ("--workers 0", "workers must be"),
        ("--scenario glasses --max-draws -1", "most draws must be"),
        ("--scenario ncf:rate=0.001:arrivals=poisson", "had no request"),
        ("--every 0", "--every must be"),
        ("--objective speed", "unknown objective"),
        ("--policy nowhere", "no such folder"),
        ("--suite quick --workload mix", "leave out --workload"),
        ("--split test", "no --suite"),
        ("--costs absent.csv", "absent.csv"),
        ("--sovlers lpt", "--solvers"),
        ("--out taken", "cannot be an output folder"),
        ("--scenario glases", "Did you mean 'glasses'"),
        ("--scenario ncf --workload mix", "leave out --workload"),
        ("--scenario ncf --suite quick", "leave out --scenario"),
        ("--scenario ncf:rate=60 --instances 2", "leave out --instances"),
        ("--scenario ncf:rate=60 --duration soon", "duration"),
        ("--scenario ncf:rate=1e9", "limit of 1,000,000 jobs"),
        ("--scenario ncf,dlrm --solvers herald", "herald does not support"),
        ("--duration 1", "no --scenario"),
        ("--sharing fiar", "Did you mean 'fair'"),
        ("--allow-missing-costs", "no --costs"),
        ("--ray nonsense", "HOST:PORT"),
    ],
)
def test_a_bad_flag_gives_one_clean_line(m3e, tmp_path, flags, message):
    (tmp_path / "taken").touch()
    status, text, errors = m3e("evaluate", *flags.split())
    (line,) = [line for line in errors.splitlines() if not line.startswith("note:")]
    assert (status, text) == (2, "") and line.startswith("error: ") and message in line
    assert not (tmp_path / "runs").exists()


def test_score_prices_a_users_mapping(m3e, tmp_path):
    mapping = Mapping([[0, 3], [2], [], [1]])
    mapping.save(tmp_path / "mine.json")
    status, text, _ = m3e("score", "mine.json", "--group-size", 4, "--seed", 3, "--json")
    expected = simulate(Instance.build("mix", "S2", group_size=4, seed=3), mapping).makespan
    assert (status, json.loads(text)["makespan"]) == (0, expected)
    assert f"{expected:,.0f} cycles" in m3e("score", "mine.json", "--group-size", 4, "--seed", 3)[1]
    assert "mine.json: the mapping has 4 jobs" in m3e("score", "mine.json")[2]


def test_output_that_lacks_our_symbols_and_the_users_is_still_written(tmp_path):
    flags = ["--group-size", 4, "--instances", 2, "--solvers", f"眼=lpt,bad={SOLVERS}:raises", "--workers", 1]
    quiet = "import m3e_bench.evaluation.files as f, m3e_bench.cli as c; f.write_files = None; c.main()"
    command = start_python("-c", quiet, "evaluate", *flags, cwd=tmp_path, PYTHONIOENCODING="cp1252")
    with command:
        text, errors = (stream.buffer.read().decode("cp1252") for stream in (command.stdout, command.stderr))
    assert "Traceback" not in errors and "bad gave no result" in errors
    assert r"\u773c" in text and " inf " in text


@pytest.mark.parametrize(
    ("text", "method"),
    [
        ("magma", Method("magma")),
        ("=1+1=lpt", Method("=1+1", "lpt")),
        ("x=magma:mutation=0.1:samples=20", Method("x", "magma", {"mutation": 0.1}, samples=20)),
        (
            "x=a.py:f:on=false:seconds=2:word=hi",
            Method("x", "a.py:f", {"on": False, "word": "hi"}, seconds=2),
        ),
        ("nevergrad:OnePlusOne", Method("nevergrad:OnePlusOne")),
        ("lr=0.1", Method("lr=0.1")),
        ("both=lr=0.1+lr=0.2", Method("both", ["lr=0.1", "lr=0.2"])),
    ],
)
def test_the_method_syntax(tmp_path, monkeypatch, text, method):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lr=0.1").mkdir()
    (tmp_path / "lr=0.2").mkdir()
    assert parse_method(text) == method


@pytest.mark.parametrize(
    ("budget", "sampled"),
    [
        ((10_000, None, None), [("policy (best of 64)", 64, None)]),
        ((10, None, None), [("policy (best of 10)", 10, None)]),
        ((10_000, None, 10_000), [("policy (best of 10000)", 10_000, None)]),
        ((None, 2.0, None), [("policy (sampled)", None, 2.0)]),
        ((10_000, None, 1), []),
    ],
)
def test_a_policy_is_a_greedy_pass_and_a_best_of_many(budget, sampled):
    methods, _ = choose_methods(["lpt"], ["policy"], *budget)
    expected = [("lpt", None, None), ("policy (greedy)", 1, None), *sampled]
    assert [(method.label, method.samples, method.seconds) for method in methods] == expected


def test_a_list_of_more_bytes_than_a_file_name_may_have_is_a_list():
    assert comma_list("模型," * 50) == ["模型"] * 50


def test_a_subset_is_stated():
    assert subset(range(10), 3, 2) == (
        range(0, 6, 3),
        ["Every method ran on 2 of the 10 instances (--every 3 --limit 2)."],
    )
    assert subset(range(10), 1, 10) == (range(10), [])


def test_a_subset_names_what_its_stride_skips():
    cases = [Case(each.name, None, labels=each._asdict()) for each in DEFINITIONS["hard"].splits["test"]]
    assert missing_kinds(cases, cases[::4]) == ["No instance in this subset has: 1,000 jobs."]
    assert missing_kinds(cases, cases[:6]) == ["No instance in this subset has: mix; S5; S6."]
    assert missing_kinds(cases, cases[::5]) == []
    streams = [Case(str(jobs), None, labels={"jobs": jobs}) for jobs in range(50)]
    assert missing_kinds(streams, streams[:2]) == []


def test_a_repeated_bandwidth_runs_once_on_the_instance_that_score_and_inspect_take():
    (case,) = Selection(bandwidth=["1", "1.0"]).load().cases
    alone = Selection(bandwidth=["1"]).one_case(0).instance
    assert case.instance.fingerprint == alone.fingerprint


def test_labels_become_safe_and_distinct_file_names():
    names = file_names(["../../up", "A b", "a-B", "..", "a-b-2"])
    assert list(names.values()) == ["up", "a-b", "a-b-2", "unnamed", "a-b-2-2"]


@given(
    st.lists(st.sampled_from([*"=:+./\0 ", "lpt", "samples", "seconds", "1", "nan", "9" * 5000])).map("".join)
)
def test_any_text_is_a_method_or_a_clear_error(text):
    try:
        method = parse_method(text)
    except InputError:
        return
    assert method.label and all(name in text for name in method.solvers)


def save_random_policy(folder, seed):
    rng = np.random.default_rng(seed)
    weights = {name: rng.normal(size=shape).astype(np.float32) for name, shape in weight_shapes(8).items()}
    Checkpoint(weights, 3, "longest", "makespan", TrainingCost("ppo", 10, 1, 60.0)).save(folder / BEST)


def test_several_checkpoints_are_one_method_and_new_weights_are_never_reused(m3e, tmp_path):
    save_random_policy(tmp_path / "a", 0)
    save_random_policy(tmp_path / "b", 1)
    flags = [
        "--group-size",
        10,
        "--solvers",
        "lpt",
        "--policy",
        f"mine=a+b/{BEST}",
        "--workers",
        1,
        "--out",
        "out",
    ]
    status, text, _ = m3e("evaluate", *flags)
    assert status == 0
    assert all(
        part in text for part in ("mine (greedy)", "mine (best of 64)", "Window", "2 min", "64 rollouts")
    )
    instance, run = Instance.build("mix", "S2", group_size=10), load_run("out")
    direct = [make_solver(name).solve(instance, samples) for samples in (1, 64) for name in "ab"]
    assert [(row.makespan, row.samples) for row in run.rows[1:]] == [(r.makespan, r.samples) for r in direct]

    save_random_policy(tmp_path / "a", 2)
    assert "would drop 2 of the 5 results" in m3e("evaluate", *flags)[2]
