"""Wrappers: the mask inside the observation, and episodes that a search pays for."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from m3e_env.envs.single import M3EEnv
from m3e_env.search.counter import BudgetExhausted, SampleCounter


class MaskedObservation(gymnasium.ObservationWrapper, gymnasium.utils.RecordConstructorArgs):
    """Observations become `{"observations": ..., "action_mask": ...}`, as RLlib's masking expects."""

    def __init__(self, env: gymnasium.Env) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        mask_space = spaces.Box(0.0, 1.0, self._mask().shape, np.float32)
        self.observation_space = spaces.Dict(observations=env.observation_space, action_mask=mask_space)

    def observation(self, observation: np.ndarray) -> dict[str, np.ndarray]:
        return {"observations": observation, "action_mask": self._mask()}

    def _mask(self) -> np.ndarray:
        return self.env.get_wrapper_attr("action_masks")().astype(np.float32)


class CountedEnv(M3EEnv):
    """Episodes of a search's own instance, each of which costs its counter one sample.

    An episode that `reset` or `close` abandons costs one too, and copies of the environment share its
    counter. Once the budget is spent, `reset` raises `BudgetExhausted`, which ends any library's training
    loop and which `Solver.solve` catches.
    """

    def __init__(self, counter: SampleCounter, *, window: int | None = 1, order: str = "longest") -> None:
        super().__init__(instance=counter.instance, objective=counter.objective, window=window, order=order)
        self._counter = counter
        self._unpaid = False
        counter.details["window"] = "all" if window is None else window

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._pay_if_abandoned()
        if self._counter.exhausted:
            raise BudgetExhausted
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = super().step(action)
        self._unpaid = not terminated
        if terminated:
            self._counter.score(info["mapping"])
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        self._pay_if_abandoned()

    def _pay_if_abandoned(self) -> None:
        if self._unpaid and not self._counter.exhausted:
            self._counter.charge(1)
        self._unpaid = False
