import gzip
import struct
import subprocess
import sys
import tracemalloc
import zlib

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image
from scipy.spatial.transform import Rotation

from bctk.errors import BctError
from bctk.imaging.resample import same_grid
from bctk.imaging.volume import Volume
from bctk.readers import images
from bctk.readers.images import read_series, write_volume
from tests.images.build import ORIGIN, SPACING, blob, itk, lesion_of, save, slices, voxels, write


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.nhdr", "a.mha", "a.mhd", "a.hdr", "é ü.nii.gz"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
def test_volumes_come_back_as_itk_reads_them(tmp_path, name, dtype):
    direction = tuple(Rotation.from_euler("xyz", [20, 5, 100], degrees=True).as_matrix().ravel())
    volume = Volume(voxels().astype(dtype), SPACING, ORIGIN, direction)
    write_volume(volume, tmp_path / name)
    (read,) = read_series(tmp_path / name).phases
    assert read.array.dtype == dtype
    np.testing.assert_array_equal(read.array, volume.array)
    np.testing.assert_array_equal(read.affine, Volume.from_itk(sitk.ReadImage(str(tmp_path / name))).affine)
    assert same_grid(read, volume)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha"])
@pytest.mark.parametrize("join", [sitk.JoinSeries, sitk.Compose])
def test_a_4d_file_is_its_phases_in_any_order_of_use(tmp_path, name, join):
    arrays = [voxels(seed) for seed in range(3)]
    phases = read_series(save(join([itk(array) for array in arrays]), tmp_path / name)).phases
    assert len(phases) == 3
    for index in (2, 0, 1):
        np.testing.assert_array_equal(phases[index].array, arrays[index])
        assert same_grid(phases[index], Volume(arrays[0], SPACING, ORIGIN))


def test_nifti_keeps_nan_and_infinity(tmp_path):
    array = voxels().astype(np.float32)
    array[2, 5, 6:8] = np.nan, np.inf
    np.testing.assert_array_equal(read_series(save(array, tmp_path / "a.nii.gz")).phases[0].array, array)


def test_nifti_scaling_is_applied(tmp_path):
    content = bytearray(save(voxels(), tmp_path / "a.nii").read_bytes())
    struct.pack_into("<2f", content, 112, 2e-6, -0.5)
    (tmp_path / "a.nii").write_bytes(content)
    np.testing.assert_allclose(read_series(tmp_path / "a.nii").phases[0].array, voxels() * 2e-6 - 0.5, rtol=1e-6)


def test_big_endian_nifti(tmp_path):
    header = bytearray(352)
    struct.pack_into(">i36x8h14x2h2x8ff", header, 0, 348, 3, 24, 20, 6, 1, 1, 1, 1, 4, 16, 1, *SPACING, 0, 0, 0, 0, 352)
    header[344:347] = b"n+1"
    (tmp_path / "a.nii").write_bytes(header + voxels().astype(">i2").tobytes())
    array = read_series(tmp_path / "a.nii").phases[0].array
    assert array.dtype.isnative
    np.testing.assert_array_equal(array, voxels())


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha", "a.png"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.8])
def test_a_cut_off_file_is_named(tmp_path, name, kept):
    path = save(itk(voxels().astype(np.uint16))[:, :, 0] if "png" in name else voxels(), tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(BctError, match=f"{name} cannot be read"):
        read_series(path).phases[0]


def test_a_wrong_checksum_is_noticed(tmp_path):
    content = bytearray(gzip.compress(save(voxels(shape=(20, 99, 99)), tmp_path / "a.nii").read_bytes(), 0))
    content[-100] ^= 1
    (tmp_path / "b.nii.gz").write_bytes(content)
    with pytest.raises(BctError, match="cannot be read"):
        read_series(tmp_path / "b.nii.gz").phases[0]


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "LA", "P", "I;16"])
def test_pictures_are_grey_and_take_the_sheets_spacing(tmp_path, mode):
    grey = (voxels()[0] % 256).astype(np.uint8)
    Image.fromarray(grey).convert(mode).save(tmp_path / "a.PNG", dpi=(300, 300))
    image = lesion_of(image=tmp_path / "a.PNG", spacing="0.08").image()
    np.testing.assert_array_equal(image.array, grey[None])
    assert image.spacing == (0.08, 0.08, 1)


def test_a_files_own_spacing_wins_and_says_so(tmp_path):
    lesion = lesion_of(image=save(voxels(), tmp_path / "a.nrrd"), spacing="3 3 3")
    assert lesion.image().spacing == pytest.approx(SPACING)
    assert "own spacing" in lesion.notes[0]


def test_the_sheets_spacing_reaches_image_and_mask(tmp_path):
    image, mask = (save(Volume(one).to_itk(), tmp_path / f"{n}.nii") for n, one in enumerate((voxels(), blob())))
    lesion = lesion_of(image=image, mask=mask, spacing="0.5 0.6 3")
    assert lesion.image().spacing == lesion.mask.spacing == (0.5, 0.6, 3)
    np.testing.assert_array_equal(lesion.mask.array, blob())
    for too_few in ("0.5", "0.5 0.6"):
        with pytest.raises(BctError, match="distance between slices"):
            lesion_of(image=image, spacing=too_few).image()


def test_phase_files_are_ordered_by_their_times_and_put_on_one_grid(tmp_path):
    late = save(sitk.Flip(itk(voxels(2)), [False, True, True]), tmp_path / "late.nrrd")
    files = [late, save(voxels(0), tmp_path / "pre.nrrd"), save(voxels(1), tmp_path / "early.nrrd")]
    series = lesion_of(image=files, phase_times="400 -60 90").series()
    assert series.times_s == (-60, 90, 400)
    np.testing.assert_array_equal([phase.array for phase in series.phases], [voxels(seed) for seed in range(3)])
    with pytest.raises(BctError, match="2 values for 3"):
        lesion_of(image=files, phase_times="0 90").series()


def test_the_default_phase_is_the_first_after_every_baseline(tmp_path):
    files = [save(voxels(seed), tmp_path / f"{seed}.nrrd") for seed in range(4)]
    np.testing.assert_array_equal(lesion_of(image=files, phase_times="-90 -30 30 90").image().array, voxels(2))
    np.testing.assert_array_equal(lesion_of(image=files).image().array, voxels(1))


def test_only_what_is_used_is_read(tmp_path):
    files = [save(voxels(seed), tmp_path / f"{seed}.nii") for seed in range(3)]
    files[0].write_bytes(files[0].read_bytes()[:1000])
    lesion = lesion_of(image=files, image_t2=tmp_path / "gone.nii", mask=save(blob(), tmp_path / "mask.nii"))
    assert "image_t2" in lesion.sequences
    np.testing.assert_array_equal(lesion.image().array[lesion.mask.array], voxels(1)[blob() > 0])
    with pytest.raises(BctError, match=r"gone\.nii does not exist"):
        lesion.series("t2")


def test_a_long_series_is_not_held_whole(tmp_path, monkeypatch):
    array = voxels(shape=(20, 100, 100))
    monkeypatch.setattr(images, "_KEPT_BYTES", 2 * array.nbytes)
    phases = read_series(save(sitk.JoinSeries([itk(array + n) for n in range(12)]), tmp_path / "a.nii")).phases
    tracemalloc.start()
    corners = [int(phase.array[0, 0, 0]) for _ in range(2) for phase in phases]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert corners == [array[0, 0, 0] + n for n in range(12)] * 2
    assert peak < 5 * array.nbytes


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_too_many_voxels_are_refused_from_the_header_under_caps_on_memory_and_time(tmp_path):
    nifti = bytearray(save(voxels(), tmp_path / "a.nii").read_bytes())
    struct.pack_into("<3h", nifti, 42, 30_000, 30_000, 30_000)
    (tmp_path / "a.nii").write_bytes(nifti)
    nrrd = "NRRD0004\ntype: short\ndimension: 4\nsizes: 999 999 999 999\nendian: little\nencoding: raw\n\n"
    (tmp_path / "a.nrrd").write_text(nrrd)
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    png = bytearray((tmp_path / "a.png").read_bytes())
    struct.pack_into(">2I", png, 16, 90_000, 90_000)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    write(slices(voxels()[:1], Rows=60_000, Columns=60_000), tmp_path / "large")
    write(slices(voxels()[:1], NumberOfFrames=2_000_000_000), tmp_path / "long")
    script = """
import resource, sys
from bctk.errors import BctError
from bctk.readers.images import read_series
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for path in sys.argv[1:]:
    try:
        read_series(path).phases[0]
    except BctError as error:
        print(error)
"""
    paths = [str(tmp_path / name) for name in ("a.nii", "a.nrrd", "a.png", "large", "long")]
    done = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True, timeout=120)
    assert ["limit" in line for line in done.stdout.splitlines()] == [True] * 5, done.stderr


def test_workers_open_lesions_without_pandas():
    script = "import sys, bctk.readers.lesions; print({'pandas', 'SimpleITK', 'pydicom', 'scipy'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


def test_nifti_axes_may_be_rounded_but_not_sheared(tmp_path):
    def skewed(by):
        nifti = bytearray(save(voxels(), tmp_path / "a.nii").read_bytes())
        struct.pack_into("<h", nifti, 252, 0)  # No qform to fall back on.
        struct.pack_into("<f", nifti, 284, by)
        (tmp_path / "a.nii").write_bytes(nifti)
        return tmp_path / "a.nii"

    volume = read_series(skewed(2e-4)).phases[0]
    np.testing.assert_array_equal(volume.array, voxels())
    assert same_grid(volume, Volume(voxels(), SPACING, ORIGIN))
    with pytest.raises(BctError, match=r"3\.2° from square"):
        read_series(skewed(0.05))


def test_a_nifti_that_was_unpacked_but_not_renamed(tmp_path):
    path = save(voxels(), tmp_path / "a.nii").rename(tmp_path / "a.nii.gz")
    np.testing.assert_array_equal(read_series(path).phases[0].array, voxels())
