"""The pluggy hooks that a package implements in the module named by its `bctk` entry point."""

from typing import Protocol

import pluggy

hookspec = pluggy.HookspecMarker("bctk")
hookimpl = pluggy.HookimplMarker("bctk")


class Register(Protocol):
    def __call__(self, name: str, plugin: type | str, summary: str = "") -> None:
        """Offer a plugin: its class, or `"module:Class"` so that listing it imports nothing."""


@hookspec
def register_case_extractors(register: Register) -> None:
    """Offer `CaseExtractor` subclasses to `bct extract`."""


@hookspec
def register_learned_extractors(register: Register) -> None:
    """Offer `LearnedExtractor` subclasses to `bct extract`."""


@hookspec
def register_segmenters(register: Register) -> None:
    """Offer `Segmenter` subclasses to `bct segment`."""


@hookspec
def register_modellers(register: Register) -> None:
    """Offer `Modeller` subclasses to `bct fit`."""
