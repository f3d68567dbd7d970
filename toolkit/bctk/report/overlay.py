"""A lesion's outline on its image, as radiologists view it: the whole slice, then close up in three planes."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from bctk.arrays import Array
from bctk.imaging.volume import Volume, bounding_region

YELLOW, CYAN, BLUE = (255, 214, 0), (0, 229, 255), (120, 150, 255)
_SIDE = 220
# Each plane's name and the letters at its left and top, by the patient's axis that it cuts: z, y, x.
_PLANES = (("axial", "R", "A"), ("coronal", "R", "S"), ("sagittal", "A", "S"))


def draw_overlay(image: Volume, outlines: Sequence[tuple[Volume, tuple[int, int, int]]]) -> Image.Image:
    """The views pass through the first outline's largest cross-sections; without one, the image's middle."""
    located = any(image.origin) or image.array.shape[0] > 1
    along = np.abs(np.reshape(image.direction, (3, 3))[::-1, ::-1])
    order = along.argmax(axis=1).tolist()
    order = order if len(set(order)) == 3 else [0, 1, 2]
    signs = np.reshape(image.direction, (3, 3))[::-1, ::-1][range(3), order] * (-1, 1, 1)
    flips = tuple(np.flatnonzero(signs < 0).tolist())
    voxels, *masks = (np.flip(one.array.transpose(order), flips) for one in (image, *(one for one, _ in outlines)))
    spacing = np.array(image.spacing[::-1])[order]

    region = bounding_region(masks[0]) if masks else tuple(slice(0, size) for size in voxels.shape)
    middle = np.array([(part.start + part.stop) / 2 for part in region])
    extent = [
        (part.stop - part.start) * step
        for part, step in zip(region, spacing, strict=True)
        if part.stop - part.start > 1
    ]
    field_mm = max(1.5 * max(extent, default=0), 24 * spacing.min())
    # The plane that was acquired comes first.
    axes = [0, 1, 2] if min(voxels.shape) > 1 else [int(np.argmin(voxels.shape))]
    axes.sort(key=lambda axis: order[axis] != 0)
    views = [(axes[0], True), *((axis, False) for axis in axes if masks)]
    strip = Image.new("RGB", (len(views) * (_SIDE + 2) - 2, _SIDE), "white")
    for at, (axis, whole) in enumerate(views):
        others = [other for other in range(3) if other != axis]
        cut = (slice(None),) * axis + (
            _fullest(masks[0][region], axis) + region[axis].start if masks else int(middle[axis]),
        )
        size = np.array(voxels.shape)[others]
        side_mm = float((size * spacing[others]).max())
        side_mm = side_mm if whole else min(side_mm, field_mm)
        centre = size / 2 if whole else middle[others]
        places = [
            c + np.linspace(-0.5, 0.5, _SIDE) * side_mm / s - 0.5 for c, s in zip(centre, spacing[others], strict=True)
        ]
        panel = _panel(voxels[cut], [mask[cut] for mask in masks], [colour for _, colour in outlines], places)
        _annotate(panel, _PLANES[axis] if located else None, side_mm)
        strip.paste(panel, (at * (_SIDE + 2), 0))
    return strip


def encode(picture: Image.Image, form: str) -> bytes:
    """The bytes of a `png` or `jpeg` file."""
    file = io.BytesIO()
    picture.save(file, form, quality=80, subsampling=0)
    return file.getvalue()


def _fullest(mask: Array, axis: int) -> int:
    areas = mask.sum(axis=tuple(other for other in range(3) if other != axis))
    fullest = np.flatnonzero(areas == areas.max())
    return int(fullest[len(fullest) // 2])


def _panel(
    plane: Array, masks: Sequence[Array], colours: Sequence[tuple[int, int, int]], places: list[Array]
) -> Image.Image:
    nearest = [np.clip(axis.round().astype(int), 0, size - 1) for axis, size in zip(places, plane.shape, strict=True)]
    within = np.outer(*(np.abs(axis - index) <= 0.5 for axis, index in zip(places, nearest, strict=True)))
    values = np.nan_to_num(plane.astype(np.float32), posinf=0, neginf=0)
    shown = ndimage.map_coordinates(values, np.meshgrid(*places, indexing="ij"), order=1, mode="nearest")
    low, high = np.percentile(shown[within] if within.any() else shown, [0.5, 99.8])
    grey = (np.clip((shown - low) / ((high - low) or 1), 0, 1) * 255 * within).astype(np.uint8)
    pixels = np.repeat(grey[..., None], 3, axis=2)
    for mask, colour in reversed(list(zip(masks, colours, strict=True))):
        inside = mask[np.ix_(*nearest)] & within
        pixels[inside & ~ndimage.binary_erosion(inside)] = colour
    return Image.fromarray(pixels)


def _annotate(panel: Image.Image, plane: tuple[str, str, str] | None, side_mm: float) -> None:
    draw = ImageDraw.Draw(panel)

    def write(x: float, y: float, text: str, anchor: str) -> None:
        draw.text((x, y), text, "white", anchor=anchor, stroke_width=1, stroke_fill="black")

    if plane:
        write(4, 3, plane[0], "la")
        write(4, _SIDE / 2, plane[1], "lm")
        write(_SIDE / 2, 3, plane[2], "ma")
    power = 10 ** np.floor(np.log10(side_mm / 3))
    bar_mm = max(step * power for step in (1, 2, 5) if step * power <= side_mm / 3 * 1.001)
    draw.line([(_SIDE - 6 - bar_mm / side_mm * _SIDE, _SIDE - 6), (_SIDE - 6, _SIDE - 6)], "white", 2)
    write(_SIDE - 6, _SIDE - 9, f"{bar_mm:g} mm", "rd")
