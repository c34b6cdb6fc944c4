"""Proven lower bounds."""

from m3e_env.bound.makespan import bound_of, lower_bound

__all__ = ["bound_of", "lower_bound"]
