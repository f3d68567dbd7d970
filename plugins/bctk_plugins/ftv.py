"""Functional tumour volume as a mask."""

import numpy as np

from bctk.imaging.dce import FtvRule, functional_tumour_mask
from bctk.plugin import Lesion, Options, Segmenter, Volume


class FtvOptions(FtvRule, Options):
    pass


class Ftv(Segmenter):
    """Functional tumour volume, from a box.

    Keeps the voxels of the sheet's `box` that are tissue before contrast, enhance enough at the early phase, and
    are not isolated. They need not be connected, so it suits multifocal and non-mass disease.
    """

    options: FtvOptions
    packages = ("scipy",)

    def segment(self, lesion: Lesion) -> Volume:
        grid, region = lesion.series().grid, lesion.box_region
        mask = np.zeros(grid.array.shape, bool)
        mask[region] = functional_tumour_mask(lesion, region, self.options)
        return grid.with_array(mask)

    def method(self) -> str:
        rule = self.options
        return (
            f"Within a box around the lesion, tumour was defined as voxels with at least {rule.background_percent:g}% "
            f"of the box's 95th-percentile signal before contrast, enhancement of at least {rule.min_enhancement:g}% "
            f"at the phase nearest {rule.early_s:g} s, at least {rule.min_neighbours} such neighbours of 26, and a "
            f"signal enhancement ratio of at least {rule.min_ser:g}."
        )
