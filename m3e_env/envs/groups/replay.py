"""From a mapping to the actions that build it."""

import numpy as np

from m3e_env.base.errors import InputError
from m3e_env.envs.groups.episodes import Episodes
from m3e_env.envs.groups.layout import Layout
from m3e_env.problem.instance import Instance
from m3e_env.problem.mapping import Mapping, checked_mapping


def actions_for(instance: Instance, mapping: Mapping, layout: Layout) -> list[int]:
    """Take any job on offer that is next in its queue: doing so never takes another off offer."""
    core_of = checked_mapping(instance, mapping).to_genome()[0]
    queues = [iter(queue) for queue in mapping.queues]
    due = np.array([next(queue, -2) for queue in queues])
    episode = Episodes(1, layout)
    episode.start_all(instance)
    actions: list[int] = []
    for step in range(instance.num_jobs):
        offered = episode.slot_jobs(0)
        ready = np.flatnonzero(due[core_of[offered]] == offered)
        if not len(ready):
            job, core = offered[0], core_of[offered[0]]
            raise InputError(
                f"window={layout.window} with order={layout.order!r} cannot reach this mapping: at step "
                f"{step} job {job} is on offer, but core {core} must first run job {due[core]}, and no job "
                "on offer is next in its queue; use window=None"
            )
        core = core_of[offered[ready[0]]]
        due[core] = next(queues[core], -2)
        actions.append(int(ready[0] * layout.max_cores + core))
        episode.step(np.array(actions[-1:], np.int64))
    return actions
