"""Which columns may enter a model: what the user asked for, less what would give the answer away."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import pandas as pd

from bctk.errors import BctError, suggest
from bctk.extraction.facts import Facts, Found
from bctk.readers.patterns import loosely, match_columns
from bctk.readers.roles import PARTS
from bctk.store.manifest import Inputs, Manifest
from bctk.store.reading import Reader


def regrouped(references: Sequence[str], views: Sequence[str]) -> list[str]:
    """In `clinical:age,stage`, the second name is the same view's."""
    grouped = list(references[:1])
    for reference in references[1:]:
        if ":" in grouped[-1] and re.split("[:@]", reference)[0].lower().replace("-", "_") not in views:
            grouped[-1] += f",{reference}"
        else:
            grouped.append(reference)
    return grouped


@dataclass
class Selection:
    """Builds a model's inputs, and records why each other column is left out."""

    reader: Reader
    label_columns: Sequence[Found]
    exclude: Sequence[str] = ()
    shared_with: Manifest | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    _matched_exclusions: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._label_names = {loosely(found.name) for found in self.label_columns}
        self._label_concepts = {found.column.concept for found in self.label_columns} - {None}
        self._sources = {loosely(source) for found in self.label_columns for source in found.column.sources}
        # A source that is named by one table's spelling is barred under every other spelling too.
        for found in self.label_columns:
            for name, column in found.view.columns.items():
                if column.concept and loosely(name) in self._sources:
                    self._sources.add(loosely(column.concept))
        concepts = self._label_concepts | self._sources
        self._sources |= {part for whole in concepts for part in PARTS.get(whole or "", ())}
        self._wholes = {whole for whole, parts in PARTS.items() if concepts.intersection(parts)}

    def named(self, references: Sequence[str]) -> Inputs:
        """Views, and `view:column` patterns. Outcomes and context enter only when named exactly."""
        chosen: dict[str, set[str] | None] = {}
        views: dict[str, Manifest] = {}
        for reference in regrouped(references, self.reader.repo.names()):
            name, colon, pattern = reference.partition(":")
            view = self._view(name)
            if views.setdefault(view.name, view).version != view.version:
                raise BctError(f"--features names two versions of {view.name}. Keep one.")
            if view.learned:
                if colon:
                    raise BctError(
                        f"{view.name} is refitted in every fold, and its stored columns were found with every "
                        f"label, so {reference!r} would leak. Name the whole view."
                    )
                chosen[view.label] = None
                continue
            names = match_columns([pattern], view.names) if colon else view.names
            typed = f",{loosely(pattern)},"
            exact = {name for name in names if colon and f",{loosely(name)}," in typed}
            for name in exact:
                if reason := self.giveaway(view, name):
                    raise BctError(
                        f"{view.name}:{name} cannot be a feature: it is {reason}. Take it out of --features."
                    )
            chosen[view.label] = (chosen.get(view.label) or set()) | exact | set(self._features(view, names))
        return self.permitted({label: None if names is None else list(names) for label, names in chosen.items()})

    def _view(self, name: str) -> Manifest:
        try:
            return self.reader.repo.manifest(name)
        except BctError:
            if found := Facts(self.reader).find(name):
                raise BctError(f"{name} is a column, not a view. Name it as {found[0]}.") from None
            raise

    def by_default(self, views: Iterable[Manifest], patients: pd.Index | None, images: bool) -> Inputs:
        """Every view that is not learned and has some of these patients."""
        inputs: Inputs = {}
        for view in views:
            if view.learned or (view.kind == "images") != images:
                continue
            if patients is not None and not self.reader.patients(view).isin(patients).any():
                self.left_out[view.name] = "it has none of the cohort's patients"
                continue
            names = self._features(view, view.names)
            # A target whose name was not recognised shows that its table holds outcomes all the same.
            holds_target = any(one.view is view and not one.column.at_diagnosis for one in self.label_columns)
            if holds_target or any(column.role != "feature" for column in view.columns.values()):
                unknown = {name for name in names if not view.column(name).at_diagnosis}
                self._leave_out(view, sorted(unknown), "not recognised as known at diagnosis")
                names = [name for name in names if name not in unknown]
            inputs[view.label] = names
        return self.permitted(inputs)

    def permitted(self, inputs: Inputs) -> Inputs:
        """The inputs of a model or of a recipe behind it, without barred and excluded columns."""
        kept: Inputs = {}
        for label, names in inputs.items():
            view = self.reader.repo.manifest(label)
            if self._excludes_view(view):
                self.left_out[view.name] = "excluded"
            elif view.learned or view.kind == "images":
                kept[label] = None
            elif columns := self._permitted_columns(view, set(view.names if names is None else names)):
                kept[label] = None if len(columns) == len(view.names) else columns
                for name in columns:
                    self.left_out.pop(f"{view.name}:{name}", None)
        return kept

    def _permitted_columns(self, view: Manifest, wanted: set[str]) -> list[str]:
        excluded = self._excluded_columns(view) & wanted
        self._leave_out(view, sorted(excluded), "excluded")
        wanted -= excluded
        if self.shared_with and self.shared_with.kind == view.kind:
            if unshared := wanted - set(self.shared_with.names):
                self.left_out[f"{view.name}: {len(unshared)} columns"] = f"not in {self.shared_with.label}"
            wanted -= unshared
        columns = []
        for name in view.names:
            if name in wanted:
                if reason := self.giveaway(view, name):
                    self._leave_out(view, [name], reason)
                else:
                    columns.append(name)
        return columns

    def giveaway(self, view: Manifest, name: str) -> str | None:
        """Why this column may never be an input, if it may not."""
        column = view.column(name)
        # The gene AR is not the clinical column AR, so only tables share names.
        if view.kind != "table":
            return "the target" if any(found == (view, name) for found in self.label_columns) else None
        if loosely(name) in self._label_names:
            return "the target or its duration"
        if column.concept == "duration":
            return "a follow-up time"
        if loosely(name) in self._sources or (column.concept and loosely(column.concept) in self._sources):
            return "a source of the target"
        if column.role == "feature" and column.concept in self._label_concepts:
            return "another record of the target"
        if column.concept in self._wholes or not self._label_names.isdisjoint(map(loosely, column.sources)):
            return "made from the target"
        return None

    def check_exclusions(self) -> None:
        """A misspelt exclusion would leave its column in the model."""
        for pattern in self.exclude:
            if pattern not in self._matched_exclusions:
                names = (name for view in self.reader.repo.newest() if view.kind == "table" for name in view.names)
                raise BctError(f"--exclude {pattern} matches nothing in the model's views. {suggest(pattern, names)}")

    def _features(self, view: Manifest, names: Sequence[str]) -> list[str]:
        for name in names:
            if (role := view.column(name).role) != "feature":
                self._leave_out(view, [name], "an outcome" if role == "outcome" else "context")
        return [name for name in names if view.column(name).role == "feature"]

    def _excludes_view(self, view: Manifest) -> bool:
        matching = {pattern for pattern in self.exclude if pattern.lower() in (view.name, view.label)}
        self._matched_exclusions |= matching
        return bool(matching)

    def _excluded_columns(self, view: Manifest) -> set[str]:
        excluded: set[str] = set()
        for pattern in self.exclude:
            prefix, colon, rest = pattern.partition(":")
            with suppress(BctError):
                mine = colon and prefix.lower() in (view.name, view.label)
                excluded.update(match_columns([rest if mine else pattern], view.names))
                self._matched_exclusions.add(pattern)
        return excluded

    def _leave_out(self, view: Manifest, names: Iterable[str], reason: str) -> None:
        self.left_out.update({f"{view.name}:{name}": reason for name in names})
