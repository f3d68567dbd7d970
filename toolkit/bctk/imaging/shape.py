"""Size and shape of a mask, from its marching-cubes mesh, with pyradiomics' names and definitions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bctk.arrays import Array, Bools, Floats, Ints
from bctk.imaging.compiled import as_int, compiled
from bctk.imaging.diameters import diameters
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
    z, y, x = map(float, spacing)
    area, volume = _mesh(survey.cases, *case_geometry(), y * x, z * x, z * y)
    volume *= voxel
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
    cases = np.zeros((256, 4), np.int64)
    vertices = np.empty((3 * len(crossed), 3), np.uint32)
    found, (voxels, *sums), products = _visit(codes, crossed, rows, columns, cases, vertices)

    # Python's integers keep the covariance exact.
    spread = [[(voxels * products[3 * a + b] - sums[a] * sums[b]) / voxels**2 for b in range(3)] for a in range(3)]
    variances = np.linalg.eigvalsh(spread * spacing * spacing[:, np.newaxis])
    lengths = [4 * math.sqrt(max(variance, 0)) for variance in variances.tolist()]
    return _Survey(
        cases, voxels, lengths, diameters(vertices[:found], (2 * slices, 2 * rows, 2 * columns), spacing / 2)
    )


@compiled
def _visit(
    codes: Array, crossed: Ints, rows: int, columns: int, cases: Ints, vertices: Array
) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    """Fill `cases` and `vertices`. Returns how many vertices, and the voxels' sums of 1, z, y, x and their products."""
    found = count = sum_z = sum_y = sum_x = zz = zy = zx = yy = yx = xx = 0
    for index in range(len(crossed)):
        cube = np.uint32(crossed[index])
        code, line = codes[cube], np.uint32(cube // np.uint32(columns))
        z = as_int(line // np.uint32(rows))
        y, x = as_int(line) - z * rows, as_int(cube) - as_int(line) * columns
        cases[code, 0] += 1
        cases[code, 1] += z
        cases[code, 2] += y
        cases[code, 3] += x

        # A vertex lies on each crossed edge from the cube's first corner; coordinates are in half voxels.
        for axis in range(3):
            vertex = vertices[np.uint64(found)]
            vertex[0], vertex[1], vertex[2] = 2 * z + (axis == 0), 2 * y + (axis == 1), 2 * x + (axis == 2)
            found += (code ^ code >> (4 >> axis)) & 1

        # Sums over a run of voxels are running sums at its end, less those before its start.
        sign = as_int(code & 1) - as_int(code >> 1 & 1)
        run, twice_x = sign * x, sign * x * (x + 1)
        count, sum_z, sum_y, sum_x = count + run, sum_z + run * z, sum_y + run * y, sum_x + twice_x
        zz, zy, yy = zz + run * z * z, zy + run * z * y, yy + run * y * y
        zx, yx, xx = zx + twice_x * z, yx + twice_x * y, xx + twice_x * (2 * x + 1)
    return found, (count, sum_z, sum_y, sum_x // 2), (zz, zy, zx // 2, zy, yy, yx // 2, zx // 2, yx // 2, xx // 6)


@compiled
def _mesh(
    cases: Ints, areas: Floats, volumes: Floats, z_face: float, y_face: float, x_face: float
) -> tuple[float, float]:
    """The mesh's area, given that of a voxel's faces, and its volume in voxels."""
    area = volume = 0.0
    for case in range(256):
        count = cases[case, 0]
        volume += count * volumes[case]
        for triangle in range(areas.shape[1] if count else 0):
            z, y, x = areas[case, triangle, 0], areas[case, triangle, 1], areas[case, triangle, 2]
            area += count * math.sqrt((z * z_face) ** 2 + (y * y_face) ** 2 + (x * x_face) ** 2)
            volume += (z * cases[case, 1] + y * cases[case, 2] + x * cases[case, 3]) / 3
    return area, volume
