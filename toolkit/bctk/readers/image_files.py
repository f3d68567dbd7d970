"""NIfTI, NRRD, MetaImage and pictures."""

import math
import os
import struct
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip, isal_zlib

from bctk.arrays import Array
from bctk.errors import BctError
from bctk.imaging.volume import Volume
from bctk.readers.phase import Phase, empty_grid, luminance

PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
VOLUMES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", ".hdr", ".img")
_PIECE_BYTES = 1 << 18
_SQUARE_UP, _MOST_SKEW_DEG = "ITK_NIFTI_SFORM_PERMISSIVE", 0.5
_NIFTI_TYPES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"}


def open_image_file(path: Path, as_labels: bool = False) -> list[Phase]:
    """The file's volumes. Colours become grey levels or, with `as_labels`, one number for each colour."""
    with reading(path):
        if path.name.lower().endswith(PICTURES):
            return [_open_picture(path, as_labels)]
        return _open_volumes(path, as_labels)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report a library's failure to read a file as the file's fault."""
    try:
        yield
    except (RuntimeError, OSError, EOFError, ValueError, struct.error, isal_zlib.error) as error:
        # ITK puts its own source file and line first, and the cause last.
        cause = (str(error).strip() or type(error).__name__).splitlines()[-1].rstrip(".")
        raise BctError(f"{path.name} cannot be read: {cause}. Copy or export it again.") from error


def _open_volumes(path: Path, as_labels: bool) -> list[Phase]:
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    _read_header(reader, path)
    axes, size = reader.GetDimension(), (*reader.GetSize(), 1)
    components = reader.GetNumberOfComponents()
    is_bytes = reader.GetPixelID() == sitk.sitkVectorUInt8
    colour = is_bytes and components in {3, 4} and size[2] == 1 and not _segment_names(reader, 0)
    count = math.prod(size[3:]) * (1 if colour else components)
    direction, shared = np.eye(3), min(axes, 3)
    direction[:shared, :shared] = np.reshape(reader.GetDirection(), (axes, axes))[:shared, :shared]
    spacing, origin = (*reader.GetSpacing(), 1.0)[:3], (*reader.GetOrigin(), 0.0)[:3]
    grid = empty_grid(path.name, size[2::-1], spacing, origin, direction.ravel().tolist(), count)

    @cache
    def whole() -> Array:
        with reading(path):
            return np.asarray(_ItkVoxels(reader.Execute())).reshape(-1, *grid.array.shape, components)

    def through_itk(index: int) -> Array:
        if colour:
            return (_colour_codes if as_labels else luminance)(whole()[index])
        return np.ascontiguousarray(whole()[index // components, ..., index % components])

    read = _nifti_reader(path, grid, count) or through_itk
    return [Phase(grid, partial(read, index), label_names=_segment_names(reader, index)) for index in range(count)]


def _read_header(reader: Any, path: Path) -> None:
    """ITK refuses a NIfTI whose axes are not exactly square, which rounding alone can cause."""
    try:
        reader.ReadImageInformation()
    except RuntimeError as error:
        if "orthonormal" not in str(error):
            raise
        os.environ[_SQUARE_UP] = "ON"
        try:
            reader.ReadImageInformation()
        finally:
            del os.environ[_SQUARE_UP]
        axes = np.array([reader.GetMetaData(f"srow_{name}").split()[:3] for name in "xyz"], float)
        axes /= np.linalg.norm(axes, axis=0)
        if (skew := np.degrees(np.arcsin(np.abs(axes.T @ axes - np.eye(3)).max()))) > _MOST_SKEW_DEG:
            raise BctError(f"The axes of {path.name} are {skew:.1f}° from square. Resample it and its mask.") from None


class _ItkVoxels:
    """Lends an image's memory to NumPy, and keeps the image alive meanwhile."""

    def __init__(self, image: Any) -> None:
        import SimpleITK as sitk

        self.image = image
        view = sitk.GetArrayViewFromImage(image).__array_interface__
        self.__array_interface__ = view | {"data": (view["data"][0], False)}


def _nifti_reader(path: Path, grid: Volume, count: int) -> Callable[[int], Array] | None:
    """Reads one volume at a time straight into place. ITK would hold the file twice, and turn NaN into zero."""
    name = path.name.lower()
    if not name.endswith((".nii", ".nii.gz")):
        return None
    with path.open("rb") as file:  # Browsers unpack a download and keep its name.
        stream: Any = igzip.open(path) if file.read(2) == b"\x1f\x8b" else path.open("rb")

    def read(index: int) -> Array:
        array = np.empty(grid.array.shape, order + _NIFTI_TYPES[code])
        with reading(path):
            stream.seek(max(int(offset), 352) + index * array.nbytes)
            # In pieces, because unpacking goes through a buffer as large as the request.
            content = array.reshape(-1).view(np.uint8)
            pieces = (content[start : start + _PIECE_BYTES] for start in range(0, array.nbytes, _PIECE_BYTES))
            if sum(map(stream.readinto, pieces)) != array.nbytes:
                raise EOFError("it ends before its last voxel")
            if index == count - 1:
                stream.read(1)  # Reaching the end verifies gzip's checksum.
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        if slope and math.isfinite(slope + intercept) and (slope, intercept) != (1, 0):
            array = array.astype(np.result_type(array.dtype, np.float32), copy=False)
            array *= slope
            array += intercept
        return array

    weakref.finalize(read, stream.close)
    header = stream.read(348)
    order = "<" if header[:4] == struct.pack("<i", 348) else ">"
    header_size, code, offset, slope, intercept = struct.unpack_from(order + "i66xh36x3f", header)
    return read if header_size == 348 and code in _NIFTI_TYPES else None


def _segment_names(reader: Any, layer: int) -> dict[float, str]:
    """The names that 3D Slicer keeps in a .seg.nrrd."""
    names = {}
    for key in reader.GetMetaDataKeys():
        if key.startswith("Segment") and key.endswith("_LabelValue"):
            segment = key.removesuffix("LabelValue")
            if int(reader.GetMetaData(segment + "Layer")) == layer:
                names[float(reader.GetMetaData(key))] = reader.GetMetaData(segment + "Name")
    return names


def _open_picture(path: Path, as_labels: bool) -> Phase:
    from PIL import Image, ImageSequence

    def read() -> Array:
        with reading(path), Image.open(path) as picture:
            return np.stack([_pixels(page, as_labels) for page in ImageSequence.Iterator(picture)])

    try:
        with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning), Image.open(path) as head:
            shape = (getattr(head, "n_frames", 1), head.height, head.width)
    except (Image.DecompressionBombWarning, Image.DecompressionBombError):
        raise BctError(f"{path.name} is past the limit of {Image.MAX_IMAGE_PIXELS:,} pixels in a picture.") from None
    # A picture's dots per inch describe printing, not the patient.
    return Phase(empty_grid(path.name, shape), read, placed=False)


def _pixels(page: Any, as_labels: bool) -> Array:
    numbered = as_labels and page.mode == "P" and not any(page.getpalette()[:3]) and "transparency" not in page.info
    if page.mode == "1":
        return np.asarray(page.convert("L"))
    if numbered or page.mode.startswith(("I", "F")) or page.mode == "L":
        array = np.asarray(page)
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    return _colour_codes(np.asarray(page.convert("RGBA"))) if as_labels else np.asarray(page.convert("L"))


def _colour_codes(colours: Array) -> Array:
    """Zero where black or transparent; a grey's level; otherwise the colour as the number 0xRRGGBB."""
    red, green, blue = (colours[..., channel].astype(np.int32) for channel in range(3))
    codes = np.where((red == green) & (green == blue), red, red << 16 | green << 8 | blue)
    if colours.shape[-1] == 3:
        return codes
    opaque = colours[..., 3] > 0
    codes *= opaque
    # A lesion painted black on a transparent sheet shows in the opacity alone.
    return codes if codes.any() or opaque.all() else opaque.astype(np.int32)
