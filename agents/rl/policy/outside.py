"""From a policy of any library to a solver."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agents.rl.environments import View, environment_named
from agents.rl.policy.playing import Playing
from agents.rl.policy.rollouts import RolloutSolver, chosen
from m3e_env import InputError, Solver
from m3e_env.base.checks import positive_number, whole_number
from m3e_env.base.errors import unknown_name

Policy = Callable[[Any, NDArray[np.bool_]], Any]
_COST_KEYS = ("algo", "steps", "episodes", "seconds")


class _NotGiven(int):
    """A default that can be told from the same number given."""


_DEFAULT_WINDOW = _NotGiven(1)


class _FunctionPolicy(RolloutSolver):
    def __init__(self, greedy: Policy, sample: Policy, view: View) -> None:
        super().__init__(view)
        self._greedy, self._sample = greedy, sample

    def act(self, playing: Playing, observations: Any, rng: np.random.Generator | None) -> Any:
        masks = playing.masks()
        answer = np.asarray((self._greedy if rng is None else self._sample)(observations, masks))
        return (
            chosen(answer, masks, rng) if answer.shape == masks.shape and answer.dtype.kind == "f" else answer
        )


def policy_solver(
    fn: Policy,
    *,
    window: int | None = _DEFAULT_WINDOW,
    order: str = "longest",
    max_jobs: int | None = None,
    max_cores: int | None = None,
    sample: Policy | None = None,
    name: str = "own-policy",
    environment: str = "groups",
    observation: str = "features",
    max_edges: int | None = None,
    training: Mapping[str, Any] | None = None,
) -> Solver:
    """A solver from a batched policy, given the settings of the environment that it knows.

    On groups the first sample is a greedy pass, and each later one is a drawn rollout. Online it plays once.

    Args:
        fn: `fn(observations, masks)` returns one action a row, or one row of logits.
        window: The jobs on offer. By default the environment's: 1 on groups, and 8 online.
        order: The order of the offer, on groups.
        max_jobs: The padding of jobs. By default there is none. Online, set it for raw observations or
            `window=None`: the arrays' sizes would otherwise tell the policy how many jobs are to come.
        max_cores: The padding of cores. By default there is none.
        sample: The function for drawn rollouts; by default `fn`. Logits are drawn from with the solver's
            seed. A function that returns actions must bring its own randomness.
        name: The solver's name in results.
        environment: "groups" for `M3E-v0`, or "online" for `M3EOnline-v0`.
        observation: "features", or "raw" for the dict of arrays.
        max_edges: The padding of edges in a raw online observation. By default the environment's.
        training: What the policy cost, for reports to show: any of `algo`, `steps`, `episodes` and `seconds`.
    """
    if not callable(fn) or not (sample is None or callable(sample)):
        raise InputError("a policy is a function from (observations, masks) to actions")
    known = environment_named(environment)
    window = known.window if window is _DEFAULT_WINDOW else window
    offer = known.order if order == "longest" else order
    view = View(environment, window, offer, observation, max_jobs, max_cores, max_edges)
    solver = _FunctionPolicy(fn, sample or fn, view)
    solver.name, solver.training = name, declared_cost({} if training is None else training)
    return solver


def declared_cost(training: Mapping[str, Any]) -> dict[str, Any]:
    """A checked record of training. Reports show what it leaves out as not recorded."""
    if not isinstance(training, Mapping):
        raise InputError('training must be a dict, such as {"algo": "ppo", "steps": 10**6, "seconds": 90}')
    cost = dict.fromkeys(_COST_KEYS)
    for key, value in training.items():
        if key not in _COST_KEYS:
            raise unknown_name("key of training", key, _COST_KEYS)
        if value is None:
            continue
        if key == "seconds":
            cost[key] = positive_number("the training's seconds", value, or_zero=True)
        else:
            cost[key] = str(value) if key == "algo" else whole_number(f"the training's {key}", value, 0)
    return cost
