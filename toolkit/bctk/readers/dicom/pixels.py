"""From frames to voxel values, each frame with its own pixel type and rescaling."""

import tempfile
import warnings
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
import pydicom
from pydicom.pixels import get_decoder, iter_pixels

from bctk.arrays import Array
from bctk.errors import BctError
from bctk.readers.dicom.headers import Frame
from bctk.readers.image_files import reading
from bctk.readers.phase import luminance

_PIXEL_MODULE = (
    "SamplesPerPixel PhotometricInterpretation PlanarConfiguration NumberOfFrames Rows Columns BitsAllocated "
    "BitsStored HighBit PixelRepresentation PixelData"
)


def read_voxels(frames: Sequence[Frame], factor: float = 1) -> Array:
    """The frames as slices, times `factor`. Unscaled values keep their stored type."""
    scales = [
        (factor * (frame.number("RescaleSlope") or 1), factor * (frame.number("RescaleIntercept") or 0))
        for frame in frames
    ]
    types = {_stored_type(frame) for frame in frames}
    if set(scales) != {(1, 0)}:
        types.add(np.dtype(np.float32))
    voxels = np.empty((len(frames), frames[0].tags["Rows"], frames[0].tags["Columns"]), np.result_type(*types))
    by_file = sorted(range(len(frames)), key=lambda at: (str(frames[at].path), frames[at].index))
    for path, group in groupby(by_file, key=lambda at: frames[at].path):
        places = list(group)
        with reading(path):
            read = _read_plain if _is_plain(frames[places[0]]) else _decode
            read([frames[at] for at in places], [voxels[at] for at in places])
    for plane, (slope, intercept) in zip(voxels, scales, strict=True):
        if (slope, intercept) != (1, 0):
            plane *= slope
            plane += intercept
    return voxels


def _stored_type(frame: Frame) -> np.dtype[np.generic]:
    size = max(int(frame.number("BitsAllocated") or 16) // 8, 1)
    if size not in {1, 2, 4, 8}:
        raise BctError(f"{frame.path.name} has pixels of {size} bytes, which DICOM does not allow. Export it again.")
    # Floating-point pixel data alone has no pixel representation.
    kind = {0: "u", 1: "i"}.get(frame.tags.get("PixelRepresentation", -1), "f" if size >= 4 else "u")
    return np.dtype(f"<{kind}{size}")


def _is_plain(frame: Frame) -> bool:
    grey = frame.tags.get("SamplesPerPixel", 1) == 1 and "PALETTE" not in frame.text("PhotometricInterpretation")
    return frame.offset is not None and grey and frame.tags.get("BitsAllocated", 16) >= 8


def _read_plain(frames: Sequence[Frame], planes: Sequence[Array]) -> None:
    stored_type = _stored_type(frames[0])
    unused_bits = stored_type.itemsize * 8 - frames[0].tags.get("BitsStored", 64)
    with frames[0].path.open("rb", buffering=0) as file:
        for frame, plane in zip(frames, planes, strict=True):
            stored = plane if plane.dtype == stored_type else np.empty(plane.shape, stored_type)
            file.seek((frame.offset or 0) + frame.index * stored.nbytes)
            if file.readinto(stored.data) != stored.nbytes:
                raise EOFError("it ends before its last pixel")
            if unused_bits > 0 and stored_type.kind == "u":
                stored &= (1 << frame.tags["BitsStored"]) - 1
            elif unused_bits > 0:
                stored <<= unused_bits
                stored >>= unused_bits
            if stored is not plane:
                plane[:] = stored


def _decode(frames: Sequence[Frame], planes: Sequence[Array]) -> None:
    with warnings.catch_warnings(action="ignore"):
        dataset = pydicom.dcmread(frames[0].path, force=True)
        if not any(keyword in dataset for keyword in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
            raise EOFError("it has no pixels")
        syntax = dataset.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian).value
        indices = [frame.index for frame in frames]
        twelve_bit_jpeg = syntax == pydicom.uid.JPEGExtended12Bit and dataset.BitsStored > 8
        if get_decoder(syntax).is_available and not twelve_bit_jpeg:
            decoded = iter_pixels(dataset, indices=indices)
        else:
            decoded = iter(_decode_with_gdcm(dataset)[indices])
        for plane, pixels in zip(planes, decoded, strict=True):
            if dataset.get("PhotometricInterpretation") == "PALETTE COLOR":
                pixels = pydicom.pixels.apply_color_lut(pixels, dataset)
                pixels = pixels >> max(8 * (pixels.itemsize - plane.itemsize), 0)
            plane[:] = luminance(pixels) if pixels.ndim == 3 else pixels


def _decode_with_gdcm(dataset: pydicom.Dataset) -> Array:
    """Lossless JPEG, which pydicom decodes only with GPL code. GDCM gets the bare pixels, so it rescales nothing."""
    import SimpleITK as sitk

    bare = pydicom.Dataset({dataset[key].tag: dataset[key] for key in _PIXEL_MODULE.split() if key in dataset})
    if bare.PhotometricInterpretation == "MONOCHROME1":
        bare.PhotometricInterpretation = "MONOCHROME2"
    bare.SOPClassUID = pydicom.uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    bare.SOPInstanceUID = pydicom.uid.generate_uid()
    bare.file_meta = pydicom.dataset.FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pixels.dcm")
        bare.save_as(path, enforce_file_format=True)
        decoded: Array = sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))
    return decoded
