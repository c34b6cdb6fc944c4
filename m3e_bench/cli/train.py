"""`m3e train`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from m3e_bench.cli.options import (
    CostsOption,
    DurationOption,
    JobsOption,
    JsonOption,
    MissingCostsOption,
    OutOption,
    OverwriteOption,
    RayOption,
    ScenarioOption,
    SharingOption,
    SplitOption,
    comma_list,
    flag,
    switch,
)

_TUNED = "the algorithm's"


def train(
    algo: Annotated[
        str | None, flag("NAME", "ppo, a2c, maskable-ppo or group; on scenarios also es.", "ppo")
    ] = None,
    workload: Annotated[
        str | None, flag("NAMES", "A task, a model or a file. A comma list runs together.", "mix")
    ] = None,
    workloads: Annotated[str | None, flag("NAMES", "A comma list: each episode draws one.", "none")] = None,
    scenario: ScenarioOption = None,
    scenarios: Annotated[str | None, flag("NAMES", "A comma list: each episode draws one.", "none")] = None,
    duration: DurationOption = None,
    sharing: SharingOption = None,
    jobs: JobsOption = None,
    split: SplitOption = None,
    platform: Annotated[
        str | None, flag("NAMES", "A preset or a TOML file. Each episode draws from a comma list.", "S2")
    ] = None,
    bandwidth: Annotated[str | None, flag("GB/S", "In GB/s; one, or a comma list.", "the platform's")] = None,
    cost_model: Annotated[
        str | None,
        flag("NAMES", "maestro, traffic or traffic-v2; one, or a comma list.", "as in m3e evaluate"),
    ] = None,
    group_size: Annotated[str | None, flag("JOBS", "One, or a comma list.", "100 for a task")] = None,
    costs: CostsOption = None,
    allow_missing_costs: MissingCostsOption = False,
    suite: Annotated[str | None, flag("NAME", "Draw from this suite's train generator.", "none")] = None,
    objective: Annotated[str | None, flag("NAME", "What to minimise.", "as in m3e evaluate")] = None,
    window: Annotated[str | None, flag("JOBS", "Jobs on offer at each step, or all.", _TUNED)] = None,
    order: Annotated[
        str | None, flag("NAME", "longest, ends or given, on groups.", "longest; ends for group")
    ] = None,
    steps: Annotated[int | None, flag("STEPS", "Environment steps: a job placed, or a wait.", _TUNED)] = None,
    seed: Annotated[int | None, flag("NUMBER", "The seed of the whole run.", "0")] = None,
    seeds: Annotated[
        str | None, flag("NUMBERS", "A comma list: one run for each, and intervals over them.", "one run")
    ] = None,
    workers: Annotated[int | None, flag("PROCESSES", "Seeds to train at once.", "one for each CPU")] = None,
    ray: RayOption = None,
    learning_rate: Annotated[float | None, flag("RATE", "At the start; it falls to zero.", _TUNED)] = None,
    gamma: Annotated[float | None, flag("SHARE", "The discount for each step.", _TUNED)] = None,
    width: Annotated[int | None, flag("UNITS", "The hidden units of M3E's network.", _TUNED)] = None,
    network: Annotated[str | None, flag("FILE.py:CLASS", "Your own torch network.", "M3E's")] = None,
    observation: Annotated[
        str | None, flag("NAME", "features, extended (online), or raw for your own network.", _TUNED)
    ] = None,
    max_jobs: Annotated[int | None, flag("JOBS", "The rows of a raw observation.", "all; 64 online")] = None,
    reward: Annotated[str | None, flag("FILE.py:NAME", "Your own reward function.", "the objective")] = None,
    generator: Annotated[str | None, flag("FILE.py:NAME", "Your own instance generator.", "none")] = None,
    envs: Annotated[int | None, flag("EPISODES", "Episodes played at once.", _TUNED)] = None,
    evaluations: Annotated[int | None, flag("TIMES", "Held-out evaluations in the run.", "20")] = None,
    eval_instances: Annotated[int | None, flag("INSTANCES", "Held-out groups or streams.", "32")] = None,
    device: Annotated[str | None, flag("NAME", "The torch device, such as cpu or cuda.", "cpu")] = None,
    threads: Annotated[int | None, flag("THREADS", "CPU threads for torch.", "1")] = None,
    init_from: Annotated[
        str | None,
        flag("RUN", "Fine-tune a run folder, a checkpoint, `policy` or `online-policy`.", "new weights"),
    ] = None,
    from_scratch: Annotated[
        bool, switch("--from-scratch", "Start from random weights, not from a rule like edf.")
    ] = False,
    env_version: Annotated[int | None, flag("NUMBER", "1 or 0, for M3EOnline-v1 or -v0.", "1")] = None,
    config: Annotated[
        Path | None, flag("FILE", "Settings in TOML, or a run's config.json. Flags override it.", "none")
    ] = None,
    out: OutOption = Path("runs/train"),
    resume: Annotated[
        bool, switch("--resume", "Continue the run in --out from its last checkpoint.")
    ] = False,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Train a policy, and write it to a run folder with its configuration and TensorBoard curves."""
    flags = dict(locals())
    not_settings = ("config", "out", "resume", "overwrite", "as_json", "seeds", "workers", "ray")
    settings = {
        name: _parsed(name, value)
        for name, value in flags.items()
        if value is not None and value is not False and name not in not_settings
    }

    from m3e_env import InputError

    if seeds is not None:
        from m3e_bench.seeds import describe_seeds, train_seeds

        numbers = _parsed("seeds", seeds)
        together = train_seeds(
            out, numbers, config, settings, overwrite=overwrite, workers=workers, ray_address=ray
        )
        print(json.dumps(together, indent=2) if as_json else describe_seeds(together, out))
        return
    if workers is not None or ray is not None:
        raise InputError("--workers and --ray share out the runs of --seeds; add that, as in --seeds 0,1,2")

    from agents.rl import training
    from m3e_bench.suites import train_generator

    try:
        summary = training.train(
            out, config, resume=resume, overwrite=overwrite, suites=train_generator, **settings
        )
    except KeyboardInterrupt:
        print("stopped; add --resume to continue from the last checkpoint", file=sys.stderr)
        sys.exit(130)
    print(json.dumps(summary, indent=2) if as_json else _described(summary, out))


def _parsed(name: str, value: Any) -> Any:
    from m3e_env import InputError

    if name == "costs":
        return str(value)
    if name in ("jobs", "split"):
        return int(value) if value.isdecimal() else value
    kinds = dict.fromkeys(("workload", "workloads", "scenarios", "platform", "cost_model"), str)
    kind = (kinds | {"bandwidth": float, "group_size": int, "window": int, "seeds": int}).get(name)
    if kind is None or (name, value) == ("window", "all"):
        return value
    try:
        items = [kind(item) for item in comma_list(value)]
    except ValueError as error:
        wanted = "numbers" if kind is float else "whole numbers"
        raise InputError(f"--{name.replace('_', '-')} takes {wanted}, not {value!r}") from error
    return items[0] if len(items) == 1 and name not in ("workloads", "scenarios", "seeds") else items


def _described(summary: dict[str, Any], out: Path) -> str:
    from agents.rl.training.held_out import score_text

    cost = summary["training"]
    names = {"policy": "policy, greedy", "magma": "magma, 10,000 samples", "random": "random, 1 sample"}
    kind = "groups" if summary["environment"] == "groups" else "streams"
    lines = [
        "{}: {algo}, {steps:,} steps, {episodes:,} episodes, {seconds:.0f} s".format(out, **cost),
        f"cost model: {', '.join(summary['cost_models'])}",
        f"first weights: {cost.get('start', 'not recorded')}"
        + f"; environment: M3EOnline-v{summary['env_version']}" * (kind == "streams"),
        "{objective} on the {held_out_instances} held-out {} that chose the policy:".format(kind, **summary),
    ]
    for name, scores in summary["held_out"].items():
        figures = "".join(score_text(figure, value) for figure, value in scores.items())
        lines.append(f"  {names.get(name, name):<24}{figures}")
    return "\n".join(lines)
