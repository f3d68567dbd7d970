"""DICOM SEG and RTSTRUCT, placed by their positions in the patient. References to a series are never needed."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from bctk.arrays import Array, Floats
from bctk.errors import BctError, some_of
from bctk.imaging.volume import Volume, bounding_region
from bctk.readers.case import Source
from bctk.readers.dicom.acquisitions import SAME_POSITION_MM, pixel_spacing
from bctk.readers.dicom.exam import acquisitions_in, open_dicom, select
from bctk.readers.dicom.headers import Frame, frame_tags
from bctk.readers.image_files import reading
from bctk.readers.masks import Drawn, Structure, label_structures
from bctk.readers.phase import empty_grid


@contextmanager
def _opened(path: Path) -> Iterator[None]:
    with reading(path), warnings.catch_warnings(action="ignore"):
        try:
            yield
        except (AttributeError, KeyError, IndexError, TypeError) as error:
            raise ValueError(f"a tag that it needs is missing or malformed ({error})") from error


def open_structures(source: Source, merged: bool) -> list[Structure]:
    """The structures of a SEG or RTSTRUCT, or the values of a DICOM series that serves as a label image."""
    found = acquisitions_in(source.path)
    found = [select(found, source)] if source.series else found
    files = [one.frames[0].path for one in found if one.frames[0].text("Modality") in {"SEG", "RTSTRUCT"}]
    if not files:
        return label_structures(open_dicom([source], "mask", lambda text: None), merged)
    if len(files) > 1:
        raise BctError(f"{source.path.name} holds several masks: {some_of(file.name for file in files)}. Name one.")
    with _opened(files[0]):
        dataset = pydicom.dcmread(files[0], force=True)
        names = _names(dataset)
        if dataset.Modality == "SEG":
            frames = [Frame(files[0], at, tags, None) for at, tags in enumerate(frame_tags(dataset))]
            empty_grid(files[0].name, (1, dataset.Rows, dataset.Columns), phases=len(frames))
            draw = partial(_draw_segment, files[0], dataset, frames)
        else:
            draw = partial(_draw_contours, files[0], dataset)
    return [Structure(str(number), name, partial(draw, number)) for number, (name, _) in names.items()]


def structure_names(path: Path) -> dict[int, tuple[str, str]]:
    """Each structure's name, and what its codes say that it is, by number."""
    with _opened(path):
        return _names(pydicom.dcmread(path, stop_before_pixels=True, force=True))


def _names(dataset: Any) -> dict[int, tuple[str, str]]:
    if dataset.Modality == "SEG":
        return {
            int(segment.SegmentNumber): (
                str(segment.get("SegmentLabel") or ""),
                " ".join(code.get("CodeMeaning", "") for code in segment.get("SegmentedPropertyTypeCodeSequence", ())),
            )
            for segment in dataset.SegmentSequence
            if segment.SegmentNumber != dataset.get("PixelPaddingValue", 0)
        }
    types = {one.ReferencedROINumber: one.RTROIInterpretedType for one in dataset.get("RTROIObservationsSequence", ())}
    return {
        int(roi.ROINumber): (str(roi.get("ROIName") or ""), types.get(roi.ROINumber) or "")
        for roi in dataset.StructureSetROISequence
        if _contours(dataset, roi.ROINumber)
    }


def _draw_segment(path: Path, dataset: Any, frames: Sequence[Frame], number: int, image: Volume) -> Drawn | None:
    with _opened(path):
        label_map = dataset.SegmentationType == "LABELMAP"
        own = [frame for frame in frames if label_map or frame.tags.get("ReferencedSegmentNumber", number) == number]
        pixels = dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)[[frame.index for frame in own]]
    # Fractions are cut at one half. Some writers declare a maximum of 255 and then store ones.
    top = dataset.get("MaximumFractionalValue") or 1 if pixels.max(initial=0) > 1 else 1
    planes = pixels == number if label_map else pixels >= top / 2
    if not planes.any():
        return None
    cosines = own[0].vector("ImageOrientationPatient", 6)
    if not cosines or not all(frame.vector("ImagePositionPatient", 3) for frame in own):
        if len(own) > 1:
            raise BctError(f"The frames of {path.name} have no position in the patient. Export it again.")
        return _cropped(empty_grid(path.name, planes.shape), planes, placed=False)
    normal = np.cross(cosines[:3], cosines[3:])
    positions = np.array([frame.tags["ImagePositionPatient"] for frame in own])
    origin = positions[(positions @ normal).argmin()]
    depths = (positions - origin) @ normal
    step = _slice_step(depths, own[0], float(np.abs(normal @ image.affine[:3, :3]).max()), path)
    slices = (depths / step).round().astype(int)
    spacing = pixel_spacing(own[0]) if "PixelSpacing" in own[0].tags else image.spacing[:2]
    direction = np.column_stack([cosines[:3], cosines[3:], normal]).ravel().tolist()
    grid = empty_grid(path.name, (slices.max() + 1, *planes.shape[1:]), (*spacing, step), origin, direction)
    voxels = np.zeros(grid.array.shape, bool)
    for index, plane in zip(slices, planes, strict=True):
        voxels[index] |= plane
    return _cropped(grid, voxels)


def _slice_step(depths: Floats, frame: Frame, image_step: float, path: Path) -> float:
    """The SEG's own slice distance. Its frames cannot tell it, as empty ones are left out."""
    declared = sorted(abs(value) for key in ("SpacingBetweenSlices", "SliceThickness") if (value := frame.number(key)))
    gaps = np.diff(np.sort(depths))
    smallest = sorted(gaps[gaps > SAME_POSITION_MM])[:1]
    like_image = not declared or (0.9 * declared[0] <= image_step * 1.35 and declared[-1] >= 0.9 * image_step)
    for step in ([image_step] if like_image else []) + declared + smallest:
        if np.abs(depths / step - (depths / step).round()).max() < 0.1:
            return float(step)
    raise BctError(f"The frames of {path.name} are unevenly spaced. Export the segmentation on the image's grid.")


def _cropped(grid: Volume, voxels: Array, placed: bool = True) -> Drawn:
    region = bounding_region(voxels)
    return Drawn(grid, region, voxels[region], placed)


def _contours(dataset: Any, number: int) -> list[Any]:
    return [
        contour
        for roi in dataset.get("ROIContourSequence", ())
        if roi.ReferencedROINumber == number
        for contour in roi.get("ContourSequence", ())
        if contour.ContourGeometricType.startswith("CLOSED")
    ]


def _draw_contours(path: Path, dataset: Any, number: int, image: Volume) -> Drawn | None:
    """Voxels whose centres lie inside an odd number of a slice's contours, so that an inner contour is a hole."""
    from skimage.measure import grid_points_in_poly

    to_index = np.linalg.inv(image.affine)[2::-1]
    with _opened(path):
        points = [np.array(contour.ContourData, float).reshape(-1, 3) for contour in _contours(dataset, number)]
    outlines = [one @ to_index[:, :3].T + to_index[:, 3] for one in points]
    axis = int(np.max([np.ptp(outline, axis=0) for outline in outlines], axis=0).argmin())
    if max(np.abs(outline[:, axis] - outline[0, axis].round()).max() for outline in outlines) > 0.25:
        raise BctError(
            f"The contours of {path.name} do not lie in the image's slices: they were drawn on another series. "
            "Put that series in `image`, or export the structure as a SEG or a label image."
        )
    low = np.floor(np.concatenate(outlines).min(axis=0)).astype(int)
    shape = (np.ceil(np.concatenate(outlines).max(axis=0)).astype(int) - low + 1).tolist()
    origin = (image.affine @ (*low[::-1], 1))[:3].tolist()
    grid = empty_grid(path.name, shape, image.spacing, origin, image.direction)
    voxels = np.zeros(shape, bool)
    for outline in outlines:
        plane = np.moveaxis(voxels, axis, 0)[round(outline[0, axis]) - low[axis]]
        # Rounding keeps a contour drawn through voxel centres on them.
        plane ^= grid_points_in_poly(plane.shape, np.delete(outline - low, axis, axis=1).round(3))
    return _cropped(grid, voxels) if voxels.any() else None
