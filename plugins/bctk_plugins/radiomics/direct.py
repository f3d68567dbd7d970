"""Radiomics of arrays or SimpleITK images, with no case sheet and no store."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bctk.errors import BctError, some_of
from bctk.imaging.compiled import announce_compiling
from bctk.imaging.lesion import Lesion
from bctk.imaging.volume import Volume
from bctk_plugins.radiomics.engine import Engine
from bctk_plugins.radiomics.extractor import EngineName, make_engine, mask_on
from bctk_plugins.radiomics.parameters import read_document

log = logging.getLogger(__name__)
Params = str | Path | Mapping[str, Any] | None


def extract_features(
    image: Any,
    mask: Any,
    params: Params = None,
    *,
    spacing: Sequence[float] | None = None,
    engine: EngineName = "bct",
    **settings: Any,
) -> dict[str, float]:
    """One lesion's features, under pyradiomics' names.

    `image` and `mask` are 2D or 3D: SimpleITK images, `Volume`s, or arrays indexed [z, y, x], for which `spacing`
    gives the millimetres along each of the array's axes. `params` is a pyradiomics parameter file or its content;
    without one there are 32 bins. Further keywords are pyradiomics settings, such as `binWidth=25` or `label=2`.
    """
    measurer, volume, inside = _inputs(image, mask, params, spacing, engine, settings)
    lesion = Lesion({})
    with announce_compiling("radiomics"):
        features = measurer.features(volume, inside, lesion)
    _report(lesion)
    return features


def extract_maps(
    image: Any,
    mask: Any,
    params: Params = None,
    *,
    spacing: Sequence[float] | None = None,
    engine: EngineName = "bct",
    **settings: Any,
) -> Iterator[tuple[str, Volume]]:
    """Each feature's voxel-wise map, one at a time, over the lesion's box. Arguments as in `extract_features`."""
    measurer, volume, inside = _inputs(image, mask, params, spacing, engine, settings)
    lesion = Lesion({})
    yield from measurer.maps(volume, inside, lesion)
    _report(lesion)


def _report(lesion: Lesion) -> None:
    for note in lesion.notes:
        log.warning("%s", note)


def _inputs(
    image: Any, mask: Any, params: Params, spacing: Sequence[float] | None, name: EngineName, settings: dict[str, Any]
) -> tuple[Engine, Volume, Volume]:
    document = read_document(params)
    if "binWidth" in settings:
        document["setting"].pop("binCount", None)
    document["setting"] |= settings
    for key in settings:
        document["voxelSetting"].pop(key, None)
    engine = make_engine(name, document, strict=False)

    volume, labels = _volume(image, spacing, "image"), _volume(mask, spacing, "mask")
    if isinstance(image, np.ndarray) or isinstance(mask, np.ndarray):  # An array has no place of its own.
        if volume.array.shape != labels.array.shape:
            raise BctError(f"The image's shape is {volume.array.shape} and the mask's {labels.array.shape}.")
        volume = labels.with_array(volume.array) if isinstance(image, np.ndarray) else volume
        return engine, volume, volume.with_array(_chosen(labels, engine.parameters.settings.label).array)
    inside = _chosen(labels, engine.parameters.settings.label)
    grids = [(one.array.shape, one.spacing, one.origin, one.direction) for one in (volume, inside)]
    return engine, volume, inside if grids[0] == grids[1] else mask_on(volume, inside)


def _volume(given: Any, spacing: Sequence[float] | None, what: str) -> Volume:
    if isinstance(given, np.ndarray):
        steps = [1.0] * given.ndim if spacing is None else [float(step) for step in spacing]
        if given.ndim not in (2, 3) or given.dtype.kind not in "biuf":
            raise BctError(f"The {what} must be a 2D or 3D array of numbers; got {given.dtype} of shape {given.shape}.")
        if len(steps) != given.ndim or not all(0 < step < np.inf for step in steps):
            raise BctError(f"`spacing` needs a positive number for each of the {given.ndim} axes; got {spacing}.")
        x, y, z = (*steps[::-1], 1.0)[:3]
        return Volume(given if given.ndim == 3 else given[np.newaxis], (x, y, z))
    if spacing is not None:
        raise BctError(f"`spacing` is for arrays; the {what} has its own.")
    if isinstance(given, Volume):
        return given
    if not hasattr(given, "GetDimension") or given.GetDimension() > 3 or given.GetNumberOfComponentsPerPixel() > 1:
        raise BctError(f"The {what} must be an array or a scalar 2D or 3D SimpleITK image; got {type(given).__name__}.")
    if given.GetDimension() == 2:
        return Volume.from_itk(given)
    import SimpleITK as sitk

    # A view, not a copy: the caller's image outlives the call.
    return Volume(sitk.GetArrayViewFromImage(given), given.GetSpacing(), given.GetOrigin(), given.GetDirection())


def _chosen(labels: Volume, label: int | None) -> Volume:
    array = labels.array
    value = array.max() if label is None else label
    if label is None and value == 1 and array.dtype in (bool, np.uint8):
        return labels.with_array(array.view(bool))
    chosen = array == value
    if value and (count := np.count_nonzero(chosen)) and (label or count == np.count_nonzero(array)):
        return labels.with_array(chosen)
    held = some_of(np.unique(array[array != 0]).tolist())
    raise BctError(f"The mask holds {held}; choose one with `label`." if held else "The mask is empty.")
