"""Frames of an episode in progress: the Gantt chart and bandwidth of the jobs placed so far."""

import numpy as np

from m3e_env.base.errors import unknown_name
from m3e_env.envs.groups.batch import EpisodeBatch
from m3e_env.problem.mapping import Mapping
from m3e_env.simulation.simulator import simulate

RENDER_METADATA = {"render_modes": ["rgb_array", "ansi"], "render_fps": 10}


def checked_render_mode(mode: str | None) -> str | None:
    if mode not in (None, "rgb_array", "ansi"):
        raise unknown_name("render_mode", mode, ["rgb_array", "ansi"])
    return mode


def render_episode(batch: EpisodeBatch, index: int, mode: str) -> np.ndarray | str:
    from m3e_env.plots import gantt  # matplotlib loads only for those who render

    instance = batch.instance(index)
    (cores,), (priorities,) = batch.genomes(np.array([index]), instance.num_jobs)
    placed = np.flatnonzero(cores >= 0)
    schedule = None
    if len(placed):
        mapping = Mapping.from_genome(cores[placed], priorities[placed], instance.num_cores)
        schedule = simulate(instance.select_jobs(placed), mapping)
    if mode == "ansi":
        return gantt.gantt_text(schedule)
    title = f"{instance.name}: {len(placed)} of {instance.num_jobs} jobs placed"
    return gantt.figure_to_rgb(gantt.gantt_figure(schedule, title=title, instance=instance))
