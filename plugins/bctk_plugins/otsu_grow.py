"""Region growing with a threshold from Otsu's method."""

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu

from bctk.imaging.growing import GrowingRule
from bctk.plugin import Lesion, Options, Segmenter, Volume


class OtsuGrowOptions(GrowingRule, Options):
    pass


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
        regions, _ = ndimage.label(signal > threshold_otsu(signal.ravel()))
        # One seed at the very centre could fall in necrosis or on a speck, so all voxels vote, the central ones most.
        z, y, x = np.ix_(*(np.hanning(size + 2)[1:-1] for size in signal.shape))
        votes = np.bincount(regions.ravel(), (z * y * x).ravel(), minlength=2)
        return self.options.as_mask(lesion, region, regions == 1 + votes[1:].argmax())

    def method(self) -> str:
        return (
            f"Lesions were segmented on {self.options.describe_signal()}. Within a box around the lesion, the "
            "face-connected region above Otsu's threshold that best filled the middle of the box was kept"
            f"{', with its holes filled' if self.options.fill_holes else ''}."
        )
