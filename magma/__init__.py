"""MAGMA, the genetic algorithm, and the searches that build on it."""

from magma.population import Population
from magma.search import Magma

__all__ = ["Magma", "Population"]
