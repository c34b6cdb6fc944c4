"""MAGMA, the genetic algorithm, and the searches that build on it."""

from magma.search import Magma

__all__ = ["Magma"]
