"""Random lesions, and pyradiomics as the oracle."""

import logging

import numpy as np
import pytest
import SimpleITK as sitk
from radiomics.featureextractor import RadiomicsFeatureExtractor
from scipy import ndimage

logging.getLogger("radiomics").setLevel(logging.CRITICAL)


def texture(rng, shape, smoothness=1.0):
    field = ndimage.gaussian_filter(rng.standard_normal(shape), smoothness)
    return field / field.std()


def lesion(seed=0, shape=(14, 21, 24), dtype=np.int16):
    """A textured image, and an irregular mask clear of its edges."""
    rng = np.random.default_rng(seed)
    image = (400 + 120 * texture(rng, shape) + 15 * rng.standard_normal(shape)).astype(dtype)
    radius = np.sqrt(sum(axis**2 for axis in np.meshgrid(*[np.linspace(-1, 1, n) for n in shape], indexing="ij")))
    return image, radius + 0.12 * texture(rng, shape, 1.5) < 0.6


def to_itk(array, spacing=(0.8, 1.1, 2.3)):
    image = sitk.GetImageFromArray(array.astype(np.uint8) if array.dtype == bool else array)
    image.SetSpacing(spacing[: array.ndim])
    image.SetOrigin((-31.5, 12.25, 7.0)[: array.ndim])
    return image


def oracle(image, mask, params, maps=False):
    params = params | {"setting": params.get("setting", {}) | {"additionalInfo": False}}
    found = RadiomicsFeatureExtractor(params).execute(image, mask, voxelBased=maps)
    return dict(found) if maps else {name: float(value) for name, value in found.items()}


def assert_same(ours, theirs, rel=1e-6):
    assert ours.keys() == theirs.keys()
    wrong = {name: (ours[name], value) for name, value in theirs.items() if ours[name] != near(name, value, rel)}
    assert not wrong, wrong


def near(name, value, rel=1e-6):
    """A feature that is zero is rounding noise in pyradiomics, and the root of that noise where a root is taken."""
    roots = ("MCC", "Imc2", "AxisLength", "Flatness", "Elongation")
    return pytest.approx(value, rel=rel, abs=1e-6 if name.endswith(roots) else 1e-11, nan_ok=True)
