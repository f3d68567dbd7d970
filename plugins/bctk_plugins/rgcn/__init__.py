"""A relational graph network on each patient's graph."""

from bctk_plugins.rgcn.export import NODE_TYPES, RELATIONS, patient_graphs
from bctk_plugins.rgcn.modeller import Rgcn

__all__ = ["NODE_TYPES", "RELATIONS", "Rgcn", "patient_graphs"]
