"""pyradiomics itself as the engine, behind the same checks and the same handling of 2D images and gaps."""

import logging
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np

from bctk.errors import BctError
from bctk.imaging.lesion import Lesion
from bctk.imaging.volume import Volume, bounding_region
from bctk_plugins.radiomics.engine import Engine
from bctk_plugins.radiomics.parameters import ImageSettings
from bctk_plugins.radiomics.preparation import Prepared, prepare, without_gaps


class Pyradiomics(Engine):
    def check(self) -> None:
        if find_spec("radiomics") is None:
            raise BctError(
                "--engine pyradiomics needs that package, and a C compiler. In a clone of this project, run: "
                "pip install '.[pyradiomics]'"
            )

    def features(self, image: Volume, mask: Volume, lesion: Lesion, shape: bool = True) -> dict[str, float]:
        case, image, usable = self._checked(image, mask, lesion)
        shapes, texture = self.shape_classes(case) if shape else {}, self.parameters.texture
        found: dict[str, Any] = {}
        if "shape2D" in shapes and case.flat_axis is None:
            # Its extractor skips the class for a slice of a volume, so the class is called by itself.
            found |= self._slice_shape(case, shapes.pop("shape2D"))
        runs = [(mask, shapes | texture)] if usable is mask else [(mask, shapes), (usable, texture)]
        for voxels, classes in runs:
            found |= self._execute(case, image, voxels, classes) if classes else {}
        return {name: float(value) for name, value in found.items()}

    def maps(self, image: Volume, mask: Volume, lesion: Lesion) -> Iterator[tuple[str, Volume]]:
        case, image, usable = self._checked(image, mask, lesion)
        if case.flat_axis is not None:
            raise BctError("pyradiomics makes no maps of a 2D image. Use the built-in engine.")
        for family, names in self.parameters.texture.items():
            # In a batch, one window that lacks a direction blanks its JointAverage and zeroes the whole MCC map.
            batch = 1 if {"MCC", "JointAverage"} & set(names) else 1000
            for name, found in self._execute(case, image, usable, {family: names}, batch).items():
                yield name, Volume.from_itk(found)

    def _slice_shape(self, case: Prepared, names: tuple[str, ...]) -> dict[str, Any]:
        from radiomics.shape2D import RadiomicsShape2D

        outline = Volume(case.outline, case.image.volume.spacing).to_itk()
        family = RadiomicsShape2D(outline, outline, **_keywords(case, self.parameters.settings) | {"label": 1})
        for name in names:
            family.enableFeatureByName(name)
        return {f"original_shape2D_{name}": value for name, value in family.execute().items()}

    def _checked(self, image: Volume, mask: Volume, lesion: Lesion) -> tuple[Prepared, Volume, Volume]:
        case = prepare(image, mask, self.parameters.settings, lesion)
        if self.parameters.texture and (settings := self.parameters.image_types.get("Original")):
            self._levels("original", case.image.read(case.region)[case.inside], settings, lesion)
        usable, fill = without_gaps(image, mask, bounding_region(mask.array), lesion)
        if fill is not None:
            image = image.with_array(np.nan_to_num(image.array, nan=fill, posinf=fill, neginf=fill))
        return case, image, usable

    def _execute(
        self, case: Prepared, image: Volume, mask: Volume, classes: Mapping[str, tuple[str, ...]], batch: int = 0
    ) -> dict[str, Any]:
        from radiomics.featureextractor import RadiomicsFeatureExtractor

        logging.getLogger("radiomics").setLevel(logging.ERROR)
        common = self.parameters.settings
        settings: dict[str, Any] = _keywords(case, common) | {
            "label": 1,
            "additionalInfo": False,
            "geometryTolerance": None,
        }
        settings["voxelBatch"] = batch  # By default it holds every window's matrices at once.
        if case.flat_axis is not None and len(spacing := common.resampledPixelSpacing or ()) == 3:
            settings["resampledPixelSpacing"] = np.delete(spacing, 2 - case.flat_axis).tolist()
        extractor = RadiomicsFeatureExtractor(**settings)
        extractor.enabledFeatures = {family: list(names) for family, names in classes.items()}
        extractor.enabledImagetypes = {
            kind: {} if own is common else _keywords(case, own) for kind, own in self.parameters.image_types.items()
        }
        try:
            return dict(extractor.execute(_to_itk(image), _to_itk(mask), voxelBased=batch > 0))
        except ValueError as error:
            raise BctError(f"pyradiomics refused the case: {error}") from error


def _keywords(case: Prepared, settings: ImageSettings) -> dict[str, Any]:
    across = case.across(settings) if case.flat_axis is None else None
    plane = {"force2D": across is not None, "force2Ddimension": across or settings.force2Ddimension or 0}
    return settings.model_dump() | plane


def _to_itk(volume: Volume) -> Any:
    """A volume of one slice becomes a 2D image."""
    import SimpleITK as sitk

    image = volume.to_itk()
    if 1 not in volume.array.shape:
        return image
    size = list(image.GetSize())
    size[2 - volume.array.shape.index(1)] = 0
    return sitk.Extract(image, size, (0, 0, 0), sitk.ExtractImageFilter.DIRECTIONCOLLAPSETOIDENTITY)
