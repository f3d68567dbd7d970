import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import SimpleITK as sitk

import bctk
from bctk.extraction.workers import Workers
from tests.cohorts import install, install_probes, labels_of, write_cases


@pytest.fixture
def sheet(repo, site):
    install_probes(site)
    return write_cases(".")


def rewrite(path, change):
    voxels = sitk.GetArrayFromImage(sitk.ReadImage(path))
    sitk.WriteImage(sitk.GetImageFromArray(change(voxels)), path)


def test_only_new_and_changed_cases_are_computed(sheet, tmp_path):
    log = tmp_path / "computed"

    def extract():
        log.write_text("")
        table = bctk.extract("mean", log=str(log))
        return table.attrs["view"], len(log.read_text().splitlines()), table

    *first, table = extract()
    assert first == ["mean@1", 6]
    assert table["mean"][0] == pytest.approx(sitk.GetArrayFromImage(sitk.ReadImage("0.nrrd"))[2:-2, 2:-2, 2:-2].mean())
    pd.read_csv(sheet)[::-1].to_csv(sheet, index=False)
    assert extract()[:2] == ("mean@1", 0)
    rewrite("2.nrrd", lambda voxels: voxels + 1)
    *second, changed = extract()
    assert second == ["mean@2", 1]
    np.testing.assert_allclose(changed["mean"] - table["mean"], [0, 0, 1, 0, 0, 0], atol=1e-4)
    write_cases(".", n=8)
    assert extract()[:2] == ("mean@3", 2)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("", "ZeroDivisionError: no good"),
        ("--trouble crash", "crashed"),
        ("--trouble hang --timeout 8", "stopped after 8 s"),
        ("--trouble greed --memory 1", "over 1 GB"),
    ],
)
def test_one_bad_case_fails_alone(sheet, bct, flags, reason):
    rewrite("1.nrrd", np.negative)
    assert reason in bct(f"extract mean --out table.csv {flags}", status=1).stderr
    assert len(pd.read_csv("table.csv")) == 5
    [failure] = bctk.manifest("mean").failed
    assert failure.case == "S0_0001"
    assert reason in bct("features show mean").stdout


def test_a_missing_file_is_tried_again_and_nothing_is_stored_if_all_fail(sheet, bct):
    Path("mask.nrrd").rename("away")
    assert "Every case failed" in bct("extract mean", status=2).stderr
    assert labels_of() == []
    Path("away").rename("mask.nrrd")
    assert "6 rows" in bct("extract mean").stdout


def test_maps_stay_in_their_folder_whatever_the_ids(sheet, bct):
    pd.read_csv(sheet)[:2].assign(patient_id=["../up", ".."]).to_csv(sheet, index=False)
    bct("extract mean --maps maps --map-format nrrd")
    maps = sorted(Path("maps").glob("*/double.nrrd"))
    assert len(maps) == 2
    total = sum(sitk.GetArrayFromImage(sitk.ReadImage(path)) for path in maps)
    np.testing.assert_allclose(total, 2 * sum(sitk.GetArrayFromImage(sitk.ReadImage(f"{n}.nrrd")) for n in (0, 1)))


def test_a_broken_package_is_reported_and_stops_nothing(sheet, site, bct):
    install(site, "aaa_broken", "import a_package_that_is_not_there")
    thief = "from bctk.plugin import hookimpl\n@hookimpl\ndef register_modellers(register):\n"
    install(site, "aaa_thief", thief + "    register('gbdt', 'os:getcwd')\n    register('lazy', 'nowhere:Thing')")
    listed = bctk.plugins().set_index("package")
    assert "a_package_that_is_not_there" in listed.loc["aaa_broken", "summary"]
    assert "'gbdt' is taken by bctk" in bct("plugins").stdout
    assert "failed to load" in bct("fit lazy", status=2).stderr
    assert "6 rows" in bct("extract mean").stdout


def test_the_example_package_installs_and_runs(repo, site, bct):
    example = Path(__file__).parents[2] / "plugins/example"
    command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--offline", "--no-cache", "--no-deps"]
    subprocess.run([*command, "--no-build-isolation", "--target", site, example], check=True)
    write_cases(".")
    assert "How far into the lesion" in bct("extract rim --help").stdout
    assert "--width-mm: Input should be greater than 0" in bct("extract rim --width-mm -1", status=2).stderr
    bct("extract rim --width-mm 1 --out rim.csv")
    image = sitk.GetArrayFromImage(sitk.ReadImage("0.nrrd"))
    assert pd.read_csv("rim.csv")["core_mean"][0] == pytest.approx(image[3:-3, 3:-3, 3:-3].mean())


@pytest.mark.parametrize(
    "line", ["--help", "plugins", "features list", "extract --help", "fit --help", "import --help"]
)
def test_help_and_listings_import_nothing_heavy(sheet, line):
    bctk.import_table(pd.DataFrame({"patient_id": ["a"], "age": [50]}), name="clinical")
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "bctk", *line.split()], capture_output=True, text=True
    )
    assert result.returncode == 0
    imported = {row.rpartition("|")[2].strip() for row in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"feast", "torch", "pandas", "sklearn", "SimpleITK", "numba"}


def test_a_worker_that_grows_is_kept():
    def grow(_):
        sys.modules.setdefault("ballast", np.ones(2**26))
        time.sleep(1.1)
        return os.getpid()

    first, second, third = (pid for _, pid in Workers(1).attempt(grow, range(3), ""))
    assert first == second == third != os.getpid()
    psutil.Process(first).kill()
    assert isinstance(next(Workers(1).attempt(abs, [-1], ""))[1], int)


def test_common_flags_go_before_or_after_any_command(sheet, bct):
    common = "--repo elsewhere --jobs 1 --seed 3 --device cpu"
    bct(f"{common} import table cases.csv --name before")
    bct(f"import table cases.csv --name after {common}")
    assert (labels_of("elsewhere"), labels_of()) == (["after@1", "before@1"], [])
