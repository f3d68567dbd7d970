"""Immutable versions of views, and point-in-time reads through Feast."""
