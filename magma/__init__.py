"""MAGMA, the genetic algorithm, and the searches that build on it."""

from magma.genetic.population import Population
from magma.genetic.solver import Magma

__all__ = ["Magma", "Population"]
