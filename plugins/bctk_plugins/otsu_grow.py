"""Region growing with a threshold from Otsu's method."""

import numpy as np
from pydantic import PositiveFloat
from scipy import ndimage
from skimage.filters import threshold_otsu

from bctk.imaging.growing import GrowingRule
from bctk.plugin import Lesion, Options, Segmenter, Volume


class OtsuGrowOptions(GrowingRule, Options):
    tolerance: PositiveFloat | None = None
    """In place of Otsu's threshold, plain region growing: keep what differs from the box's centre by at most this."""


class OtsuGrow(Segmenter):
    """Otsu's threshold and region growing, from a box.

    Otsu's method splits the values in the sheet's `box` into lesion and background. The mask is the connected
    region above that threshold which best fills the middle of the box.
    """

    options: OtsuGrowOptions
    packages = ("scipy", "scikit-image")

    def segment(self, lesion: Lesion) -> Volume:
        region = lesion.box_region
        signal = self.options.signal(lesion, region)
        if tolerance := self.options.tolerance:
            centre = tuple(size // 2 for size in signal.shape)
            regions, _ = ndimage.label(np.abs(signal - signal[centre]) <= tolerance)
            return self.options.as_mask(lesion, region, regions == regions[centre])
        regions, _ = ndimage.label(signal > threshold_otsu(signal.ravel()))
        # One seed at the very centre could fall in necrosis or on a speck, so all voxels vote, the central ones most.
        z, y, x = np.ix_(*(np.hanning(size + 2)[1:-1] for size in signal.shape))
        votes = np.bincount(regions.ravel(), (z * y * x).ravel(), minlength=2)
        return self.options.as_mask(lesion, region, regions == 1 + votes[1:].argmax())

    def method(self) -> str:
        rule = "above Otsu's threshold that best filled the middle of the box"
        if self.options.tolerance:
            rule = f"around the box's centre, with values within {self.options.tolerance:g} of the centre's,"
        return (
            f"Lesions were segmented on {self.options.describe_signal()}. Within a box around the lesion, the "
            f"face-connected region {rule} was kept"
            f"{', with its holes filled' if self.options.fill_holes else ''}."
        )
