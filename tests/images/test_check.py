import base64
import io
import re

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from click.testing import CliRunner
from PIL import Image

import bctk
from bctk.cli.check import check
from bctk.imaging.volume import Volume
from bctk.report.overlay import YELLOW, draw_overlay
from tests.images.build import ORIGIN, SPACING, blob, itk, save, voxels

EXPECTED = {
    "no file": ("failed", "does not exist"),
    "empty": ("failed", "is empty"),
    "one voxel": ("failed", "one voxel"),
    "line": ("failed", "a line of voxels"),
    "swapped": ("failed", "swapped"),
    "t2 elsewhere": ("failed", "image_t2 covers 0%"),
    "bad box": ("failed", "does not fit in the image"),
    "two faults": ("failed", "several values.*image_t2: .*does not exist"),
    "holed": ("warning", "1 of the lesion's voxels are NaN"),
    "inverted": ("warning", "inverted"),
    "coarse": ("warning", r"pixel spacing \(mm\) is 4"),
    "dim": ("warning", "mean signal"),
    "reversed": ("warning", "changes by -50% at phase 1.*2 phase"),
    "twin": ("warning", "very same as those of <b>twin"),
    "<b>twin": ("warning", "very same as those of twin"),
}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("cohort"), []

    def add(name, image=None, **cells):
        n = len(rows)
        files = {"image": voxels(n) if image is None else image, "mask": blob(), "image_t2": voxels()} | cells
        paths = {
            key: one if isinstance(one, str) else save(one, folder / f"{key}{n}.nrrd").name
            for key, one in files.items()
        }
        rows.append({"patient_id": name, **paths})

    dot, line, holed = 0 * blob(), 0 * blob(), voxels(90).astype(float)
    dot[2, 5, 5], line[2, 5, 5:9], holed[2, 5, 6] = 1, 1, np.nan
    for n in range(4):
        add(f"fine{n}")
    add("no file", "gone.nii")
    add("empty", mask=0 * blob())
    add("one voxel", mask=dot)
    add("line", mask=line)
    add("swapped", blob())
    add("t2 elsewhere", image_t2=itk(voxels(), origin=(500, 0, 0)))
    add("bad box", box="0 0 0 99 9 2")
    add("two faults", mask=blob() + dot, image_t2="gone.nii")
    add("holed", holed)
    add("inverted", mask=1 - blob())
    add("coarse", itk(voxels(91), (4, 4, 2)), mask=itk(blob(), (4, 4, 2)), image_t2=itk(voxels(), (4, 4, 2)))
    add("dim", voxels(92) / 1e5)
    add("reversed", sitk.JoinSeries([itk(voxels(93) * 2), itk(voxels(93))]))
    add("twin", voxels(94))
    add("<b>twin", voxels(94))
    pd.DataFrame(rows).to_csv(folder / "cases.csv", index=False)
    return folder, bctk.check(folder / "cases.csv", folder / "check.html", jobs=1).set_index("patient_id")


@pytest.mark.parametrize("name", EXPECTED)
def test_each_fault_is_found(cohort, name):
    row = cohort[1].loc[name]
    status, pattern = EXPECTED[name]
    assert row["status"] == status
    assert re.search(pattern, row["problems" if status == "failed" else "warnings"])


def test_sound_cases_are_measured_and_not_flagged(cohort):
    fine = cohort[1].filter(like="fine", axis=0)
    assert fine["status"].tolist() == ["ok"] * 4
    assert fine["volume_mm3"].tolist() == pytest.approx([blob().sum() * np.prod(SPACING)] * 4)


def test_the_contact_sheet_shows_failures_first_and_escapes_ids(cohort):
    page = (cohort[0] / "check.html").read_text()
    assert re.findall(r'<article class="(\w+)', page) == ["failed"] * 8 + ["warning"] * 7 + ["ok"] * 4
    assert "&lt;b&gt;twin" in page
    assert "<b>twin" not in page
    assert page.count("<polyline") == 1
    pictures = re.findall(r"data:image/jpeg;base64,([^\"]+)", page)
    assert len([Image.open(io.BytesIO(base64.b64decode(one))).size for one in pictures]) == 18


def test_the_command_exits_with_one_if_a_case_fails(cohort, tmp_path):
    result = CliRunner().invoke(check, [str(cohort[0] / "cases.csv"), "--out", str(tmp_path / "a.html"), "--jobs", "1"])
    assert result.exit_code == 1
    assert "19 lesion(s): 4 ok, 7 with warnings, 8 failed." in result.stdout


def test_the_outline_surrounds_the_lesion_however_the_files_are_stored():
    image, mask = Volume(blob() * 100, SPACING, ORIGIN), Volume(blob() > 0, SPACING, ORIGIN)
    picture = np.asarray(draw_overlay(image, [(mask, YELLOW)]))
    whole = picture[20:190, 20:220]
    outline, bright = np.argwhere((whole == YELLOW).all(axis=2)), np.argwhere((whole > 128).all(axis=2))
    np.testing.assert_allclose(
        [outline.min(axis=0), outline.max(axis=0)], [bright.min(axis=0), bright.max(axis=0)], atol=2
    )
    image, mask = (
        Volume.from_itk(sitk.Flip(sitk.PermuteAxes(one.to_itk(), [1, 0, 2]), [True] * 3)) for one in (image, mask)
    )
    np.testing.assert_array_equal(draw_overlay(image, [(mask.with_array(mask.array > 0), YELLOW)]), picture)
