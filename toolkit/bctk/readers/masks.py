"""A mask file as a boolean volume on its image's grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from bctk.arrays import Array
from bctk.errors import BctError, some_of
from bctk.imaging.resample import describe_grid, index_map, resample, same_grid, same_lattice
from bctk.imaging.volume import Region, Volume, bounding_region
from bctk.readers.case import Source
from bctk.readers.image_files import open_image_file
from bctk.readers.images import Phases, is_dicom, require
from bctk.readers.phase import Note, Phase


@dataclass(frozen=True, eq=False)
class Drawn:
    """The marked voxels, cropped to `region` of the grid that the file has."""

    grid: Volume
    region: Region
    voxels: Array
    placed: bool = True


@dataclass(frozen=True, eq=False)
class Structure:
    """One value or structure of a mask file. `draw` takes the image's grid, and gives None if it is empty."""

    value: str
    name: str
    draw: Callable[[Volume], Drawn | None]

    def __str__(self) -> str:
        return f"{self.value} ({self.name})" if self.name else self.value


def list_structures(sources: Sequence[Source], merged: bool = False) -> list[Structure]:
    """What the files mark. With `merged`, all the values of a label image count as one."""
    require(sources)
    found: list[Structure] = []
    for source in sources:
        if is_dicom(source.path):
            from bctk.readers.dicom.structures import open_structures

            found += open_structures(source, merged)
        else:
            found += label_structures(open_image_file(source.path, as_labels=True), merged)
    if not found:
        raise BctError(f"The mask {sources[0].path.name} is empty. Draw the lesion, or remove the row.")
    return found


def label_structures(layers: Sequence[Phase], merged: bool) -> list[Structure]:
    """The non-zero values of a label image. In a file of several volumes, unnamed ones are `volume:value`."""
    distinct: dict[object, tuple[int, Phase, Region, Array]] = {}
    for number, layer in enumerate(layers):
        array = layer.read()
        # A search of the bytes is the fastest, and leaves only a few slices to look at as numbers.
        filled = np.flatnonzero(np.ascontiguousarray(array).reshape(len(array), -1).view(np.uint8).max(axis=1))
        start, stop = (int(filled[0]), int(filled[-1]) + 1) if filled.size else (0, 0)
        slab = array[start:stop]
        marked = (slab != 0) & np.isfinite(slab) if slab.dtype.kind == "f" else slab != 0
        if not marked.any():
            continue
        z, y, x = bounding_region(marked)
        region = (slice(start + z.start, start + z.stop), y, x)
        crop = np.where(marked[z, y, x], array[region], 0)
        # A mask drawn on a 4D image is often saved once for each phase.
        distinct.setdefault((str(region), crop.tobytes(), str(layer.label_names)), (number, layer, region, crop))
    found = []
    for number, layer, region, crop in distinct.values():
        values = [None] if merged else np.unique(crop[crop != 0]).tolist()
        for value in values:
            text = "all" if value is None else str(int(value)) if value == int(value) else f"{value:.6g}"
            name = "" if value is None else layer.label_names.get(value, "")
            text = f"{number}:{text}" if len(distinct) > 1 and not name else text
            found.append(Structure(text, name, partial(_draw_value, layer, region, crop, value)))
    return found


def _draw_value(layer: Phase, region: Region, crop: Array, value: float | None, image: Volume) -> Drawn:
    return Drawn(layer.grid, region, crop != 0 if value is None else crop == value, layer.placed)


def read_mask(
    sources: Sequence[Source],
    label: str | None,
    image: Phases,
    note: Note,
    column: str = "mask",
    default_label: int | None = None,
) -> Volume:
    """The chosen structure on the image's grid. Only the lesion's own mask must lie wholly inside the image."""
    union = label is not None and label.casefold() == "all"
    structures = list_structures(sources, merged=union)
    # Most parameter files say 1 out of habit, also for masks of 0 and 255.
    if label is None and default_label and (default_label != 1 or len(structures) > 1):
        label = str(default_label)
    result = np.zeros(image.grid.array.shape, bool)
    parts = [label] if label is None or any(label in (one.name, str(one)) for one in structures) else label.split("+")
    chosen = structures if union else [one for part in parts for one in _choose(structures, part, column)]
    drawings = [drawn for structure in chosen if (drawn := structure.draw(image.grid))]
    if not drawings:
        raise BctError(f"The {column} is empty at label {some_of(chosen)}. Choose another label, or remove the row.")
    inside = sum(_paint(result, drawn, image, note, column) for drawn in drawings)
    total = sum(np.count_nonzero(drawn.voxels) for drawn in drawings)
    if not inside or (column == "mask" and inside < total):
        raise BctError(
            f"Only {inside:,} of the {column}'s {total:,} voxels ({inside / total:.0%}) lie inside the image. The "
            f"image has {describe_grid(image.grid)}; the {column} has {describe_grid(drawings[0].grid)}. "
            "Check that the two belong together, and that both kept their geometry when they were saved."
        )
    if inside < total:
        note(f"{1 - inside / total:.0%} of the {column} lies outside the image and was left out.")
    return image.grid.with_array(result)


def _choose(structures: list[Structure], label: str | None, column: str) -> list[Structure]:
    choices = some_of(dict.fromkeys(map(str, structures)), 12)
    label_column = column.replace("mask", "label", 1)
    if label is None:
        if len(set(map(str, structures))) > 1:
            each = "to `each` for one lesion per value, " if column == "mask" else ""
            raise BctError(
                f"The {column} holds several values: {choices}. Set the sheet's `{label_column}` column to one of "
                f"them, {each}or to `all` for their union."
            )
        return structures
    chosen = [one for one in structures if one.name and str(one) == label] or [
        one
        for one in structures
        if one.name.strip().casefold() == label.strip().casefold()
        or one.value == label
        or _same_number(one.value, label)
    ]
    if not chosen:
        raise BctError(f"The {column} has no label {label!r}; it holds {choices}. Correct the `{label_column}` column.")
    if len(set(map(str, chosen))) > 1:
        raise BctError(
            f"The label {label!r} fits several structures: {some_of(chosen)}. Write one in full, as {chosen[0]}, "
            "or join several with +."
        )
    return chosen


def _same_number(value: str, label: str) -> bool:
    try:
        return float(value) == float(label) or (abs(float(value)) < 1 and abs(float(label) / float(value) - 1) < 0.01)
    except (ValueError, ZeroDivisionError):
        return False


def _paint(result: Array, drawn: Drawn, image: Phases, note: Note, column: str) -> int:
    """Add the drawing to `result`, and count the drawing's voxels that lie inside the image."""
    stored = image.stored[0]
    if same_grid(drawn.grid, image.grid) or _matches_by_index(drawn, stored, column):
        result[drawn.region] |= drawn.voxels
        return int(np.count_nonzero(drawn.voxels))
    marked = drawn.grid.crop(drawn.region).with_array(drawn.voxels)
    matrix = index_map(marked, stored.grid)[2::-1]
    centres = matrix[:, 2::-1] @ np.array(np.nonzero(marked.array)) + matrix[:, 3:]
    # A coarse voxel on the image's edge may have its centre beyond it.
    half = np.abs(matrix[:, :3]).sum(axis=1) / 2
    reach = np.maximum(half, 0.5)[:, None] + 1e-3
    inside = ((centres >= -reach) & (centres <= np.array(result.shape)[:, None] - 1 + reach)).all(axis=0)
    if not inside.any():
        return 0
    low = np.maximum(np.floor(centres.min(axis=1) - half), 0).astype(int)
    high = np.ceil(centres.max(axis=1) + half).astype(int) + 1
    z, y, x = map(slice, low.tolist(), high.tolist())
    moved = resample(marked, stored.grid.crop((z, y, x)), nearest=True).array
    if not moved.any():
        raise BctError(f"The {column} is so small that it covers no voxel's centre in the image. Draw it on the image.")
    if not same_lattice(marked, stored.grid):
        note(f"The {column} was resampled onto the image's grid from {describe_grid(drawn.grid)}.")
    result[z, y, x] |= moved
    return int(inside.sum())


def _matches_by_index(drawn: Drawn, image: Phase, column: str) -> bool:
    """Pictures have no position, and match by index. A volume that lost its position is never guessed at."""
    mask = drawn.grid
    same_size = mask.array.shape == image.grid.array.shape
    both = f"The image has {describe_grid(image.grid)}; the {column} has {describe_grid(mask)}."
    if not (drawn.placed and image.placed):
        if not same_size:
            raise BctError(f"{both} Without a position in both files, they must be of one size.")
        return True
    if same_size and _is_same_picture(mask, image.grid):
        return True
    if same_size and _has_no_geometry(mask) != _has_no_geometry(image.grid) and not _fills(mask, image.grid):
        raise BctError(
            f"{both} One of them was saved without its geometry (1 mm voxels at the origin), so they overlap only "
            "by chance. Save it again with the other's geometry."
        )
    return False


def _is_same_picture(a: Volume, b: Volume) -> bool:
    """A 2D file has no depth, so it matches a lone slice that has the same pixels at any depth."""
    has_no_depth = any(one.origin[2] == 0 and one.spacing[2] == 1 for one in (a, b))
    in_plane = np.allclose(a.affine[:2, [0, 1, 3]], b.affine[:2, [0, 1, 3]], rtol=1e-4, atol=1e-4)
    return len(a.array) == 1 and has_no_depth and in_plane


def _has_no_geometry(grid: Volume) -> bool:
    return grid.spacing == (1, 1, 1) and not any(grid.origin)


def _fills(mask: Volume, image: Volume) -> bool:
    """Whether the two grids have the same middle, as flipped copies of one grid do."""
    middle = np.append((np.array(mask.array.shape[::-1]) - 1) / 2, 1)
    return bool(np.abs(index_map(mask, image) @ middle - middle).max() < 0.5)
