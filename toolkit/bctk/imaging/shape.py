"""Size and shape of a mask, from its marching-cubes mesh, with pyradiomics' names and definitions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bctk.arrays import Array, Bools, Floats, Ints
from bctk.imaging.compiled import compiled
from bctk.imaging.diameters import COORDINATE_BITS, diameters
from bctk.imaging.marching_cubes import case_geometry
from bctk.imaging.texture.regions import padded

SHAPE_FEATURES = {
    "shape": (
        "Elongation", "Flatness", "LeastAxisLength", "MajorAxisLength", "Maximum2DDiameterColumn",
        "Maximum2DDiameterRow", "Maximum2DDiameterSlice", "Maximum3DDiameter", "MeshVolume", "MinorAxisLength",
        "Sphericity", "SurfaceArea", "SurfaceVolumeRatio", "VoxelVolume",
    ),
    "shape2D": (
        "Elongation", "MajorAxisLength", "MaximumDiameter", "MeshSurface", "MinorAxisLength", "Perimeter",
        "PerimeterSurfaceRatio", "PixelSurface", "Sphericity",
    ),
}  # fmt: skip
OPTIONAL_SHAPE_FEATURES = {
    "shape": ("Compactness1", "Compactness2", "SphericalDisproportion"),
    "shape2D": ("SphericalDisproportion",),
}


class _Survey(NamedTuple):
    cases: Ints
    """For each marching-cubes case: how many cubes have it, and the sums of their z, y and x."""
    voxels: int
    axis_lengths: list[float]
    """Of the ellipsoid with the same covariance, shortest first."""
    diameters: list[float]


def shape_3d(mask: Bools, spacing: Sequence[float]) -> dict[str, float]:
    """For a non-empty mask, cropped to its box, with its spacing in z, y, x order."""
    survey = _survey(padded(mask, (1, 1, 1)), np.array(spacing, float))
    voxel = math.prod(spacing)
    areas, volumes = case_geometry()
    counts, positions = survey.cases[:, 0], survey.cases[:, 1:]
    area = float((np.sqrt((areas**2) @ (voxel / np.array(spacing)) ** 2).sum(axis=1) * counts).sum())
    volume = float((volumes * counts).sum() + np.einsum("cta,ca->", areas, positions) / 3) * voxel
    sphericity = (36 * math.pi * volume**2) ** (1 / 3) / area
    least, minor, major = survey.axis_lengths
    in_slice, in_column, in_row, in_space = survey.diameters
    return {
        "Elongation": _ratio(minor, major),
        "Flatness": _ratio(least, major),
        "LeastAxisLength": least,
        "MajorAxisLength": major,
        "Maximum2DDiameterColumn": in_column,
        "Maximum2DDiameterRow": in_row,
        "Maximum2DDiameterSlice": in_slice,
        "Maximum3DDiameter": in_space,
        "MeshVolume": volume,
        "MinorAxisLength": minor,
        "Sphericity": sphericity,
        "SurfaceArea": area,
        "SurfaceVolumeRatio": _ratio(area, volume),
        "VoxelVolume": survey.voxels * voxel,
        "Compactness1": volume / math.sqrt(math.pi * area**3),
        "Compactness2": sphericity**3,
        "SphericalDisproportion": _ratio(1, sphericity),
    }


def shape_2d(mask: Bools, spacing: Sequence[float]) -> dict[str, float]:
    """For a non-empty two-dimensional mask, with its spacing in the same order."""
    height, width = spacing
    survey = _survey(padded(mask[np.newaxis], (0, 1, 1)), np.array([1.0, height, width]))

    def squares(*cases: int) -> int:
        """Bit 2y + x of a case is corner (y, x); the survey saw it on both faces of a cube."""
        return sum(int(survey.cases[case << 4 | case, 0]) for case in cases)

    convex, concave = squares(1, 2, 4, 8) + 2 * squares(6, 9), squares(7, 11, 13, 14)
    perimeter = (convex + concave) * math.hypot(height, width) / 2 + squares(3, 12) * width + squares(5, 10) * height
    # The outline cuts an eighth of a pixel off each convex corner, and adds one in each concave corner.
    area = (survey.voxels + (concave - convex) / 8) * height * width
    sphericity = 2 * math.sqrt(math.pi * area) / perimeter
    _, minor, major = survey.axis_lengths
    return {
        "Elongation": _ratio(minor, major),
        "MajorAxisLength": major,
        "MaximumDiameter": survey.diameters[0],
        "MeshSurface": area,
        "MinorAxisLength": minor,
        "Perimeter": perimeter,
        "PerimeterSurfaceRatio": perimeter / area,
        "PixelSurface": survey.voxels * height * width,
        "Sphericity": sphericity,
        "SphericalDisproportion": 1 / sphericity,
    }


def _ratio(top: float, bottom: float) -> float:
    return top / bottom if bottom else math.nan


def _survey(mask: Bools, spacing: Floats) -> _Survey:
    """Visit only the cubes that the surface crosses. A single slice is taken as both faces of its cubes."""
    slices, rows, columns = mask.shape
    codes = mask.reshape(-1).view(np.uint8)
    for step, shift in ((1, 2), (columns, 4), (rows * columns if slices > 1 else 0, 16)):
        codes = codes[: len(codes) - step] + codes[step:] * np.uint8(shift)
    crossed = np.flatnonzero(codes + np.uint8(1) > 1)  # Neither 0 nor 255.
    cases, moments = np.zeros((256, 4), np.int64), np.zeros((4, 4), np.int64)
    vertices = np.empty(3 * len(crossed), np.int64)
    found = _visit(codes, crossed, rows, columns, cases, moments, vertices)

    (voxels, *sums), *products = moments.tolist()  # Python's integers keep the covariance exact.
    spread = [[(voxels * products[a][b + 1] - sums[a] * sums[b]) / voxels**2 for b in range(3)] for a in range(3)]
    variances = np.linalg.eigvalsh(spread * np.outer(spacing, spacing), UPLO="U")
    lengths = [4 * math.sqrt(max(variance, 0)) for variance in variances.tolist()]
    return _Survey(cases, voxels, lengths, diameters(vertices[:found], spacing / 2))


@compiled
def _visit(codes: Array, crossed: Ints, rows: int, columns: int, cases: Ints, moments: Ints, vertices: Ints) -> int:
    """Fill `cases`, the upper triangle of Σ (1, z, y, x)ᵀ (1, z, y, x) over voxels, and the mesh's vertices."""
    found = 0
    for cube in crossed:
        code = codes[cube]
        line, x = divmod(cube, columns)
        z, y = divmod(line, rows)
        for index, term in enumerate((1, z, y, x)):
            cases[code, index] += term

        # A vertex lies on each crossed edge from the cube's first corner; coordinates are in half voxels.
        corner = ((2 * z << COORDINATE_BITS) + 2 * y << COORDINATE_BITS) + 2 * x
        for axis in range(3):
            vertices[found] = corner + (1 << axis * COORDINATE_BITS)
            found += (code ^ code >> (1 << axis)) & 1

        # Sums over a run of voxels are running sums at its end, less those before its start.
        sign = np.int64(code & 1) - np.int64(code >> 1 & 1)
        count, sum_x = sign * x, sign * (x * (x + 1) // 2)
        factors = (1, z, y)
        for a in range(3):
            for b in range(a, 3):
                moments[a, b] += count * factors[a] * factors[b]
            moments[a, 3] += sum_x * factors[a]
        moments[3, 3] += sum_x * (2 * x + 1) // 3
    return found
