"""The six families by name, measured over a whole region or in a window around each voxel."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bctk.arrays import Array, Bools, Floats
from bctk.imaging.texture import connected, first_order, glcm, neighbourhood, sizes
from bctk.imaging.texture.regions import Regions, TextureSettings, whole_region, windows


class _Family(NamedTuple):
    names: tuple[str, ...]
    measure: Callable[[Regions, TextureSettings, Collection[str]], Floats]
    """Gives regions × names; columns that are not wanted may be left out of the work."""


_FAMILIES = {
    "firstorder": _Family(first_order.NAMES, first_order.measure),
    "glcm": _Family(glcm.NAMES, glcm.measure),
    "gldm": _Family(sizes.DEPENDENCE_NAMES, neighbourhood.measure_dependence),
    "glrlm": _Family(sizes.RUN_NAMES, connected.measure_runs),
    "glszm": _Family(sizes.ZONE_NAMES, connected.measure_zones),
    "ngtdm": _Family(neighbourhood.TONE_NAMES, neighbourhood.measure_tone),
}

OPTIONAL_FEATURES = {"firstorder": ("StandardDeviation",)}
"""Features that are given only when named, because they repeat another."""

FEATURES = {
    # Sorted as pyradiomics lists them: by the name of the method that computes each.
    name: tuple(sorted(set(family.names) - set(OPTIONAL_FEATURES.get(name, ())), key=lambda one: f"{one}FeatureValue"))
    for name, family in _FAMILIES.items()
}

_DEFAULTS = TextureSettings()


def region_features(
    mask: Bools,
    values: Array,
    levels: Array,
    features: Mapping[str, Sequence[str]] = FEATURES,
    settings: TextureSettings = _DEFAULTS,
) -> Iterator[tuple[str, str, float]]:
    """(family, name, value) for one region. `values` and `levels` are those of the mask's voxels, in order."""
    region = whole_region(mask, values, levels, settings)
    for name, wanted in features.items():
        family = _FAMILIES[name]
        found = dict(zip(family.names, family.measure(region, settings, wanted)[0].tolist(), strict=False))
        for feature in wanted:
            yield name, feature, found[feature]


def window_features(
    image: Array,
    levels: Array,
    centres: Bools,
    radius: Sequence[int],
    features: Mapping[str, Sequence[str]] = FEATURES,
    settings: TextureSettings = _DEFAULTS,
) -> Iterator[tuple[str, str, Floats]]:
    """(family, name, values) with a value for each centre, from the voxels within `radius` that have a level."""
    if not levels[centres].all():
        raise ValueError("Every centre needs a grey level.")
    for name, wanted in features.items():
        family = _FAMILIES[name]
        columns = [family.names.index(feature) for feature in wanted]
        found, done = np.empty((len(wanted), np.count_nonzero(centres))), 0
        for batch in windows(image, levels, centres, radius, settings):
            found[:, done : done + len(batch)] = family.measure(batch, settings, wanted)[:, columns].T
            done += len(batch)
        for feature, values in zip(wanted, found, strict=True):
            yield name, feature, values
