"""The ranking and the tables of runs with requests, on one core whose order decides every miss."""

import dataclasses
import json
import math

import pytest

from m3e_bench.evaluation.summary import summary_data, summary_text
from m3e_bench.records import Case, Method, Row, Run
from m3e_bench.report import write_report
from m3e_bench.report.contents import Contents
from m3e_bench.report.grid import Grid
from m3e_bench.report.statistics import ranking, reference_of
from m3e_env import Instance, Mapping, Request, simulate


def stream(tight, arrival=1.0):
    """Job 0 takes 100 and is due at 200. Then come `tight` jobs of 1, which miss if they wait for it."""
    requests = [Request([0], deadline=200)]
    requests += [Request([job], arrival, deadline=50) for job in range(1, tight + 1)]
    tenants = ["long"] + ["short"] * tight
    return Instance.from_tables(
        [[100]] + [[1]] * tight, [[0]] * len(tenants), 1, requests=requests, tenants=tenants
    )


def run_with(places, *, clairvoyant=(), sizes=(1, 3, 1, 3, 7), arrival=1.0):
    """`places[method]` has, for each stream, how many short jobs run before the long one. None fails."""
    cases = [Case(f"i{index}", stream(tight, arrival)) for index, tight in enumerate(sizes)]
    rows = []
    for label, before in places.items():
        for case, count in zip(cases, before, strict=True):
            kind = {"online": label not in clairvoyant}
            if count is None:
                rows.append(Row(case.name, label, 0, status="failed", **kind))
                continue
            short = list(range(1, case.instance.num_jobs))
            queues = [[*short[:count], 0, *short[count:]]]
            schedule = simulate(case.instance, Mapping(queues))
            scores = {"makespan": schedule.makespan, "value": schedule.value("misses"), "samples": 1}
            details = {"decision_seconds": 2e-9} if kind["online"] else {}
            rows.append(Row(case.name, label, 0, queues=queues, details=details, **scores, **kind))
    return Run(cases, [Method(label) for label in places], rows, objective="misses")


def records(run, table):
    return Contents(run).all_tables()[table].records


def test_misses_rank_by_their_mean_and_differ_by_points_even_from_zero():
    run = run_with({"never": [0] * 5, "once": [9, 9, 9, 9, 3], "always": [9] * 5})
    lines = records(run, "answers")
    places = [(line["rank"], line["tied"], line["method"]) for line in lines]
    assert places == [(1, True, "always"), (1, True, "once"), (3, False, "never")]  # "once" may be chance
    never = (1 / 2 + 3 / 4 + 1 / 2 + 3 / 4 + 7 / 8) / 5
    assert [line["misses"] for line in lines] == pytest.approx([0, 4 / 8 / 5, never])
    assert [line["difference"] for line in lines] == [None, pytest.approx(0.1), pytest.approx(never)]
    assert 0.5 <= lines[2]["difference_low"] < never < lines[2]["difference_high"] <= 7 / 8
    assert (lines[2]["worst_tenant"], lines[2]["worst_tenant_missed"]) == ("short", 1.0)
    as_run = [line for line in records(run, "differences") if line["comparison"] == "as run"]
    assert [line["difference"] for line in as_run] == pytest.approx([0.1, never])
    assert "throughput" not in Contents(run).all_tables()


def test_a_tenants_paired_difference_is_that_of_its_two_shares():
    run = run_with({"once": [9, 9, 9, 9, 3], "always": [9] * 5})
    (line,) = [
        each for each in records(run, "tenants") if (each["tenant"], each["method"]) == ("short", "once")
    ]
    assert (line["requests"], line["missed"], line["difference"]) == pytest.approx((15, 4 / 15, 4 / 15))
    assert line["p99_latency_seconds"] == pytest.approx(107e-9)


def test_the_page_defines_a_gap_of_tardiness_by_tardiness(tmp_path, no_rendering):
    run = dataclasses.replace(run_with({"always": [9] * 5}), objective="tardiness")
    assert "A gap is a search's tardiness less" in write_report(run, tmp_path).read_text(encoding="utf-8")


def test_antt_breaks_a_tie_of_misses():
    run = run_with({"waits": [0] * 5, "goes first": [9] * 5})
    lax = [
        Case(
            case.name,
            dataclasses.replace(
                case.instance, requests=[Request(r.jobs, r.arrival, 999) for r in case.instance.requests]
            ),
        )
        for case in run.cases
    ]
    run = dataclasses.replace(run, cases=lax, rows=[dataclasses.replace(row, value=0.0) for row in run.rows])
    assert [(line.rank, line.method) for line in ranking(run)] == [(1, "goes first"), (2, "waits")]


def test_a_clairvoyant_method_is_a_reference_only_where_there_is_something_to_foresee():
    places = {"magma": [9] * 5, "rule": [0] * 5}
    run = run_with(places, clairvoyant=["magma"])
    assert [(line.rank, line.method, line.online) for line in ranking(run)] == [
        (1, "rule", True),
        (None, "magma", False),
    ]
    assert reference_of(Grid(run)).label == "rule"
    all_at_once = run_with(places, clairvoyant=["magma"], arrival=0.0)
    assert [(line.rank, line.method) for line in ranking(all_at_once)] == [(1, "magma"), (2, "rule")]
    rule, magma = records(run, "ranking")
    assert (rule["decision_seconds"], magma["decision_seconds"]) == (2e-9, None)
    assert rule["median_job_seconds"] == pytest.approx(1e-9)


def test_a_makespan_of_requests_that_neither_arrive_nor_fall_due_is_told_as_a_groups():
    instance = Instance.from_tables([[1], [1]], [[0], [0]], 1, requests=[Request([0]), Request([1])])
    told = [Run([Case("i0", instance)], [], [], objective=name).has_requests for name in ("makespan", "antt")]
    assert told == [False, True] and Run([Case("i0", stream(1))], [], []).has_requests


def test_a_run_in_which_everything_failed_still_has_its_page_its_text_and_its_json(tmp_path):
    run = run_with({"a": [None] * 5, "b": [None] * 5})
    assert "5 of 5" in write_report(run, tmp_path).read_text(encoding="utf-8")
    assert "5 of 5" in summary_text(run)
    assert json.loads(json.dumps(summary_data(run), allow_nan=False))["answers"][0]["misses"] is None


def test_a_failed_search_has_missed_everything():
    run = run_with({"fragile": [9, 9, 9, 9, None], "never": [0] * 5})
    never, fragile = records(run, "answers")
    assert (never["method"], fragile["misses"], fragile["antt"]) == ("never", math.inf, None)
    assert fragile["difference"] == pytest.approx((-1 / 2 - 3 / 4 - 1 / 2 - 3 / 4 + 1 / 8) / 5)
    assert {line["method"] for line in records(run, "tenants")} == {"never"}
