"""Every solver, by name: heuristics, black-box optimisers, MAGMA and RL policies."""

from agents.registry import make_solver, register_solver, solver_names

__all__ = ["make_solver", "register_solver", "solver_names"]
