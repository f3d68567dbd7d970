"""Reading images beside SimpleITK, and the memory that a large DCE exam needs."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import SimpleITK as sitk

from bctk.imaging.volume import Volume
from bctk.readers.cases import open_lesion, read_cases
from bctk.readers.dicom import headers
from bctk.readers.images import read_series, write_volume
from benchmarks.timing import Row, best_time, public_data, ratio_row
from tests.images.build import ORIGIN, SPACING, slices, unpack_exams, write

_PEAK_MEMORY = """
import resource, sys
from bctk.plugin import CaseExtractor, create
from bctk.readers.cases import read_cases
from bctk.report.inspection import check_case, open_lesion
(case,) = read_cases(sys.argv[1]).cases
assert check_case(case).findings.phases == 8
create(CaseExtractor, "kinetics").extract(open_lesion(case))
if sys.platform == "linux":  # There, ru_maxrss starts from the parent's.
    print(1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
else:
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if data := public_data():
            unpack_exams(data, folder)
            yield _dicom_row("UCSF-BR-06, 256×256×60 × 3", [folder / "UCSF-BR-06/image_dce_3dfgre_orig"])
            yield _dicom_row("Duke 153, 448×448×28 × 5", sorted(folder.glob("Breast_MRI_153/*/*dyn*")))
        yield from _large_exam(folder)


def _dicom_row(exam: str, folders: Sequence[Path]) -> Row:
    (case,) = read_cases(pd.DataFrame({"id": ["a"], "image": [list(folders)]})).cases

    def ours() -> list[Volume]:
        headers._parse.cache_clear()
        return list(read_series(case.sources["image"]).phases)

    def peer() -> list[sitk.Image]:
        return [sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(one))) for one in folders]

    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    return ratio_row(f"Load DICOM: {exam}", best_time(ours), "SimpleITK's series reader", best_time(peer), 1)


def _large_exam(folder: Path) -> Iterator[Row]:
    z, y, x = np.ogrid[:200, :512, :512]
    mask = (z - 50) ** 2 + (y - 200) ** 2 + (x - 300) ** 2 < 20**2
    tissue = np.random.default_rng(0).integers(180, 220, mask.shape, np.int16)
    for phase in range(8):
        signal = tissue + mask * np.int16(min(phase, 2) * 150 - 5 * phase)
        write(slices(signal, phase, AcquisitionTime=f"10{phase:02}00"), folder / "exam" / str(phase))
    yield _dicom_row("simulated, 512×512×200 × 8", sorted((folder / "exam").iterdir()))

    files = {"image": folder / "image.nii.gz", "mask": folder / "mask.nii.gz"}
    for path, array in zip(files.values(), (signal, mask), strict=True):
        write_volume(Volume(array[:100], SPACING, ORIGIN), path)
    (case,) = read_cases(pd.DataFrame([{"id": "a", **files}])).cases
    ours = best_time(lambda: ((lesion := open_lesion(case)).image(), lesion.mask))
    peer = best_time(lambda: [sitk.ReadImage(str(path)) for path in files.values()])
    yield ratio_row("Load a 512×512×100 .nii.gz and align its mask", ours, "SimpleITK, reading only", peer, 1)

    (folder / "cases.csv").write_text("id,image,mask\na,exam,mask.nii.gz\n")
    command = [sys.executable, "-c", _PEAK_MEMORY, str(folder / "cases.csv")]
    peak = int(subprocess.run(command, capture_output=True, check=True).stdout) / 1e9
    work = "Peak memory: check and kinetics, 512×512×200 × 8 DICOM"
    yield Row(work, f"{peak:.2f} GB", target=f"under 2 GB: {'met' if peak < 2 else 'missed'}")
