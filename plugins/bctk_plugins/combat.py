"""ComBat: site and scanner effects removed by empirical Bayes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bctk.arrays import Array, Bools, Floats, Ints
from bctk.errors import BctError, some_of, suggest
from bctk.plugin import Block, Features, LearnedExtractor, Options, Section, State, Target, Training
from bctk.plugin.inputs import short_names


class CombatOptions(Options):
    site: str = "site"
    """The column that names each patient's site, scanner or batch."""
    covariates: tuple[str, ...] = ()
    """Columns, such as age, whose effect is to be kept. Never the label."""
    reference: str | None = None
    """Move the other sites onto this one, which is left as it is. By default all move to their average."""
    mean_only: bool = False
    """Adjust each site's mean but not its spread."""
    empirical_bayes: bool = True
    """Shrink each feature's site effects towards those of all features, which steadies small sites."""


class Combat(LearnedExtractor):
    """Features with each site's shift and spread removed, as learned from the training patients.

    Columns keep their names and units. Text columns, and those that are constant or all but missing at some
    site, pass through unchanged. A patient from a site that the fit never saw is an error.
    """

    options: CombatOptions
    packages = ("numpy",)

    def context_columns(self) -> Sequence[str]:
        return (self.options.site, *self.options.covariates)

    def fit(self, training: Training) -> State:
        self._refuse_label(training)
        features = training.features
        rows = _rows(features)
        labels = self._site_labels(features, rows)
        names, sites = np.unique(labels, return_inverse=True)
        self._check_sites(names.tolist(), sites, rows.owners)
        coding = {name: _fit_covariate(features.context[name][rows.owners]) for name in self.options.covariates}
        at_site = sites == np.arange(len(names))[:, None]
        covariates = _covariates(coding, features, rows)
        design = np.hstack([at_site.T, covariates])
        if np.linalg.matrix_rank(design) < design.shape[1]:
            raise BctError(
                f"The covariates ({', '.join(coding)}) are confounded with {self.options.site!r} or with each other, "
                "so their effects cannot be told apart. Give --covariates fewer columns."
            )

        columns = np.flatnonzero(self._adjustable(rows, at_site))
        values = rows.values[:, columns].astype(float)
        values[~np.isfinite(values)] = np.nan
        effects = _regress(design, values)
        standard = np.ones(len(sites), np.bool_) if self.options.reference is None else labels == self.options.reference
        mean = at_site[:, standard].mean(axis=1) @ effects[: len(names)]
        spread = np.sqrt(np.nanmean((values - design @ effects)[standard] ** 2, axis=0))
        # Rounding leaves a trace of spread in a column that site and covariates explain wholly.
        varies = spread > 1e-9 * np.nanmax(np.abs(values), axis=0)
        mean, spread, slopes = mean[varies], spread[varies], effects[len(names) :, varies]
        standardised = (values[:, varies] - mean - covariates @ slopes) / spread

        shift, variance = np.stack([self._site_effect(standardised[here]) for here in at_site], axis=1)
        if self.options.reference is not None:
            shift[names == self.options.reference], variance[names == self.options.reference] = 0, 1
        return {
            "sites": names.tolist(),
            "columns": [rows.names[column] for column in columns[varies]],
            "coding": coding,
            "mean": mean,
            "slopes": slopes,
            "shift": shift * spread,
            "scale": np.sqrt(variance),
        }

    def _site_effect(self, standardised: Floats) -> Floats:
        """One site's mean and variance of each feature, with normal and inverse-gamma priors fitted by moments."""
        n, n_features = np.isfinite(standardised).sum(axis=0), standardised.shape[1]
        mean = np.nanmean(standardised, axis=0)
        variance = np.ones(n_features) if self.options.mean_only else np.nanvar(standardised, axis=0, ddof=1)
        if not self.options.empirical_bayes or n_features < 2:
            return np.stack([mean, variance])
        prior_mean, prior_variance = mean.mean(), mean.var(ddof=1)
        if self.options.mean_only:
            return np.stack([(prior_variance * mean + prior_mean) / (prior_variance + 1), variance])
        typical, dispersion = variance.mean(), variance.var(ddof=1) / variance.mean() ** 2
        shrunk = variance
        for _ in range(200):
            shift = (n * prior_variance * mean + shrunk * prior_mean) / (n * prior_variance + shrunk)
            squares = (n - 1) * variance + n * (mean - shift) ** 2
            previous = shrunk
            shrunk = (squares / 2 * dispersion + typical * (dispersion + 1)) / ((n / 2 + 1) * dispersion + 1)
            if np.allclose(shrunk, previous, rtol=1e-10, atol=0):
                break
        return np.stack([shift, shrunk])

    def transform(self, state: State, features: Features) -> Block:
        rows = _rows(features)
        labels = self._site_labels(features, rows)
        sites = pd.Index(state["sites"]).get_indexer(labels)
        if (sites < 0).any():
            unseen = some_of(np.unique(labels[sites < 0]))
            raise BctError(
                f"ComBat was fitted on no patient whose {self.options.site!r} is {unseen} "
                f"(patients {some_of(np.unique(features.patients[rows.owners[sites < 0]]))}); it knows "
                f"{some_of(state['sites'], 12)}. Every site must be among the training patients of every fold: "
                "merge rare sites, or leave them out with --where."
            )
        columns = pd.Index(rows.names).get_indexer(state["columns"])
        if (columns < 0).any():
            raise BctError(f"The features lack {some_of(np.array(state['columns'])[columns < 0])}, which ComBat needs.")
        expected = state["mean"] + _covariates(state["coding"], features, rows) @ state["slopes"]
        values = rows.values.copy()
        values[:, columns] = expected + (values[:, columns] - expected - state["shift"][sites]) / state["scale"][sites]
        return replace(rows, values=values)

    def _site_labels(self, features: Features, rows: Block) -> Array:
        sites = features.context[self.options.site][rows.owners]
        if (unknown := pd.isna(sites)).any():
            raise BctError(
                f"{self.options.site!r} is missing for {some_of(np.unique(features.patients[rows.owners[unknown]]))}. "
                "Fill it in, or leave those patients out with --where."
            )
        # Scanner 3 is the same scanner whether a table stores it as text or as a number.
        return np.array([site if isinstance(site, str) else str(site).removesuffix(".0") for site in sites], dtype=str)

    def _refuse_label(self, training: Training) -> None:
        for column in self.context_columns() if training.supervised else ():
            if column.rpartition(":")[2].casefold() == training.target.name.rpartition(":")[2].casefold():
                raise BctError(
                    f"{column!r} is the label, and ComBat would write it into every patient's features. "
                    "Take it out of --site and --covariates."
                )

    def _check_sites(self, names: list[str], sites: Ints, owners: Ints) -> None:
        site, reference = self.options.site, self.options.reference
        if reference is not None and reference not in names:
            raise BctError(f"--reference: no training patient's {site!r} is {reference!r}. {suggest(reference, names)}")
        lone = [name for k, name in enumerate(names) if len(np.unique(owners[sites == k])) < 2]
        if lone and not self.options.mean_only:
            raise BctError(
                f"Only one training patient has the {site!r} {some_of(lone)}, too few to measure a spread. "
                "Merge rare sites, leave them out with --where, or use --mean-only."
            )

    def _adjustable(self, rows: Block, at_site: Bools) -> Bools:
        adjustable = np.array([name not in rows.levels for name in rows.names], dtype=np.bool_)
        for here in at_site:
            values = rows.values[here]
            known = np.isfinite(values)
            low, high = (
                values.min(axis=0, initial=np.inf, where=known),
                values.max(axis=0, initial=-np.inf, where=known),
            )
            adjustable &= low <= high if self.options.mean_only else low < high
        return adjustable

    def describe(self, state: State, features: Features, target: Target | None) -> Sequence[Section]:
        before, after = _rows(features), self.transform(state, features)
        sites = self._site_labels(features, before)
        tables = [pd.DataFrame(rows.values, columns=rows.names)[state["columns"]] for rows in (before, after)]
        shares = [table.groupby(sites).transform("mean").where(table.notna()).var() / table.var() for table in tables]
        explained = pd.DataFrame({"before": shares[0], "after": shares[1]}).rename_axis("feature").reset_index()
        counts = pd.Series(before.owners).groupby(sites).nunique().rename_axis("site").reset_index(name="patients")
        text = f"{len(explained):,} of {len(before.names):,} columns were harmonised across {len(counts)} sites."
        if len(explained):
            text += (
                f" Site explains a median of {explained.before.median():.1%} of their variance before, and "
                f"{explained.after.median():.1%} after, in the patients that were fitted."
            )
        ranked = explained.sort_values("before", ascending=False, ignore_index=True)
        return [Section("Harmonisation", text, {"Sites": counts, "Share of variance explained by site": ranked})]

    def method(self) -> str:
        options = self.options
        kind = "parametric empirical-Bayes ComBat" if options.empirical_bayes else "ComBat without empirical Bayes"
        return (
            f"Feature means{'' if options.mean_only else ' and variances'} were harmonised across {options.site} by "
            + kind
            + (f", with {options.reference} as the reference" if options.reference else "")
            + (f", preserving the effects of {', '.join(options.covariates)}" if options.covariates else "")
            + "."
        )


def _rows(features: Features) -> Block:
    """One view as it is, lesion by lesion; several side by side, for the patients who have any."""
    if len(features.blocks) == 1:
        return features.blocks[0]
    table, names = features.table, short_names(features.table.names)
    measured = np.unique(np.concatenate([block.owners for block in features.blocks]))
    levels = {own: table.levels[name] for own, name in zip(names, table.names, strict=True) if name in table.levels}
    return replace(table, values=table.values[measured], names=tuple(names), owners=measured, levels=levels)


def _fit_covariate(column: Array) -> State:
    """A number is centred; text gets a centred 0/1 column for each level but the first."""
    known = column[~pd.isna(column)]
    if len(np.unique(known)) < 2:
        return {"levels": [], "mean": np.zeros(0)}
    if column.dtype.kind in "biuf":
        return {"levels": None, "mean": known.mean(keepdims=True)}
    levels, counts = np.unique(known.astype(str), return_counts=True)
    return {"levels": levels[1:].tolist(), "mean": counts[1:] / len(known)}


def _covariates(coding: State, features: Features, rows: Block) -> Floats:
    """Rows × coded covariates, where a missing value takes the training patients' average."""
    parts = [np.zeros((len(rows.owners), 0))]
    for name, code in coding.items():
        column = features.context[name][rows.owners, None]
        coded = column.astype(float) if code["levels"] is None else column.astype(str) == np.array(code["levels"], str)
        parts.append(np.where(pd.isna(column), 0, coded - code["mean"]))
    return np.hstack(parts)


def _regress(design: Array, values: Array) -> Floats:
    """Least squares of each column on the rows where it is known; columns with the same gaps are solved together."""
    known = ~np.isnan(values)
    sharing: dict[bytes, list[int]] = {}
    for column, pattern in enumerate(np.packbits(known, axis=0).T):
        sharing.setdefault(pattern.tobytes(), []).append(column)
    effects: Array = np.empty((design.shape[1], values.shape[1]))
    for columns in sharing.values():
        rows = known[:, columns[0]]
        effects[:, columns] = np.linalg.pinv(design[rows]) @ values[:, columns][rows]
    return effects
