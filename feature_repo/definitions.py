"""Declares every stored version to Feast, so that `feast apply` keeps them all."""

from pathlib import Path

from bctk.store.feast_objects import declarations

globals().update(declarations(Path(__file__).parent))
