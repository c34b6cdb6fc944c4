import functools

import gymnasium
import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from agents.rl.sb3 import MaskablePairPolicy, PairPolicy, SB3VecEnv

ID = "m3e_env:M3E-v0"
SETTINGS = {"group_size": [2, 5], "platform": ["S2", "S4"], "window": 3}


def test_the_vec_env_repeats_single_environments_on_training_seeds():
    ours, theirs = SB3VecEnv(3, **SETTINGS), DummyVecEnv([lambda: gymnasium.make(ID, **SETTINGS)] * 3)
    ours.seed(4)
    theirs.seed(2**32 + 4)
    assert np.array_equal(ours.reset(), theirs.reset())
    ended = 0
    for actions in np.random.default_rng(0).integers(24, size=(20, 3)):
        assert np.array_equal(get_action_masks(ours), get_action_masks(theirs))
        (*arrays, infos), (*expected, expected_infos) = ours.step(actions), theirs.step(actions)
        assert all(map(np.array_equal, arrays, expected))
        assert ours.reset_infos == theirs.reset_infos
        for info, expected_info in zip(infos, expected_infos, strict=True):
            if "terminal_observation" in expected_info:
                assert np.array_equal(
                    info.pop("terminal_observation"), expected_info.pop("terminal_observation")
                )
                assert info.pop("episode")["l"] in (2, 5)
                assert info == expected_info
                ended += 1
    assert ended >= 12


def test_masks_come_through_wrappers_and_subprocesses():
    workers = SubprocVecEnv(
        [functools.partial(gymnasium.make, ID, group_size=1, window=2)], start_method="spawn"
    )
    try:
        workers.reset()
        assert get_action_masks(workers).tolist() == [[1] * 4 + [0] * 4]
    finally:
        workers.close()


def test_stable_baselines_makes_it_by_id_and_renders_it():
    envs = make_vec_env(ID, 1, env_kwargs={"group_size": 2})
    envs.reset()
    assert envs.render().shape == (720, 1280, 3)


@pytest.mark.parametrize(("algorithm", "policy"), [(PPO, PairPolicy), (MaskablePPO, MaskablePairPolicy)])
def test_the_pair_policy_saves_and_serves_another_size(tmp_path, algorithm, policy):
    envs = SB3VecEnv(4, **SETTINGS)
    model = algorithm(policy, envs, n_steps=16, gamma=1, policy_kwargs={"max_cores": 8}).learn(64)
    model.save(tmp_path / "model")
    loaded = algorithm.load(tmp_path / "model")
    assert all(map(torch.equal, model.policy.parameters(), loaded.policy.parameters()))

    larger = SB3VecEnv(2, platform="S6", window=5, group_size=6)
    other = PPO(PairPolicy, larger, gamma=1, policy_kwargs={"max_cores": 16})
    other.policy.load_state_dict(model.policy.state_dict())
    assert evaluate_policy(other, larger, 2, return_episode_rewards=True)[1] == [6, 6]
