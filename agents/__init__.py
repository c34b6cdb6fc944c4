"""Every solver, by name: heuristics, black-box optimisers, MAGMA and RL policies."""

from agents.registry import make_solver, register_solver, solver_names
from agents.rl.policy.outside import policy_solver

__all__ = ["make_solver", "policy_solver", "register_solver", "solver_names"]
