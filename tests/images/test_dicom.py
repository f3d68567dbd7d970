import io
import shutil
import struct

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

from bctk.errors import BctError
from bctk.imaging.resample import same_grid
from bctk.imaging.volume import Volume
from bctk.readers.images import read_series
from tests.images import build
from tests.images.build import ORIGIN, SPACING, blob, dataset, lesion_of, one_series, slices, voxels, write

PHASES = [voxels(seed) for seed in range(3)]
CLOCKS = ["101000", "101200", "101330.5"]


def assert_phases(series, expected=PHASES):
    np.testing.assert_array_equal([phase.array for phase in series.phases], expected)


@given(seed=st.integers(0, 1000))
def test_oblique_geometry_and_values_agree_with_itk(tmp_path_factory, seed):
    axes = Rotation.random(random_state=seed).as_matrix().round(8)
    files = slices(voxels()[:3], ImageOrientationPatient=axes.T[:2].ravel().tolist())
    for z, one in enumerate(files):
        one.ImagePositionPatient = (ORIGIN + axes[:, 2] * 1.7 * z).round(5).tolist()
    folder = write(files, tmp_path_factory.mktemp("oblique"))
    expected = Volume.from_itk(sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))))
    (read,) = read_series(folder).phases
    np.testing.assert_allclose(read.affine, expected.affine, atol=1e-4)
    np.testing.assert_array_equal(read.array, expected.array)


def test_slices_count_in_instance_order_and_masks_still_match(tmp_path):
    image = write(slices(voxels(), downwards=True), tmp_path / "image")
    lesion = lesion_of(image=image, mask=build.save(blob(), tmp_path / "mask.nii.gz"))
    np.testing.assert_array_equal(lesion.image().array, voxels()[::-1])
    np.testing.assert_array_equal(lesion.mask.array, blob()[::-1])
    assert (lesion.series().flip_angle_deg, lesion.series().repetition_time_s) == (12, 0.005)


@pytest.mark.parametrize(
    ("each", "times"),
    [
        ([{}, {}, {}], None),
        ([{"AcquisitionTime": "101000"}] * 3, None),
        ([{"AcquisitionTime": clock, "first": 20 - 6 * n} for n, clock in enumerate(CLOCKS)], (-120, 0, 90.5)),
        ([{"AcquisitionTime": clock, "ContrastBolusStartTime": "101130"} for clock in CLOCKS], (-90, 30, 120.5)),
        ([{"AcquisitionTime": clock, "ContrastBolusStartTime": "000000"} for clock in CLOCKS], (-120, 0, 90.5)),
        ([{"AcquisitionTime": clock} for clock in ("235800", "235930", "000100")], (-90, 0, 90)),
        ([{"AcquisitionTime": "101000", "TriggerTime": ms} for ms in (0, 80_000, 150_000)], (-80, 0, 70)),
        ([{"TemporalPositionIdentifier": n, "first": 1} for n in (1, 2, 3)], None),
    ],
)
def test_phases_in_one_series(tmp_path, each, times):
    series = read_series(write(one_series(PHASES, each), tmp_path))
    assert_phases(series)
    assert series.times_s == times


def test_phases_interleaved_slice_by_slice(tmp_path):
    files = one_series(PHASES)
    for at, one in enumerate(files):
        one.InstanceNumber = at % 6 * 3 + at // 6 + 1
    assert_phases(read_series(write(files, tmp_path)))


def test_one_series_per_phase_is_ordered_by_time_not_by_name(tmp_path):
    for array, clock, name, number in zip(PHASES, CLOCKS, "cab", (9, 2, 5), strict=True):
        write(slices(array, number, AcquisitionTime=clock, downwards=name == "b"), tmp_path / name)
    for cell in (tmp_path, [tmp_path / name for name in "abc"]):
        lesion = lesion_of(image=cell)
        assert_phases(lesion.series())
        assert "counted from the first post-contrast phase" in lesion.notes[0]
    timed = lesion_of(image=tmp_path, phase_times="-100 20 110")
    assert (timed.series().times_s, timed.notes) == ((-100, 20, 110), [])


def test_the_sheets_times_order_series_that_have_none(tmp_path):
    folders = [write(slices(PHASES[n], n), tmp_path / str(n)) for n in (2, 0, 1)]
    assert_phases(lesion_of(image=folders, phase_times="400 -60 90").series())


def test_several_scans_before_contrast(tmp_path):
    for n, agent in enumerate([None, "", "Gadovist"]):
        write(slices(PHASES[n], n, AcquisitionTime=CLOCKS[n], ContrastBolusAgent=agent), tmp_path)
    np.testing.assert_array_equal(lesion_of(image=tmp_path).image().array, PHASES[2])


@pytest.mark.parametrize(
    ("kept", "other"),
    [
        ({"SeriesDescription": "WATER: Vibrant"}, {"SeriesDescription": "FAT: Vibrant"}),
        ({"SeriesDescription": "WATER: Vibrant"}, {"SeriesDescription": "InPhase: Vibrant"}),
        ({"ImageType": ["DERIVED", "PRIMARY", "WATER"]}, {"ImageType": ["ORIGINAL", "PRIMARY", "IN_PHASE"]}),
        ({"SeriesDescription": "visit T2 dyn FA 10"}, {"ImageType": ["DERIVED", "PRIMARY", "M", "MOCO"]}),
    ],
)
def test_other_reconstructions_of_a_phase_are_not_further_phases(tmp_path, kept, other):
    for n, options in enumerate([["FS"], ["FS", "MP_GEMS"], ["FS", "MP_GEMS"]]):
        shared = {"AcquisitionTime": CLOCKS[n], "ScanOptions": options}
        write(slices(voxels(9), n, **shared | other) + slices(PHASES[n], 10 + n, **shared | kept), tmp_path)
    assert_phases(read_series(tmp_path))


def test_each_slice_has_its_own_rescaling_and_type(tmp_path):
    files, expected = slices(voxels()), voxels().astype(float)
    files[1].RescaleSlope, files[1].RescaleIntercept = 0.25, -300
    expected[1] = expected[1] * 0.25 - 300
    expected[2], expected[3], expected[4] = expected[2] + 60_000, -expected[3], expected[4] % 256
    for z, dtype in ((2, np.uint16), (3, np.int16), (4, np.uint8)):
        files[z].update(build.pixel_tags(expected[z].astype(dtype)))
    assert_phases(read_series(write(files, tmp_path)), [expected])


@pytest.mark.parametrize("dtype", [np.uint16, np.int16])
def test_unused_high_bits_are_ignored(tmp_path, dtype):
    values = (voxels() - (500 if dtype == np.int16 else 0)).astype(dtype)
    stored = (values & 0x0FFF | 0x4000).astype(dtype)
    assert_phases(read_series(write(slices(stored, BitsStored=12, HighBit=11), tmp_path)), [values])


def lossless_jpeg(plane):
    """Predictor 1, with a five-bit Huffman code for each of the 17 sizes of difference (ITU-T T.81, annex H)."""
    values = plane.astype(int)
    predicted = np.column_stack([np.append(1 << 15, values[:-1, 0]), values[:, :-1]])
    bits = ""
    for difference in (values - predicted).ravel().tolist():
        size = abs(difference).bit_length()
        bits += f"{size:05b}" + (f"{(difference - (difference < 0)) % (1 << size):0{size}b}" if size else "")
    bits += "1" * (-len(bits) % 8)
    scan = int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\x00")
    frame = struct.pack(">HHB2H4B", 0xFFC3, 11, 16, *plane.shape, 1, 1, 0x11, 0)
    table = struct.pack(">HHB", 0xFFC4, 36, 0) + bytes([0] * 4 + [17] + [0] * 11 + list(range(17)))
    return b"\xff\xd8" + frame + table + struct.pack(">HH6B", 0xFFDA, 8, 1, 1, 0, 1, 0, 0) + scan + b"\xff\xd9"


@pytest.mark.parametrize(
    "syntax",
    [
        "ImplicitVRLittleEndian",
        "ExplicitVRBigEndian",
        "DeflatedExplicitVRLittleEndian",
        "RLELossless",
        "JPEGLSLossless",
        "JPEG2000Lossless",
        "JPEGLosslessSV1",
    ],
)
def test_every_transfer_syntax_gives_the_same_values(tmp_path, syntax):
    array = voxels().astype(np.uint16)
    files = slices(array, RescaleSlope=2, RescaleIntercept=1)
    for one, plane in zip(files, array, strict=True):
        if syntax in {"RLELossless", "JPEGLSLossless"}:
            one.compress(getattr(pydicom.uid, syntax))
        elif syntax.startswith("JPEG"):
            packed = lossless_jpeg(plane) if syntax.endswith("SV1") else jpeg_2000(plane)
            one.PixelData = pydicom.encaps.encapsulate([packed])
            one["PixelData"].VR, one["PixelData"].is_undefined_length = "OB", True
        elif "Big" in syntax:
            one.PixelData = plane.byteswap().tobytes()
        one.file_meta.TransferSyntaxUID = getattr(pydicom.uid, syntax)
    assert_phases(read_series(write(files, tmp_path / "series")), [array * 2 + 1])


def jpeg_2000(plane):
    file = io.BytesIO()
    Image.fromarray(plane).save(file, "JPEG2000", no_jp2=True)
    return file.getvalue()


@pytest.mark.parametrize("packing", [None, "RLELossless", "JPEGLosslessSV1"])
def test_enhanced_multi_frame(tmp_path, packing):
    order = [(phase, z) for z in range(6) for phase in (2, 0, 1)]
    frames = np.array([PHASES[phase][z] for phase, z in order], np.uint16)
    file = build.instance(
        **build.pixel_tags(frames),
        SOPClassUID=pydicom.uid.EnhancedMRImageStorage,
        NumberOfFrames=18,
        SharedFunctionalGroupsSequence=build.geometry_groups(),
        PerFrameFunctionalGroupsSequence=[
            dataset(
                PlanePositionSequence=[dataset(ImagePositionPatient=build.position(z))],
                FrameContentSequence=[dataset(FrameAcquisitionDateTime="20200314" + CLOCKS[phase])],
                PixelValueTransformationSequence=[dataset(RescaleSlope=phase + 1, RescaleIntercept=0)],
            )
            for phase, z in order
        ],
    )
    if packing == "RLELossless":
        file.compress(pydicom.uid.RLELossless)
    elif packing:
        file.PixelData = pydicom.encaps.encapsulate([lossless_jpeg(frame) for frame in frames])
        file["PixelData"].VR, file["PixelData"].is_undefined_length = "OB", True
        file.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLosslessSV1
    series = read_series(write([file], tmp_path) / "IM0")
    assert_phases(series, [array * (n + 1) for n, array in enumerate(PHASES)])
    assert series.times_s == (-120, 0, 90.5)
    assert same_grid(series.grid, Volume(voxels(), SPACING, ORIGIN))


@pytest.mark.parametrize(
    ("count", "lost", "message"),
    [
        (1, 3, r"missing between instance 3 \(.*44.5 mm\) and instance 5"),
        (3, 9, r"missing at instance 4 .* 2 image.* 3 elsewhere"),
        (3, 17, "missing at instance 6"),
    ],
)
def test_a_missing_slice_is_named(tmp_path, count, lost, message):
    files = one_series(PHASES[:count])
    del files[lost]
    with pytest.raises(BctError, match=message):
        read_series(write(files, tmp_path))


def test_a_phase_without_its_last_slice_is_not_dropped_or_padded(tmp_path):
    for n in range(3):
        write(slices(PHASES[n][: 5 if n == 1 else 6], n + 1, AcquisitionTime=CLOCKS[n]), tmp_path)
    with pytest.raises(BctError, match="series 2 has 5, and series 1 has 6"):
        read_series(tmp_path)


@pytest.mark.parametrize("doubled", [[2], range(6)])
@pytest.mark.parametrize("new_uid", [False, True])
def test_copies_of_slices_are_skipped(tmp_path, doubled, new_uid):
    files = slices(voxels())
    write(files, tmp_path)
    for one in files if new_uid else ():
        one.SOPInstanceUID = pydicom.uid.generate_uid()
    lesion = lesion_of(image=write([files[z] for z in doubled], tmp_path))
    assert_phases(lesion.series(), [voxels()])
    assert f"Skipped {len(doubled)} exact copies" in lesion.notes[0]


@pytest.mark.parametrize("first", [1, 7])
def test_a_doubled_slice_that_differs_is_named(tmp_path, first):
    with pytest.raises(BctError, match="a slice is doubled"):
        read_series(write(one_series(PHASES[:2], [{}, {"first": first}])[:7], tmp_path))


def test_localisers_and_strays_are_skipped(tmp_path):
    files = one_series(PHASES)
    sideways = {"ImageOrientationPatient": [0, 1, 0, 0, 0, -1], "first": 0}
    files += slices(voxels(8)[:1], uid=files[0].SeriesInstanceUID, **sideways)
    files += slices(voxels(9), 7, SeriesDescription="3-pl Loc")
    write(files, tmp_path)
    (tmp_path / "notes.txt").write_text("not an image")
    (tmp_path / "empty").touch()
    (tmp_path / "broken.dcm").write_bytes((tmp_path / "IM0").read_bytes()[:300])
    shutil.copy(tmp_path / "IM0", tmp_path / "._IM0")
    assert_phases(read_series(tmp_path))


def test_a_cut_off_slice_is_named(tmp_path):
    path = write(slices(voxels()), tmp_path) / "IM2"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(BctError, match="IM2 cannot be read"):
        read_series(tmp_path).phases[0]


def test_unrelated_series_need_a_choice(tmp_path):
    write(slices(PHASES[0], 3) + slices(PHASES[1], 8, FlipAngle=40), tmp_path)
    with pytest.raises(BctError, match=r"2 image series.*`#`"):
        read_series(tmp_path)
    assert_phases(lesion_of(image=f"{tmp_path}#8").series(), PHASES[1:2])
    with pytest.raises(BctError, match="put one of"):
        lesion_of(image=f"{tmp_path}#4").series()


def test_two_patients_are_never_phases_of_one_exam(tmp_path):
    folders = [write(slices(PHASES[n], n, PatientID=f"P{n}"), tmp_path / str(n)) for n in range(2)]
    for cell in (tmp_path, folders):
        with pytest.raises(BctError, match=r"2 exam|different patients"):
            lesion_of(image=cell).series()


@pytest.mark.parametrize("implicit", [False, True])
@pytest.mark.parametrize(
    ("maker", "tag", "kind", "spell"),
    [
        ("any", 0x00189087, "FD", float),
        ("SIEMENS", 0x0019100C, "IS", int),
        ("GE MEDICAL SYSTEMS", 0x00431039, "IS", lambda b: [b and b + 10**9, 8, 0, 0]),
        ("Philips Medical Systems", 0x20011003, "FL", float),
    ],
)
def test_b_values_of_each_maker(tmp_path, maker, tag, kind, spell, implicit):
    files = one_series(PHASES[::-1], Manufacturer=maker, EchoTime=70)
    for at, one in enumerate(files):
        one.add_new(tag, kind, spell((800, 200, 0)[at // 6]))
        if implicit:
            one.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    series = read_series(write(files, tmp_path))
    assert (series.b_values, series.times_s) == ((0, 200, 800), None)
    assert_phases(series)


def test_colour_ultrasound_with_its_own_scale(tmp_path):
    grey = voxels()[0].astype(np.uint8)
    region = dataset(PhysicalUnitsXDirection=3, PhysicalUnitsYDirection=3, PhysicalDeltaX=0.008, PhysicalDeltaY=0.009)
    colour = {"SamplesPerPixel": 3, "PhotometricInterpretation": "RGB", "PixelData": np.repeat(grey, 3).tobytes()}
    tags = build.pixel_tags(grey) | colour | {"PlanarConfiguration": 0, "SequenceOfUltrasoundRegions": [region]}
    Image.fromarray(blob()[1]).save(tmp_path / "mask.png")
    lesion = lesion_of(
        image=write([build.instance(Modality="US", **tags)], tmp_path / "us"), mask=tmp_path / "mask.png"
    )
    np.testing.assert_array_equal(lesion.image().array, grey[None])
    np.testing.assert_array_equal(lesion.mask.array, blob()[1:2])
    assert lesion.mask.spacing[:2] == pytest.approx((0.08, 0.09))


@pytest.fixture
def drawn(tmp_path):
    image = write(slices(voxels(), downwards=True), tmp_path / "image")
    mask = tmp_path / "mask"

    def read(file, label=None):
        shutil.rmtree(mask, ignore_errors=True)
        return lesion_of(image=image, mask=write([file], mask), label=label).mask.array[::-1]

    return read


def test_a_seg_of_some_slices_is_placed_by_position(drawn):
    sparse = blob()
    sparse[2], sparse[5, 0, :3] = 0, 1
    np.testing.assert_array_equal(drawn(build.seg({"Mass": sparse})), sparse)
    both = build.seg({"Mass": sparse, "Gland": 1 - sparse, "Unused": 0 * sparse})
    np.testing.assert_array_equal(drawn(both, "gland"), 1 - sparse)
    assert drawn(both, "all").all()
    with pytest.raises(BctError, match=r"1 \(Mass\), 2 \(Gland\)"):
        drawn(both)
    with pytest.raises(BctError, match="empty at label 3"):
        drawn(both, 3)


def test_a_fractional_seg_is_cut_at_one_half(drawn):
    np.testing.assert_array_equal(drawn(build.seg({"Mass": np.where(blob(), 128, 127)}, fractional=True)), blob())
    np.testing.assert_array_equal(drawn(build.seg({"Mass": blob()}, fractional=True)), blob())


def test_a_seg_of_thicker_slices_fills_those_between(drawn):
    thick = blob()
    thick[[0, 2, 3, 5]], thick[4] = 0, blob()[2]
    file = build.seg({"Mass": thick})
    file.SharedFunctionalGroupsSequence = build.geometry_groups((*SPACING[:2], 6))
    np.testing.assert_array_equal(drawn(file), thick[[1, 1, 1, 4, 4, 4]])


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_a_seg_written_by_highdicom(drawn, kind):
    import highdicom
    from pydicom.sr.codedict import codes

    blank = dict.fromkeys(["PatientSex", "StudyID", "StudyTime", "ReferringPhysicianName"], "")
    source = slices(voxels(), FrameOfReferenceUID="1.2.3", **blank)
    segment = highdicom.seg.SegmentDescription(1, "Mass", codes.SCT.Tissue, codes.SCT.Mass, "MANUAL")
    maker = dict.fromkeys(["manufacturer", "manufacturer_model_name", "software_versions", "device_serial_number"], "x")
    file = highdicom.seg.Segmentation(source, blob(), kind, [segment], "1.2.4", 9, "1.2.5", 1, **maker)
    np.testing.assert_array_equal(drawn(file), blob())


def test_an_rtstruct_with_a_hole_and_an_island(drawn):
    file = build.rtstruct(
        {"GTV": [(1, 2, 14, 3, 18), (1, 5, 11, 6, 15), (1, 7, 8, 9, 10), (2, 4, 6, 3, 9)], "Body": [(0, 0, 5, 0, 5)]}
    )
    expected = np.zeros_like(blob())
    expected[1, 2:15, 3:19], expected[1, 5:12, 6:16], expected[1, 7:9, 9:11], expected[2, 4:7, 3:10] = 1, 0, 1, 1
    np.testing.assert_array_equal(drawn(file, "gtv"), expected)


@pytest.mark.parametrize(("box", "message"), [((1.5, 2, 5, 2, 5), "another series"), ((9, 2, 5, 2, 5), r"\(0%\) lie")])
def test_contours_off_the_images_slices_fail(drawn, box, message):
    with pytest.raises(BctError, match=message):
        drawn(build.rtstruct({"GTV": [box]}))


@pytest.mark.parametrize(
    ("gains", "first"),
    [((1, 1.002, 0.999, 1.1, 1.2, 1.25), 3), ((1, 1.03, 1.2, 1.25), 1), ((1, 1, 1.005, 1.01), 1)],
    ids=["three baselines", "slow uptake", "drift alone"],
)
def test_baselines_that_no_tag_marks_are_not_taken_for_contrast(tmp_path, gains, first):
    for n, gain in enumerate(gains):
        array = np.rint(voxels() * gain).astype(np.int16)
        write(slices(array, n, downwards=n % 2, AcquisitionTime=f"101{n}00", ContrastBolusAgent="Gd"), tmp_path)
    series = read_series(tmp_path)
    assert series.first_post_contrast == first
    assert series.times_s[first] == 0


@pytest.mark.parametrize("implicit", [False, True])
def test_a_change_of_philips_scale_slope_is_not_enhancement(tmp_path, implicit):
    signal = voxels()
    for n, (scale, rescale) in enumerate([(8.0, 1.5), (2.0, 3.0)]):
        tags = {"Manufacturer": "Philips Medical Systems", "RescaleSlope": rescale, "RescaleIntercept": 0}
        made = slices((signal * (1 + n) * scale).astype(np.int16), n, AcquisitionTime=CLOCKS[n], **tags)
        for one in made:
            one.private_block(0x2005, "Philips MR Imaging DD 001", create=True).add_new(0x0E, "FL", scale)
            if implicit:
                one.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
        write(made, tmp_path)
    assert_phases(read_series(tmp_path), [6 * signal, 12 * signal])
