"""Small images, masks and DICOM exams with known contents."""

import tarfile

import numpy as np
import pandas as pd
import pydicom
import SimpleITK as sitk
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid

from bctk.imaging.volume import Volume
from bctk.readers.cases import open_lesion, read_cases

SHAPE = (6, 20, 24)
SPACING = (0.7, 0.9, 2.0)
ORIGIN = (-31.4, 12.3, 40.5)
STUDY = "1.2.826.0.1.3680043.8.498.1"


def voxels(seed=0, shape=SHAPE):
    return np.random.default_rng(seed).integers(1, 1000, shape).astype(np.int16)


def blob():
    """No flip or swap of axes maps it onto itself."""
    mask = np.zeros(SHAPE, np.uint8)
    mask[1:4, 3:9, 5:16] = 1
    mask[1, 9:12, 5:8] = 1
    return mask


def itk(array, spacing=SPACING, origin=ORIGIN):
    return Volume(array, spacing, origin).to_itk()


def save(image, path):
    sitk.WriteImage(itk(image) if isinstance(image, np.ndarray) else image, str(path))
    return path


def lesion_of(**cells):
    (case,) = read_cases(pd.DataFrame([{"patient_id": "p", **cells}])).cases
    return open_lesion(case)


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


def unpack_exams(data, folder):
    """The two real DCE exams of the public data."""
    for archive in (data / "mri").glob("*.tar.xz"):
        with tarfile.open(archive) as packed:
            packed.extractall(folder, filter="data")
    return folder


def dataset(**tags):
    made = Dataset()
    for keyword, value in tags.items():
        if value is not None:
            setattr(made, keyword, value)
    return made


def instance(**tags):
    identity = {"PatientID": "P1", "PatientName": "Doe^Jane", "PatientBirthDate": "19570623", "StudyDate": "20200314"}
    uids = {"StudyInstanceUID": STUDY, "SOPClassUID": MRImageStorage, "SOPInstanceUID": generate_uid()}
    made = dataset(**identity | uids | {"Modality": "MR", "AccessionNumber": "ACC4471"} | tags)
    made.file_meta = FileMetaDataset()
    made.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    return made


def pixel_tags(array):
    return {
        "Rows": array.shape[-2],
        "Columns": array.shape[-1],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": array.itemsize * 8,
        "BitsStored": array.itemsize * 8,
        "HighBit": array.itemsize * 8 - 1,
        "PixelRepresentation": int(array.dtype.kind == "i"),
        "PixelData": array.tobytes(),
    }


def position(z):
    return [*ORIGIN[:2], ORIGIN[2] + SPACING[2] * z]


def slices(array, number=1, first=1, downwards=False, uid=None, **tags):
    """One dataset for each slice of `array`, which is indexed upwards in the patient."""
    shared = {
        "SeriesInstanceUID": uid or generate_uid(),
        "SeriesNumber": number,
        "ImageType": ["ORIGINAL", "PRIMARY", "M"],
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": [SPACING[1], SPACING[0]],
        "SliceThickness": SPACING[2],
        "RepetitionTime": 5,
        "EchoTime": 2,
        "FlipAngle": 12,
    }
    order = range(len(array))[:: -1 if downwards else 1]
    return [
        instance(**shared | pixel_tags(array[z]) | {"InstanceNumber": at, "ImagePositionPatient": position(z)} | tags)
        for at, z in enumerate(order, first)
    ]


def one_series(arrays, each=None, **tags):
    """Several volumes in one series; `each` has every volume's own tags."""
    uid, each = generate_uid(), each or [{}] * len(arrays)
    return [
        one
        for at, (array, own) in enumerate(zip(arrays, each, strict=True))
        for one in slices(array, uid=uid, **{"first": 1 + at * len(array)} | tags | own)
    ]


def write(datasets, folder):
    """File names say nothing of the order."""
    folder.mkdir(parents=True, exist_ok=True)
    held = len(list(folder.iterdir()))
    for name, one in zip(np.random.default_rng(0).permutation(len(datasets)), datasets, strict=True):
        pydicom.dcmwrite(folder / f"IM{held + name}", one, enforce_file_format=True)
    return folder


def geometry_groups(spacing=SPACING):
    measures = dataset(PixelSpacing=[spacing[1], spacing[0]], SliceThickness=spacing[2])
    orientation = dataset(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])
    return [dataset(PixelMeasuresSequence=[measures], PlaneOrientationSequence=[orientation])]


def seg(masks, fractional=False, **tags):
    """A SEG of the non-empty slices of each named mask, downwards, with no reference to any series."""
    kept = [(n, z) for n, mask in enumerate(masks.values()) for z in range(len(mask))[::-1] if mask[z].any()]
    frames = np.array([list(masks.values())[n][z] for n, z in kept], np.uint8)
    pixels = pixel_tags(frames)
    if not fractional:
        pixels |= {"BitsAllocated": 1, "BitsStored": 1, "HighBit": 0, "PixelData": pydicom.pixels.pack_bits(frames)}
    return instance(
        **pixels | tags,
        Modality="SEG",
        SOPClassUID=pydicom.uid.SegmentationStorage,
        SeriesInstanceUID=generate_uid(),
        SeriesNumber=300,
        NumberOfFrames=len(kept),
        SegmentationType="FRACTIONAL" if fractional else "BINARY",
        MaximumFractionalValue=255 if fractional else None,
        SegmentSequence=[dataset(SegmentNumber=n, SegmentLabel=name) for n, name in enumerate(masks, 1)],
        SharedFunctionalGroupsSequence=geometry_groups(),
        PerFrameFunctionalGroupsSequence=[
            dataset(
                PlanePositionSequence=[dataset(ImagePositionPatient=position(z))],
                SegmentIdentificationSequence=[dataset(ReferencedSegmentNumber=n + 1)],
            )
            for n, z in kept
        ],
    )


def rtstruct(structures):
    """Each named structure is rectangles (z, y0, y1, x0, x1) that enclose those voxels, ends included."""

    def contour(z, y0, y1, x0, x1):
        corners = [(x0 - 0.5, y0 - 0.5), (x1 + 0.5, y0 - 0.5), (x1 + 0.5, y1 + 0.5), (x0 - 0.5, y1 + 0.5)]
        points = np.array([(x, y, z) for x, y in corners]) * SPACING + ORIGIN
        return dataset(ContourGeometricType="CLOSED_PLANAR", ContourData=points.round(3).ravel().tolist())

    return instance(
        Modality="RTSTRUCT",
        SOPClassUID=pydicom.uid.RTStructureSetStorage,
        SeriesInstanceUID=generate_uid(),
        StructureSetROISequence=[dataset(ROINumber=n, ROIName=name) for n, name in enumerate(structures, 1)],
        ROIContourSequence=[
            dataset(ReferencedROINumber=n, ContourSequence=[contour(*one) for one in own])
            for n, own in enumerate(structures.values(), 1)
        ],
    )


def enhancing_ball(radius_mm=7.0, core_mm=0.0, shape=(20, 48, 48), seed=0):
    """Three phases of a ball that enhances by 150% in tissue that enhances by 10%, and the ball."""
    z, y, x = np.ogrid[tuple(slice(size) for size in shape)]
    distance = np.sqrt(((z - 9) * SPACING[2]) ** 2 + ((y - 20) * SPACING[1]) ** 2 + ((x - 26) * SPACING[0]) ** 2)
    ball, rng = distance <= radius_mm, np.random.default_rng(seed)
    gain = np.where(ball & (distance >= core_mm), 1.5, 0.1)
    return [(200 * (1 + gain * share) + rng.normal(0, 5, shape)).astype(np.int16) for share in (0, 1, 0.9)], ball
