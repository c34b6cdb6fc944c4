"""Cost models: from layers and a platform to the job analysis tables."""

from m3e_env.costs.custom import Cost, CostModel
from m3e_env.costs.tables import cost_layers

__all__ = ["Cost", "CostModel", "cost_layers"]
