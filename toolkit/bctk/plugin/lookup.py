"""Finds installed plugins. Listing imports nothing heavy, and one package's failure is data."""

import pkgutil
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import pluggy

from bctk.errors import BctError, suggest
from bctk.plugin import hooks

if TYPE_CHECKING:
    from bctk.plugin.contracts import Plugin, Runtime

PluginKind = Literal["case extractor", "learned extractor", "segmenter", "modeller"]
P = TypeVar("P", bound="Plugin")

_CONTRACTS: dict[PluginKind, str] = {
    "case extractor": "CaseExtractor",
    "learned extractor": "LearnedExtractor",
    "segmenter": "Segmenter",
    "modeller": "Modeller",
}


@dataclass(frozen=True)
class Entry:
    """An offered plugin, not yet imported."""

    name: str
    kind: PluginKind
    summary: str
    package: str
    package_version: str
    reference: type | str

    def load(self) -> "type[Any]":
        from bctk.plugin import contracts

        try:
            plugin = pkgutil.resolve_name(self.reference) if isinstance(self.reference, str) else self.reference
        except Exception as error:
            raise BctError(
                f"The plugin {self.name!r} from {self.package} failed to load: {error!r}. "
                "Repair or reinstall that package."
            ) from error
        if not (isinstance(plugin, type) and issubclass(plugin, getattr(contracts, _CONTRACTS[self.kind]))):
            raise BctError(f"{self.package}'s {self.name!r} must subclass bctk.plugin.{_CONTRACTS[self.kind]}.")
        return plugin


@dataclass
class Installed:
    """Every plugin on offer, and why each broken package is broken."""

    entries: dict[str, Entry] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


@cache
def installed() -> Installed:
    found = Installed()
    # This distribution goes first, so that another package cannot take a built-in's name.
    for point in sorted(entry_points(group="bctk"), key=lambda point: (_package(point) != "bctk", point.name)):
        try:
            offered = _offers(point)
        except (Exception, SystemExit) as error:
            found.failures[_package(point)] = f"{type(error).__name__}: {error}"
            continue
        for entry in offered:
            first = found.entries.setdefault(entry.name, entry)
            if first is not entry:
                found.failures[entry.package] = f"The name {entry.name!r} is taken by {first.package}."
    return found


def _package(point: EntryPoint) -> str:
    return point.dist.name if point.dist else point.name


def _offers(point: EntryPoint) -> list[Entry]:
    # A manager of its own for each package: pluggy's loader would stop at the first broken one.
    manager = pluggy.PluginManager("bctk")
    manager.add_hookspecs(hooks)
    manager.register(point.load())
    manager.check_pending()
    offered: list[Entry] = []

    def register(kind: PluginKind, name: str, plugin: type | str, summary: str = "") -> None:
        if not summary and isinstance(plugin, type):
            summary = (plugin.__doc__ or "").strip().partition("\n")[0]
        offered.append(Entry(name, kind, summary, _package(point), point.dist.version if point.dist else "", plugin))

    for kind in _CONTRACTS:
        getattr(manager.hook, f"register_{kind.replace(' ', '_')}s")(register=partial(register, kind))
    return offered


def find(name: str, *kinds: PluginKind) -> Entry:
    """The plugin of this name, which must be of one of these kinds if any are given."""
    plugins = installed()
    fitting = {key: entry for key, entry in plugins.entries.items() if not kinds or entry.kind in kinds}
    if name in fitting:
        return fitting[name]
    wanted = " or ".join(kinds) or "plugin"
    if name in plugins.entries:
        raise BctError(f"{name!r} is a {plugins.entries[name].kind}, not a {wanted}.")
    broken = "".join(f" {package} failed to load: {why}" for package, why in plugins.failures.items())
    raise BctError(f"There is no {wanted} named {name!r}. {suggest(name, fitting)}{broken}")


def create(contract: type[P], name: str, runtime: "Runtime | None" = None, /, **options: Any) -> P:
    """Build the installed plugin of this name: `create(Modeller, "gbdt", leaves=4)`."""
    kinds = [kind for kind, class_name in _CONTRACTS.items() if class_name == contract.__name__]
    plugin: P = find(name, *kinds).load()(runtime, **options)
    return plugin
