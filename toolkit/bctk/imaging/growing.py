"""What the region-growing segmenters share: the signal that they grow on, and filling what they enclose."""

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from scipy import ndimage

from bctk.arrays import Bools, Floats
from bctk.errors import BctError
from bctk.imaging.lesion import Lesion
from bctk.imaging.volume import Region, Volume


class GrowingRule(BaseModel):
    """A region-growing plugin's options inherit these."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    phase: str = "auto"
    """A phase such as 1, or a subtraction such as 2-0. auto subtracts pre-contrast from the first phase after it."""
    dark: bool = False
    """The lesion is darker than what surrounds it, as on ultrasound or an ADC map."""
    smooth_mm: float = Field(default=0, ge=0, le=20)
    """The SD of a Gaussian that is applied first, against noise and speckle."""
    fill_holes: bool = True
    """Include what the region encloses, such as a necrotic core."""

    def signal(self, lesion: Lesion, region: Region) -> Floats:
        """The region's values, with the lesion bright. Voxels without a value count as the darkest."""
        series = lesion.series()
        first = series.first_post_contrast
        if self.phase == "auto" and first and not series.b_values:
            after, before = (series.phases[index].array[region] for index in (first, first - 1))
            values = np.subtract(after, before, dtype=np.float32)
        else:
            values = lesion.image(self.phase).array[region].astype(np.float32)
        values = -values if self.dark else values
        known = np.isfinite(values)
        if not known.any() or np.ptp(values[known]) == 0:
            raise BctError("The image is uniform around the lesion. Check the box or line, and the phases.")
        values[~known] = values[known].min()
        smoothed: Floats = ndimage.gaussian_filter(values, self.smooth_mm / np.array(series.grid.spacing[::-1]))
        return smoothed

    def as_mask(self, lesion: Lesion, region: Region, grown: Bools) -> Volume:
        """The grown part of a region, on the whole image's grid."""
        grid = lesion.series().grid
        mask = np.zeros(grid.array.shape, bool)
        # Without its flat axes, a single slice encloses its holes too.
        filled = ndimage.binary_fill_holes(grown.squeeze()) if self.fill_holes and grown.size > 1 else grown
        mask[region] = filled.reshape(grown.shape)
        return grid.with_array(mask)

    def describe_signal(self) -> str:
        """For a methods sentence."""
        image = "the early subtraction image (or the only image)" if self.phase == "auto" else f"phase {self.phase}"
        smoothed = f", smoothed with a Gaussian of SD {self.smooth_mm:g} mm" if self.smooth_mm else ""
        return image + smoothed + (", inverted" if self.dark else "")
