"""The built-in engine: prepare, then for each derived image, discretise and measure."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bctk.arrays import Array
from bctk.errors import BctError
from bctk.imaging.lesion import Lesion
from bctk.imaging.shape import SHAPE_FEATURES, shape_2d, shape_3d
from bctk.imaging.texture import TextureSettings, discretise, region_features, window_features
from bctk.imaging.volume import Volume
from bctk_plugins.radiomics.image_types import derived_images
from bctk_plugins.radiomics.parameters import ImageSettings, Parameters
from bctk_plugins.radiomics.preparation import Prepared, prepare

_FEW_LEVELS = 4


@dataclass(frozen=True)
class Engine:
    """Masks are boolean, not empty and on their image's grid. Notes go to the `lesion` given."""

    parameters: Parameters
    strict: bool = True
    """Whether a bin width that leaves the original image one grey level is an error."""

    def check(self) -> None:
        """Refuse, before any case is read, what this engine cannot do."""
        every = [self.parameters.settings, *self.parameters.image_types.values()]
        lacking = [name for settings in every for name in settings.model_fields_set if name.startswith("lbp3D")]
        for name in ["LBP3D"] if "LBP3D" in self.parameters.image_types else sorted(lacking):
            raise BctError(f"The built-in engine has no {name}. Remove it, or use --engine pyradiomics.")

    def features(self, image: Volume, mask: Volume, lesion: Lesion, shape: bool = True) -> dict[str, float]:
        case = prepare(image, mask, self.parameters.settings, lesion)
        found = self._shape(case) if shape else {}
        wanted = self.parameters.texture
        for kind, settings in self.parameters.image_types.items() if wanted else ():
            conventions = _conventions(case, settings)
            for name, voxels in derived_images(kind, case, case.region, settings, lesion):
                values = voxels[case.inside]
                levels = self._levels(name, values, settings, lesion)
                for family, feature, value in region_features(case.inside, values, levels, wanted, conventions):
                    found[f"{name}_{family}_{feature}"] = value
        return found

    def maps(self, image: Volume, mask: Volume, lesion: Lesion) -> Iterator[tuple[str, Volume]]:
        """A map of each feature over the lesion's box, widened by the window's radius."""
        common = self.parameters.settings
        case = prepare(image, mask, common, lesion)
        region, box = case.image.widen(case.region, [common.kernelRadius] * 3)
        grid = case.image.volume.crop(region)
        centres = np.zeros(grid.array.shape, bool)
        centres[box] = case.inside
        seen = centres if common.maskedKernel else np.ones_like(centres)
        for kind, settings in self.parameters.image_types.items():
            conventions = _conventions(case, settings)
            radius = [common.kernelRadius * (axis in conventions.axes) for axis in range(3)]
            for name, voxels in derived_images(kind, case, region, settings, lesion):
                levels = np.zeros(centres.shape, np.uint16)
                levels[seen] = self._levels(name, voxels[seen], settings, lesion)
                found = window_features(voxels, levels, centres, radius, self.parameters.texture, conventions)
                for family, feature, values in found:
                    array = np.full(centres.shape, common.initValue, float)
                    array[centres] = values
                    yield f"{name}_{family}_{feature}", grid.with_array(array)

    def shape_classes(self, case: Prepared) -> dict[str, tuple[str, ...]]:
        """The shape features that apply: 2D ones for a 2D image, and for one slice under force2D."""
        asked = {name: names for name, names in self.parameters.classes.items() if name in SHAPE_FEATURES}
        if case.flat_axis is not None:
            return {"shape2D": asked.get("shape2D", SHAPE_FEATURES["shape2D"])} if asked else {}
        across = case.across(self.parameters.settings)
        if across is None or case.outline.shape[across] > 1:
            if list(asked) == ["shape2D"]:
                raise BctError("shape2D needs a 2D image, or force2D and a mask of one slice. For this one, use shape.")
            asked.pop("shape2D", None)
        return asked

    def _shape(self, case: Prepared) -> dict[str, float]:
        found: dict[str, float] = {}
        spacing = case.image.volume.spacing[::-1]
        for family, names in self.shape_classes(case).items():
            if family == "shape":
                values = shape_3d(case.outline, spacing)
            else:
                across = case.across(self.parameters.settings) or 0
                values = shape_2d(case.outline.squeeze(across), spacing[:across] + spacing[across + 1 :])
            found |= {f"original_{family}_{name}": float(values[name]) for name in names}
        return found

    def _levels(self, name: str, values: Array, settings: ImageSettings, lesion: Lesion) -> Array:
        levels = discretise(values, settings.binCount, settings.binWidth)
        if settings.binCount is None and (count := int(levels.max())) < _FEW_LEVELS:
            problem = (
                f"A bin width of {settings.binWidth:g} leaves the {name} image {count} grey level{'s' * (count > 1)}, "
                f"as the lesion's values run from {values.min():.4g} to {values.max():.4g}. Use a bin count or "
                "narrower bins."
            )
            if self.strict and count == 1 and name == "original":
                raise BctError(problem)
            lesion.note(problem)
        return levels


def _conventions(case: Prepared, settings: ImageSettings) -> TextureSettings:
    across, spacing = case.across(settings), case.image.volume.spacing[::-1]
    return TextureSettings(
        axes=tuple(axis for axis in range(3) if axis != across),
        distances=settings.distances,
        # A 2D image's pixels have an area, whatever thickness its file gives them.
        spacing=tuple(1.0 if axis == case.flat_axis else spacing[axis] for axis in range(3)),
        symmetric=settings.symmetricalGLCM,
        weighting=settings.weightingNorm,
        dependence_tolerance=settings.gldm_a,
        intensity_shift=settings.voxelArrayShift,
    )
