import json

import pandas as pd
import pytest
from click.testing import CliRunner

import bctk
from bctk.cli.main import main

RUNS = ("subtype-rgcn", "subtype-gbdt", "relapse-svm")


def commands(output):
    return [line for line in output.splitlines() if line.startswith("$ bct ")]


def predictions(folder):
    return [pd.read_csv(folder / "runs" / run / "predictions.csv") for run in RUNS]


def test_the_demo_finds_the_planted_signal_and_repeats_from_python(repo, monkeypatch, capsys):
    monkeypatch.setenv("BCT_REPO", str(repo))
    result = CliRunner().invoke(main, ["demo", "--jobs", "1"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    folder = repo.parent / "bct-demo"
    assert list(repo.parent.iterdir()) == [folder]
    assert {line.split()[2] for line in commands(result.stdout)} == {"import", "extract", "fit", "compare"}
    for run in RUNS:
        metrics = json.loads((folder / "runs" / run / "metrics.json").read_text())
        assert metrics["n_patients"] == 160
        assert 0.6 < metrics["auc_macro"] < 0.97, run
        assert "simulated" in (folder / "runs" / run / "report.html").read_text().lower()

    first = predictions(folder)
    pages = bctk.demo(jobs=1)
    assert commands(capsys.readouterr().out) == commands(result.stdout)
    assert [str(page) for page in pages] == result.stdout.splitlines()[-4:]
    assert all(page.is_file() for page in pages)
    for before, after in zip(first, predictions(folder), strict=True):
        pd.testing.assert_frame_equal(before, after)


def test_the_seed_decides_the_cohort_and_every_table_says_simulated(tmp_path):
    def tables(seed):
        bctk.demo(tmp_path, seed=seed, run=lambda step: None)
        names = ("clinical.csv", "mutations.maf", "expression.tsv", "cases.csv")
        return [(tmp_path / "simulated" / name).read_text() for name in names]

    for first, other in zip(tables(0), tables(1), strict=True):
        assert first != other
        assert "SIMULATED" in first


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "simulated").mkdir()
    with pytest.raises(bctk.BctError, match="already holds other files"):
        bctk.demo(tmp_path)
    assert [path.name for path in tmp_path.rglob("*")] == ["simulated"]
