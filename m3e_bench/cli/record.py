"""`m3e record`."""

from typing import Annotated

from typer import Argument

from m3e_bench.cli.options import DurationOption, ScenarioOption, flag


def record(
    dataset: Annotated[str, Argument(help="Minari's name for it, such as m3e/rush-v0.", show_default=False)],
    solver: Annotated[str, flag("NAME", "Whose actions to record.")] = "tuned-rule",
    episodes: Annotated[int, flag("COUNT", "Streams, of training seeds.")] = 100,
    scenario: ScenarioOption = None,
    duration: DurationOption = None,
    platform: Annotated[str, flag("NAME", "A preset or a TOML file.")] = "S2",
    bandwidth: Annotated[float | None, flag("GB/S", "In GB/s.", "the platform's")] = None,
    objective: Annotated[str | None, flag("NAME", "What to minimise.", "misses, or else antt")] = None,
    window: Annotated[int, flag("JOBS", "Jobs on offer at each step.")] = 4,
    observation: Annotated[str, flag("NAME", "features, extended or raw.")] = "features",
    seed: Annotated[int, flag("NUMBER", "Chooses the streams.")] = 0,
) -> None:
    """Record a solver's episodes of M3EOnline-v1 as a Minari dataset, for imitation and offline RL."""
    arguments = {name: value for name, value in locals().items() if value is not None}

    from agents.rl.demonstrations import record_demonstrations

    made = record_demonstrations(**arguments)
    size = f"{made.total_episodes:,} episodes, {made.total_steps:,} steps"
    print(f"{dataset}: {size}, in {made.storage.data_path}")
