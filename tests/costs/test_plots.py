import dataclasses

import numpy as np
import pytest

from m3e_env import InputError, Instance, Mapping, simulate
from m3e_env.plots import gantt_figure, save_figure
from m3e_env.plots.gantt import figure_to_rgb, gantt_text
from tests.reference import random_instance, random_mapping

INSTANCE = Instance.from_tables(
    [[10, 10], [10, 10], [20, 20]], [[3, 3], [1, 1], [0.5, 0.5]], 2, clock_ghz=2, tenants=["a", "b", "c"]
)
SCHEDULE = simulate(INSTANCE, Mapping([[0, 2], [1]]))  # stalled until 20, and over at 40
WHITE = (255, 255, 255)


def colour_reader(figure):
    pixels = figure_to_rgb(figure)

    def colour(panel, time, height):
        x, y = figure.axes[panel].transData.transform((time, height))
        return tuple(pixels[len(pixels) - int(y), int(x)].tolist())

    return colour


def test_the_picture_shows_tenants_above_and_each_cores_bandwidth_below():
    figure = gantt_figure(SCHEDULE)
    colour = colour_reader(figure)
    key = [
        tuple(round(255 * part) for part in patch.get_facecolor()[:3])
        for patch in figure.axes[0].get_legend().get_patches()
    ]
    assert [colour(0, 3, 0), colour(0, 3, 1), colour(0, 23, 0), colour(0, 23, 1)] == [*key, WHITE]
    first, second = colour(0, -0.4, 0), colour(0, -0.4, 1)
    assert len({first, second, WHITE}) == 3
    assert [colour(1, 10, rate) for rate in (2.9, 3.1, 3.85, 4.2)] == [first, second, second, WHITE]
    assert [colour(1, 30, rate) for rate in (0.9, 1.1)] == [first, WHITE]
    assert figure.axes[1].lines[0].get_ydata() == [4, 4]


def test_a_tenant_keeps_its_colour_in_part_of_a_schedule():
    part = simulate(INSTANCE.select_jobs(np.array([2])), Mapping([[0], []]))
    whole = colour_reader(gantt_figure(SCHEDULE))
    assert colour_reader(gantt_figure(part, instance=INSTANCE))(0, 3, 0) == whole(0, 23, 0)


def test_a_large_schedule_keeps_the_frame_size_and_every_cores_bytes():
    instance = dataclasses.replace(
        random_instance(0, 5000, 256), tenants=[f"t{job % 99}" for job in range(5000)]
    )
    schedule = simulate(instance, random_mapping(0, instance))
    figure = gantt_figure(schedule)
    assert figure_to_rgb(figure).shape == figure_to_rgb(gantt_figure(None)).shape == (720, 1280, 3)
    bands = figure.axes[1].collections[0].get_paths()
    for core, (band, queue) in enumerate(zip(bands, schedule.mapping.queues, strict=True)):
        x, y = band.vertices.T
        area = abs(np.diff(x) @ (y[1:] + y[:-1])) / 2
        assert area == pytest.approx(instance.latency[queue, core] @ instance.demand[queue, core])
        assert y.max() <= instance.bandwidth * (1 + 1e-9)
    assert figure.axes[0].get_legend().get_texts()[-1].get_text() == "and 69 more"


def test_users_text_stays_text():
    labels = ["$\\nonsense$", "_hidden", "\x1b[31m\n"]
    instance = dataclasses.replace(INSTANCE, tenants=labels, job_names=labels, core_names=labels[:2])
    schedule = simulate(instance, SCHEDULE.mapping)
    figure = gantt_figure(schedule, labels[0])
    figure_to_rgb(figure)  # mathtext would raise here
    legend = [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    assert legend == ["$\\nonsense$", "_hidden", "\\x1b[31m\\n"]
    assert "\x1b" not in gantt_text(schedule)


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("PDF", b"%PDF")])
def test_saving_is_repeatable(tmp_path, suffix, start):
    paths = [tmp_path / f"{name}.{suffix}" for name in "ab"]
    for path in paths:
        save_figure(gantt_figure(SCHEDULE), path)
    assert paths[0].read_bytes() == paths[1].read_bytes()
    assert paths[0].read_bytes().startswith(start)


def test_an_unknown_picture_format_is_refused(tmp_path):
    with pytest.raises(InputError, match="png, svg, pdf"):
        save_figure(gantt_figure(None), tmp_path / "chart.txt")
    assert not list(tmp_path.iterdir())


def test_the_text_chart():
    assert gantt_text(SCHEDULE).splitlines() == [
        "makespan 40 cycles (20 ns), 3 jobs, tables costs",
        f"core0   |{'A' * 36}{'C' * 36}|",
        f"core1   |{'B' * 36}{'.' * 36}|",
        f"stalled |{'#' * 36}{' ' * 36}|",
        "A a, B b, C c, . idle",
    ]
    assert gantt_text(None) == "no job is placed yet"
