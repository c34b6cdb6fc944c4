import re

import pytest

from m3e_bench.records import Case
from m3e_bench.report import gantt
from m3e_env.plots.gantt.scene import LATE_COLOUR, TENANT_COLOURS
from tests.costs.test_request_pictures import SCHEDULE, crowded


def chart_of(schedule):
    shown = gantt.Shown(Case("case", schedule.instance), "a", 0, schedule)
    return gantt.chart_of(shown, gantt.common_span([shown]))


def test_requests_have_their_arrivals_deadlines_and_misses():
    chart = chart_of(SCHEDULE)
    found = {
        (tenant, outcome): [(b.kind or b.fill, 72 * b.left, 72 * (b.left + b.width)) for b in blocks]
        for tenant, outcome, blocks in chart.requests
    }
    a, b = TENANT_COLOURS[:2]
    expected = {
        ("a", "0 of 1 missed"): [
            ("arrival", 0, 0),
            (a, 0, 20),
            ("slack deadline", 20, 30.5),
            ("arrival", 60, 60),
            (a, 60, 72),
        ],
        ("b", "1 of 1 missed"): [("arrival", 10, 10), (b, 10, 40), (LATE_COLOUR, 25, 40), ("missed", 25, 25)],
    }
    assert found == {lane: list(map(pytest.approx, blocks)) for lane, blocks in expected.items()}
    assert chart.requests[1][2][1].text.endswith("latency 30 ns\ndeadline at 25 ns, missed by 15 ns")
    assert [72 * block.left for block in chart.lanes[0][1]] == pytest.approx([0, 60])


def test_a_crowded_chart_counts_requests_and_stacks_each_tenants_time():
    schedule = crowded()
    chart = chart_of(schedule)
    bars = [block for block in chart.requests[1][2] if block.fill != LATE_COLOUR]
    counts = [map(int, re.match(r"(\d+) arrivals, (\d+) missed", bar.text).groups()) for bar in bars]
    assert [sum(column) for column in zip(*counts, strict=True)] == [4000, 2000]
    stacks = chart.lanes[0][1]
    assert len(stacks) <= 1200
    for colour, share in zip(TENANT_COLOURS, (0.5, 0.7), strict=False):
        tops = [int(re.search(rf"{colour} 0 (\d+)%", block.fill)[1]) / 100 for block in stacks]
        assert sum(top * block.width for top, block in zip(tops, stacks, strict=True)) == pytest.approx(
            share, abs=0.01
        )
