"""Radiomics with pyradiomics' names and values: a case extractor, and calls that need no store."""

from bctk_plugins.radiomics.direct import extract_features, extract_maps
from bctk_plugins.radiomics.extractor import Radiomics

__all__ = ["Radiomics", "extract_features", "extract_maps"]
