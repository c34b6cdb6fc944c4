"""For Stable-Baselines3: a `VecEnv` over the batched environments, our policies, and our runs as models."""

from agents.rl.sb3.models import load_model
from agents.rl.sb3.policies import MaskablePairPolicy, PairPolicy
from agents.rl.sb3.rewards import ShapedRewards
from agents.rl.sb3.vec_env import SB3VecEnv

__all__ = ["MaskablePairPolicy", "PairPolicy", "SB3VecEnv", "ShapedRewards", "load_model"]
