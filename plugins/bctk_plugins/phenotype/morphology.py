"""The shape of a lesion's outline on its largest slice, in millimetres."""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist
from skimage.measure import find_contours

from bctk.arrays import Bools, Floats

# A fixed count: with one point to a pixel, roughness would measure size.
_POINTS = 128
_BOX_SIZES = 6


def morphology(slices: Bools, pixel_mm: tuple[float, float]) -> dict[str, float]:
    largest = slices[slices.sum(axis=(1, 2)).argmax()]
    edge = _outer_edge(largest) * pixel_mm
    # The pixels' staircase would lengthen the perimeter by a twentieth.
    outline = gaussian_filter1d(edge, 1.5, axis=0, mode="wrap")
    area, centre = _area_and_centroid(outline)
    perimeter = _path(outline)[-1]
    hull = ConvexHull(outline)
    diameter = pdist(outline[hull.vertices]).max()

    outline = np.roll(outline, -np.linalg.norm(outline - centre, axis=1).argmax(), axis=0)
    radial = np.linalg.norm(_evenly(outline, _POINTS) - centre, axis=1)
    radial /= radial.max()
    before, after = np.roll(radial, 1), np.roll(radial, -1)
    features = {
        "radial_length_mean": radial.mean(),
        "radial_length_sd": radial.std(),
        "roughness": np.abs(radial - after).mean(),
        "smoothness": np.abs(radial - (before + after) / 2).mean(),
        "compactness": perimeter**2 / (4 * np.pi * area),
        "roundness": 4 * area / (np.pi * diameter**2),
        # In two dimensions Qhull's area is the perimeter, and its volume the area.
        "convexity": hull.area / perimeter,
        "solidity": area / hull.volume,
        "fractal_dimension": _box_dimension(edge, max(pixel_mm), diameter),
        "area_mm2": largest.sum() * np.prod(pixel_mm),
        "perimeter_mm": perimeter,
        "diameter_mm": diameter,
    }
    return {name: float(value) for name, value in features.items()}


def _outer_edge(pixels: Bools) -> Floats:
    """The edge of the largest piece, as rows and columns, midway between pixels."""
    edges: list[Floats] = [edge[:-1] for edge in find_contours(np.pad(pixels, 1), 0.5, fully_connected="high")]
    return max(edges, key=lambda edge: _area_and_centroid(edge)[0])


def _area_and_centroid(outline: Floats) -> tuple[float, Floats]:
    following = np.roll(outline, -1, axis=0)
    crossed = outline[:, 0] * following[:, 1] - outline[:, 1] * following[:, 0]
    return abs(crossed.sum()) / 2, crossed @ (outline + following) / (3 * crossed.sum())


def _path(outline: Floats) -> Floats:
    """The distance along the outline to each point, and then back to the first."""
    travelled: Floats = np.r_[0, np.linalg.norm(np.roll(outline, -1, axis=0) - outline, axis=1).cumsum()]
    return travelled


def _evenly(outline: Floats, count: int) -> Floats:
    path = _path(outline)
    stops = np.linspace(0, path[-1], count, endpoint=False)
    return np.column_stack([np.interp(stops, path[:-1], axis, period=path[-1]) for axis in outline.T])


def _box_dimension(outline: Floats, pixel: float, diameter: float) -> float:
    """The slope of log boxes met on log 1/size, for sizes from two pixels to a quarter of the diameter."""
    if diameter < 12 * pixel:
        return np.nan
    points = _evenly(outline - outline.min(axis=0), 8 * len(outline))
    sizes = np.geomspace(2 * pixel, diameter / 4, _BOX_SIZES)
    # Counts on a few shifted grids, so that where the grid happens to lie does not matter.
    shifts = np.array([(step, 3 * step % 8) for step in range(8)])[:, None] / 8
    counts = []
    for size in sizes:
        boxes = (points / size + shifts).astype(np.intp)
        met = np.zeros((len(shifts), *boxes.max(axis=(0, 1)) + 1), dtype=bool)
        met[np.arange(len(shifts))[:, None], boxes[..., 0], boxes[..., 1]] = True
        counts.append(met.sum())
    return float(-np.polyfit(np.log(sizes), np.log(counts), 1)[0])
