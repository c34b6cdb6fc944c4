"""`train`: from a user's arguments to a run that is safe to start in its folder."""

import dataclasses
from pathlib import Path
from typing import Any

import torch

from agents.rl.config import CODE_KEYS, CONDITION_KEYS, CONFIG, TrainingConfig, gather_settings, make_config
from agents.rl.environments import GROUPS, environment_for
from agents.rl.own_code import OwnCode, OwnParts
from agents.rl.policy.checkpoint import BEST, LATEST, load_checkpoint
from agents.rl.training.held_out import FIRST_SEED
from agents.rl.training.run import Callback, TrainingRun, first_weights
from agents.rl.training.sources import SuiteLookup, default_objective_of, make_generator
from m3e_env import InputError, Scenario
from m3e_env.base.errors import notify
from m3e_env.envs.batch import own_source
from m3e_env.files.run_folder import RunFolder, claim_folder
from m3e_env.files.storage import PathLike
from m3e_env.generation.groups import InstanceGenerator
from m3e_env.problem.instance import checked_instance

_MAY_CHANGE_ON_RESUME = ("steps", "device", "threads", "evaluations")


def train(
    out: PathLike,
    config: PathLike | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    suites: SuiteLookup | None = None,
    network: Any = None,
    reward: Any = None,
    generator: Any = None,
    callback: Callback | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train a policy, as `m3e train` does. Returns what the run's summary.json holds.

    `network`, `reward` and `generator` may each be given as `"file.py:name"` too. A run records only their
    names, so give them again to resume it.

    Args:
        out: The run's folder.
        config: A TOML file of settings, or another run's config.json.
        resume: Continue the run in `out` from its last checkpoint.
        overwrite: Replace the run in `out`.
        suites: `m3e_bench.suites.train_generator`, for the setting `suite`.
        network: A `torch.nn.Module` class that takes `(observation_space, action_space, **network_options)`.
            It gives `(logits, values)` for a batch of observations; `group` and `es` need only the logits.
        reward: A function from a `Transition` to a reward for each of its rows.
        generator: A function from a seed to an `Instance`, with the attributes `max_jobs` and `max_cores`.
        callback: Called with each held-out `Evaluation`. If it returns False, the run ends there. If it
            raises, the run is left so that it can resume.
        **settings: Those of docs/training.md. They override `config`.
    """
    if resume and overwrite:
        raise InputError("--resume continues a run and --overwrite replaces it; give one of them")
    if not (callback is None or callable(callback)):
        raise InputError(f"callback must be a function of an Evaluation, not {type(callback).__name__}")
    if generator is None:
        generator = _generator_of_objects(settings)
    given = {"network": network, "reward": reward, "generator": generator}
    code = {kind: OwnCode(kind, value) for kind, value in given.items() if value is not None}
    settings |= {kind: each.name for kind, each in code.items()}
    resume = resume and _can_resume(Path(out))
    if resume:
        chosen = _resumed_config(Path(out), config, settings)
        source = _source(dataclasses.asdict(chosen), code, suites)
    else:
        asked = gather_settings(config, **settings)
        source = _source(asked, code, suites)
        chosen = _new_config(asked, source)
    _check_device(chosen.device)
    own = OwnParts(code.get("network"), code["reward"].load() if "reward" in code else None)
    # All that can be refused comes before the folder is claimed, so a mistyped flag destroys nothing.
    run = TrainingRun(chosen, source, own, callback, fresh=not resume)
    with claim_folder(out, "training", overwrite=overwrite, resume=True) as folder:
        _protect_earlier_run(folder, resume)
        return run.carry_out(folder, resume)


def _generator_of_objects(settings: dict[str, Any]) -> InstanceGenerator | None:
    """config.json cannot hold a `Scenario` that was built in Python, so it counts as the user's generator."""
    scenarios = settings.get("scenarios", [settings.get("scenario")])
    if not isinstance(scenarios, list | tuple) or not any(isinstance(each, Scenario) for each in scenarios):
        return None
    return make_generator([{key: settings.pop(key) for key in CONDITION_KEYS if key in settings}], None)


def _source(settings: dict[str, Any], code: dict[str, OwnCode], suites: SuiteLookup | None) -> Any:
    for kind in CODE_KEYS:
        if settings.get(kind) is not None and kind not in code:
            raise InputError(
                f"the settings name the {kind} {settings[kind]!s:.80}, but reading settings runs no code; "
                f"give it with --{kind} FILE.py:NAME, or as {kind}= from Python"
            )
    if settings.get("network") is None and (
        settings.get("observation") == "raw" or settings.get("network_options")
    ):
        raise InputError("a raw observation and network_options are for your own network; add --network")
    if "generator" not in code:
        return make_generator(settings["conditions"], suites)
    if unused := [key for condition in settings["conditions"] for key in condition]:
        raise InputError(f"{unused[0]} has no effect beside generator; remove one of them")
    return own_source(code["generator"].load(), None, (), "workload, scenario")


def _new_config(settings: dict[str, Any], source: InstanceGenerator) -> TrainingConfig:
    """The instances decide the environment, and so the defaults."""
    parts = getattr(source, "generators", [source]) if len(settings["conditions"]) > 1 else [source]
    instances = [checked_instance(part(FIRST_SEED)) for part in parts]
    for instance in instances:
        if (
            environment_for(instance) is not GROUPS
            and settings.setdefault("environment", "online") != "online"
        ):
            raise InputError(
                f"{instance.name!r} has {' and '.join(instance.features)}, but these settings are "
                "for groups; start from settings without `environment`"
            )
    if settings.setdefault("environment", "groups") == "online":
        settings.setdefault("objective", default_objective_of(source))
    config = make_config(**settings)
    if config.init_from is None or config.network is not None:
        return config
    earlier = first_weights(config.init_from, config.objective)
    if earlier.network is not None or earlier.environment != config.environment:
        return config  # the run says why they do not fit
    shape: dict[str, Any] = {"width": earlier.width, "observation": earlier.view.observation}
    return make_config(**shape | settings)


def _protect_earlier_run(folder: RunFolder, resume: bool) -> None:
    latest, best = folder.path / LATEST, folder.path / BEST
    missing = [name for name in (LATEST, CONFIG) if not (folder.path / name).exists()]
    trained = folder.finished or latest.exists() or (best.exists() and load_checkpoint(best).training.steps)
    if not trained or (resume and not missing):
        return
    way_on = (
        f"it cannot resume without {missing[0]}, so pass" if missing else "pass --resume to continue it or"
    )
    raise InputError(
        f"{folder.path}: holds {'a finished' if folder.finished else 'an unfinished'} training run; "
        f"{way_on} --overwrite to replace it, or choose another --out"
    )


def _can_resume(folder: Path) -> bool:
    """A run that was killed before its first checkpoint resumes too, from its configuration."""
    if not any((folder / name).exists() for name in (CONFIG, LATEST, BEST)):
        notify(f"{folder} holds no run to resume, so a new one starts")
    return (folder / CONFIG).exists()


def _resumed_config(folder: Path, config: PathLike | None, settings: dict[str, Any]) -> TrainingConfig:
    stored = make_config(folder / CONFIG)
    inferred: dict[str, Any] = {"environment": stored.environment}
    if stored.environment == "online":
        inferred |= {"objective": stored.objective, "env_version": stored.env_version}
    if stored.init_from is not None:
        inferred |= {"width": stored.width, "observation": stored.observation}
    asked = make_config(**inferred | gather_settings(config or folder / CONFIG, **settings))
    # The first command, repeated, lacks the defaults that a migration has written in.
    if len(asked.conditions) == len(stored.conditions) and all(
        new.items() <= old.items() and old.keys() - new.keys() <= {"cost_model", "jobs"}
        for new, old in zip(asked.conditions, stored.conditions, strict=True)
    ):
        asked = dataclasses.replace(asked, conditions=stored.conditions)
    for name, before in dataclasses.asdict(stored).items():
        if name not in _MAY_CHANGE_ON_RESUME and getattr(asked, name) != before:
            raise InputError(
                f"{folder} was trained with {name} {before}, not {getattr(asked, name)}; "
                "resume without that change, or start a new run with --init-from"
            )
    return asked


def _check_device(device: str) -> None:
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"device {device!r} is not available to torch here; use --device cpu") from error
