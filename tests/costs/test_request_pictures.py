import dataclasses
import json
import logging
import warnings

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.colors import to_hex

from m3e_env import InputError, Instance, Mapping, Request, simulate
from m3e_env.base.errors import notify
from m3e_env.plots import fonts, gantt_figure, write_trace
from m3e_env.plots.gantt import figure_to_rgb, gantt_text
from m3e_env.plots.gantt.layout import LATE_COLOUR, TENANT_COLOURS, GanttLayout, busy_shares
from m3e_env.plots.saving import figure_bytes
from tests.costs.test_plots import colour_reader

# Job 0 runs from 0 to 20. Job 1 runs from 10 to 40 at half speed until 20. Job 2 runs from 60 to 72.
INSTANCE = Instance.from_tables(
    [[20, 20], [25, 25], [12, 12]],
    [[1, 1], [2, 2], [0, 0]],
    2,
    tenants=["a", "b", "a"],
    requests=[Request([0], 0, 30.5), Request([1], 10, 25), Request([2], 60)],
    sharing="fair",
)
SCHEDULE = simulate(INSTANCE, Mapping([[0, 2], [1]]))
A, B, WHITE = *TENANT_COLOURS[:2], "#ffffff"


def hex_reader(figure):
    colour = colour_reader(figure)
    return lambda *place: to_hex(np.array(colour(*place)) / 255)


def test_the_figure_shows_arrivals_deadlines_misses_and_waits():
    figure = gantt_figure(SCHEDULE)
    colour = hex_reader(figure)
    assert [colour(2, time, 0.05) for time in (5, 25, 65)] == [A, WHITE, A]
    assert [colour(2, time, 1.05) for time in (5, 15, 35, 45)] == [WHITE, B, LATE_COLOUR, WHITE]
    assert [colour(0, time, 0.3) for time in (5, 40, 65)] == [A, WHITE, A]
    marks = {}
    for line in figure.axes[2].lines:
        marks.setdefault(line.get_marker(), []).extend(line.get_xdata())
    assert (marks["v"], marks["|"], marks["x"]) == ([0, 60, 10], [30.5], [25])
    assert figure.texts[1].get_text().endswith("1 of 2 deadlines missed")
    assert figure.axes[1].get_xlabel() == "time (ns)"


def test_the_text_chart():
    assert gantt_text(SCHEDULE).splitlines()[1:-1] == [
        f"a       |>{'-' * 19}{' ' * 10}]{' ' * 29}>{'-' * 11}| 0 of 1 missed",
        f"b       |{' ' * 10}>{'-' * 14}{'!' * 15}{' ' * 32}| 1 of 1 missed",
        f"core0   |{'A' * 20}{'.' * 40}{'A' * 12}|",
        f"core1   |{'.' * 10}{'B' * 30}{'.' * 32}|",
        f"stalled |{' ' * 10}{'#' * 10}{' ' * 52}|",
    ]


def test_a_partial_schedule_on_a_fixed_scale_is_judged_only_up_to_now():
    part = simulate(INSTANCE.select_jobs(np.array([0])), Mapping([[0], []]))
    view = {"instance": INSTANCE, "span": (10, 46), "jobs": [0]}
    assert [GanttLayout(part, now=now, **view).request_rows[1].missed[0] for now in (24, 26)] == [False, True]
    figure = gantt_figure(part, now=30, summary="one\ntwo", **view)
    assert figure.axes[0].get_xlim() == gantt_figure(None, **view).axes[0].get_xlim() == (10, 46)
    assert [text.get_text() for text in figure.texts[1:]] == ["one", "two"]
    colour = hex_reader(figure)
    assert [colour(2, time, 1.05) for time in (15, 28, 32)] == [B, LATE_COLOUR, WHITE]
    assert f"core0   |{'A' * 20}{'.' * 52}|" in gantt_text(part, now=30, **view)
    for wrong in ({"jobs": None}, {"jobs": [3]}, {"span": (5, 5)}, {"span": 0}):
        with pytest.raises(InputError, match=next(iter(wrong))):
            gantt_text(part, **view | wrong)


def crowded(tenants=2):
    """In every 10 cycles `t0` runs for 5 and `t1` for 2. The second half of `t1`'s requests are late."""
    pairs = np.arange(4000)
    requests = [
        Request([job], 10 * (job // 2), 10 * (job // 2) + 8 - 2 * (job > 4000)) for job in range(8000)
    ]
    latency = np.tile([[5], [2]], (len(pairs), 1))
    names = [f"t{job % tenants}" for job in range(8000)]
    instance = Instance.from_tables(latency, 0 * latency, 1, tenants=names, requests=requests)
    return simulate(instance, Mapping([list(range(8000))]))


def test_thousands_of_jobs_are_stacked_by_their_shares_and_requests_are_counted():
    figure = gantt_figure(crowded())
    colour = hex_reader(figure)
    for time in (3000, 30_000):
        assert [colour(0, time, 0.4 - 0.8 * share) for share in (0.1, 0.4, 0.6, 0.8)] == [A, A, B, WHITE]
    assert [colour(2, time, 1.2) for time in (3000, 30_000)] == [B, LATE_COLOUR]
    assert sum(len(shapes.get_paths()) for axes in figure.axes for shapes in axes.collections) < 1000


@pytest.mark.parametrize("most", [7, 180, 3999, 5000])
def test_a_steady_stream_has_level_bars(most):
    _, arrivals, missed = GanttLayout(crowded()).request_rows[1].bars(0, 39_997, most)
    assert (len(set(arrivals[:-1])), arrivals.sum(), missed.sum()) == (1, 4000, 2000)


def test_tenants_beyond_the_rows_share_the_last():
    rows = GanttLayout(crowded(tenants=40)).request_rows
    assert [row.name for row in rows[-2:]] == ["t8", "31 others"]
    assert (sum(len(row.arrival) for row in rows), sum(row.missed.sum() for row in rows)) == (
        8000,
        2000,
    )


def test_busy_shares_match_a_count_of_cycles():
    rng = np.random.default_rng(0)
    start, end = np.sort(rng.integers(0, 200, 120)).reshape(-1, 2).T.astype(float)
    kind, running = rng.integers(0, 3, 60), np.zeros((3, 200))
    for job in range(60):
        running[kind[job], int(start[job]) : int(end[job])] = 1
    expected = running[:, 20:180].reshape(3, -1, 8).mean(axis=2)
    np.testing.assert_allclose(busy_shares(start, end, kind, 3, np.linspace(20, 180, 21)), expected)


def test_a_column_figure_keeps_everything_on_its_page():
    long = dataclasses.replace(INSTANCE, tenants=["n" * 60, "e" * 60, "a" * 60], core_names=["n" * 60] * 2)
    figure = gantt_figure(simulate(long, SCHEDULE.mapping), "n" * 200, column=True)
    left, bottom, right, top = figure.get_tightbbox().extents
    assert 0 <= left < right <= figure.get_figwidth() == 3.4
    assert 0 <= bottom < top <= figure.get_figheight()


def test_a_column_figure_keeps_usual_names_whole():
    names = ["llama_decode:weight_bits=4", "15: shidiannao 128x64"]
    named = dataclasses.replace(INSTANCE, tenants=[names[0]] * 3, core_names=[names[1]] * 2)
    figure = gantt_figure(simulate(named, SCHEDULE.mapping), column=True)
    texts = figure.legends[0].get_texts()[0], figure.axes[0].get_yticklabels()[0]
    assert [text.get_text() for text in texts] == names


def test_a_column_figure_wraps_long_names_and_gives_them_room():
    names = [
        f"{eye} eye's gaze estimation network, quantised to four bits" for eye in ("left", "right", "third")
    ]
    cores = [f"{core}: systolic-ws 128x128 for the language model" for core in range(2)]
    named = dataclasses.replace(INSTANCE, tenants=names, core_names=cores)
    title = "online-policy on mobilenet_v2+vit edge chip 12.8 GB/s"
    figure = gantt_figure(simulate(named, SCHEDULE.mapping), title, column=True)
    figure.draw_without_rendering()
    rows = [text for axes in figure.axes[::2] for text in axes.get_yticklabels()]
    drawn = [*figure.texts, *rows]
    assert {"".join(text.get_text().split()) for text in drawn} == {
        "".join(name.split()) for name in (f"{title} (tables costs)", *names, *cores)
    }
    boxes = [each.get_window_extent() for each in (*drawn, figure.legends[0], figure.axes[1].xaxis.label)]
    assert not any(box.overlaps(other) for at, box in enumerate(boxes) for other in boxes[:at])


def read_trace(tmp_path, schedule):
    write_trace(tmp_path / "trace.json", schedule)
    text = (tmp_path / "trace.json").read_text("utf-8")
    events = {}
    for event in json.loads(text, parse_constant=pytest.fail)["traceEvents"]:
        events.setdefault(event["ph"], []).append(event)
    return text, events


def test_the_trace(tmp_path):
    names = ["</script>", '=1+1"\n眼\udc80', "</script>"]
    instance = dataclasses.replace(INSTANCE, tenants=names, job_names=names, clock_ghz=0.001)
    text, events = read_trace(tmp_path, simulate(instance, SCHEDULE.mapping))
    assert "眼" in text
    tracks = {event["tid"]: event["args"]["name"] for event in events["M"] if event["name"] == "thread_name"}
    jobs = [(tracks[event["tid"]], event["name"], event["ts"], event["dur"]) for event in events["X"]]
    assert jobs == [("core0", names[0], 0, 20), ("core0", names[2], 60, 12), ("core1", names[1], 10, 30)]
    assert [(event["ts"], event["args"]["GB/s"]) for event in events["C"]] == [
        (0, 0.001),
        (10, 0.002),
        (40, 0),
    ]
    spans = [
        (b["name"], b["ts"], e["ts"], b["id2"] == e["id2"])
        for b, e in zip(*map(events.get, "be"), strict=True)
    ]
    assert spans == [(names[0], 0, 20, True), (names[1], 10, 40, True), (names[2], 60, 72, True)]
    assert [(event["ts"], event["args"]["tenant"]) for event in events["i"]] == [(25, names[1])]


def test_a_request_is_shown_under_the_tenant_of_the_first_job_that_it_lists(tmp_path):
    instance = dataclasses.replace(INSTANCE, requests=[Request([1, 0], 0, 30), Request([2], 60)])
    schedule = simulate(instance, SCHEDULE.mapping)
    assert [event["name"] for event in read_trace(tmp_path, schedule)[1]["b"]] == ["b", "a"]
    rows = GanttLayout(schedule).request_rows
    assert [(row.name, row.request.tolist()) for row in rows] == [("a", [1]), ("b", [0])]


def test_a_groups_trace_has_every_job_and_none_overlap_in_nanoseconds(tmp_path):
    latency = np.random.default_rng(0).exponential(3, (10_500, 1)) + 0.01
    instance = Instance.from_tables(latency, 0 * latency, 1, clock_ghz=0.7)
    _, events = read_trace(tmp_path, simulate(instance, Mapping([list(range(10_500))])))
    start, length = (np.rint([1000 * event[key] for event in events["X"]]) for key in ("ts", "dur"))
    np.testing.assert_array_equal(start + length, np.rint(latency.cumsum() / 0.7))
    np.testing.assert_array_equal(start[1:], (start + length)[:-1])
    assert set(events) == {"M", "X", "C"}


@pytest.fixture
def installed(monkeypatch):
    """The fonts beside matplotlib's own, as a list of paths."""

    def forget():
        for cached in (fonts._family_with, fonts._installed_fonts, notify):
            cached.cache_clear()

    paths, manager = [], font_manager.fontManager
    monkeypatch.setattr(manager, "ttflist", [font for font in manager.ttflist if "mpl-data" in font.fname])
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    forget()
    yield paths
    forget()


def drawn_name(caplog):
    instance = dataclasses.replace(INSTANCE, tenants=["眼é", "b", "眼é"], name="眼")
    with warnings.catch_warnings(), caplog.at_level(logging.WARNING):
        warnings.simplefilter("error")
        figure = gantt_figure(simulate(instance, SCHEDULE.mapping))
        figure_to_rgb(figure)
        figure_bytes(figure, "pdf")
    return figure.axes[2].get_yticklabels()[0]


def test_a_name_that_no_font_has_is_spelled_out_with_one_notice(installed, caplog):
    assert drawn_name(caplog).get_text() == "\\u773cé"
    assert len(caplog.messages) == 1
    assert "install a font" in caplog.messages[0]


def test_a_name_is_drawn_in_an_installed_font_that_has_it(installed, caplog, tmp_path):
    pen, font = TTGlyphPen(None), FontBuilder(1000, isTTF=True)
    pen.moveTo((0, 0))
    pen.lineTo((500, 800))
    pen.lineTo((900, 0))
    pen.closePath()
    font.setupGlyphOrder([".notdef", "eye"])
    font.setupCharacterMap({ord("眼"): "eye"})
    font.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "eye": pen.glyph()})
    font.setupHorizontalMetrics({".notdef": (1000, 0), "eye": (1000, 0)})
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "One Eye", "styleName": "Regular", "psName": "OneEye"})
    font.setupOS2()
    font.setupPost()
    font.save(tmp_path / "eye.ttf")
    installed.append(str(tmp_path / "eye.ttf"))
    name = drawn_name(caplog)
    assert (name.get_text(), name.get_fontfamily()[-1], caplog.messages) == ("眼é", "One Eye", [])
