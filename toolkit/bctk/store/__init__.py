"""Immutable versions of views, and point-in-time reads through Feast."""

from bctk.store.lazy_torch import defer_feasts_torch

defer_feasts_torch()
