"""A released import path. The types live in `m3e_env.problem.platform`."""

from m3e_env.problem.platform import Core, EnergyConstants, Platform

__all__ = ["Core", "EnergyConstants", "Platform"]
