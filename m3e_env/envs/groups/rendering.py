"""Frames of an episode in progress: the Gantt chart and bandwidth of the jobs placed so far."""

import numpy as np

from m3e_env.envs.groups.episodes import Episodes
from m3e_env.problem.instance import Instance
from m3e_env.problem.mapping import Mapping
from m3e_env.simulation.simulator import simulate


def render_episode(episodes: Episodes, index: int, instance: Instance, mode: str) -> np.ndarray | str:
    from m3e_env.plots import gantt  # matplotlib loads only for those who render

    (cores,), (priorities,) = episodes.genomes(np.array([index]), instance.num_jobs)
    placed = np.flatnonzero(cores >= 0)
    schedule = None
    if len(placed):
        mapping = Mapping.from_genome(cores[placed], priorities[placed], instance.num_cores)
        schedule = simulate(instance.select_jobs(placed), mapping)
    if mode == "ansi":
        return gantt.gantt_text(schedule)
    title = f"{instance.name}: {len(placed)} of {instance.num_jobs} jobs placed"
    return gantt.figure_to_rgb(gantt.gantt_figure(schedule, title=title, instance=instance))
