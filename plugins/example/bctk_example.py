"""A third party's extractor: install this package, then run `bct extract rim`."""

from pydantic import PositiveFloat

from bctk.plugin import CaseExtractor, Lesion, Options, Register, hookimpl


class RimOptions(Options):
    width_mm: PositiveFloat = 2.0
    """How far into the lesion the rim reaches."""


class Rim(CaseExtractor):
    """Mean signal of the lesion's rim and core."""

    options: RimOptions

    def extract(self, lesion: Lesion) -> dict[str, float]:
        from scipy.ndimage import distance_transform_edt  # Here, so that `bct plugins` stays quick.

        mask, image = lesion.mask, lesion.image().array
        depth_mm = distance_transform_edt(mask.array, sampling=mask.spacing[::-1])
        core = depth_mm > self.options.width_mm
        parts = {"rim_mean": image[mask.array & ~core], "core_mean": image[core]}
        return {name: float(voxels.mean()) if voxels.size else float("nan") for name, voxels in parts.items()}


@hookimpl
def register_case_extractors(register: Register) -> None:
    register("rim", Rim)
