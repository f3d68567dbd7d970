"""Intensity and texture features with pyradiomics' definitions, for whole lesions and sliding windows.

Arrays are [z, y, x]. Grey `levels` count from 1, and 0 marks a voxel outside the region.
"""

from bctk.imaging.texture.families import FEATURES, OPTIONAL_FEATURES, region_features, window_features
from bctk.imaging.texture.first_order import first_order_features
from bctk.imaging.texture.glcm import cooccurrence, glcm_features
from bctk.imaging.texture.levels import discretise
from bctk.imaging.texture.regions import TextureSettings, directions

__all__ = [
    "FEATURES",
    "OPTIONAL_FEATURES",
    "TextureSettings",
    "cooccurrence",
    "directions",
    "discretise",
    "first_order_features",
    "glcm_features",
    "region_features",
    "window_features",
]
