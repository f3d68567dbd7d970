"""A relational graph network on each patient's graph."""

from bctk_plugins.rgcn.modeller import Rgcn

__all__ = ["Rgcn"]
