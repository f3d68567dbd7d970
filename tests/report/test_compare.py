import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import bctk
from bctk.cli.compare import compare
from bctk.errors import BctError
from bctk.evaluation.bootstrap import spread
from bctk.evaluation.comparison import Scored, delong, holm
from bctk.evaluation.metrics import headline
from bctk.evaluation.saved_run import read_predictions, read_record
from bctk.readers.tables import write_table
from tests.report.runs import predictions, record

TWO = ("no", "yes")
# The 43 complete cases of DeLong, DeLong and Clarke-Pearson (Biometrics, 1988), as in the SAS/STAT guide's example
# "Comparing Receiver Operating Characteristic Curves": albumin, total protein, Krebs-Goplerud score, failure.
OVARIAN = """
3.0 5.8 10 0  3.2 6.3 5 1  3.9 6.8 3 1  2.8 4.8 6 0  3.2 5.8 3 1  0.9 4.0 5 0  2.5 5.7 8 0  1.6 5.6 5 1
3.8 5.7 5 1  3.7 6.7 6 1  3.2 5.4 4 1  3.8 6.6 6 1  4.1 6.6 5 1  3.6 5.7 5 1  4.3 7.0 4 1  3.6 6.7 4 0
2.3 4.4 6 1  4.2 7.6 4 0  4.0 6.6 6 0  3.5 5.8 6 1  3.8 6.8 7 1  3.0 4.7 8 0  4.5 7.4 5 1  3.7 7.4 5 1
3.1 6.6 6 1  4.1 8.2 6 1  4.3 7.0 5 1  4.3 6.5 4 1  3.2 5.1 5 1  2.6 4.7 6 1  3.3 6.8 6 0  1.7 4.0 7 0
3.7 6.1 5 1  3.3 6.3 7 1  4.2 7.7 6 1  3.5 6.2 5 1  2.9 5.7 9 0  2.1 4.8 7 1  2.8 6.2 8 0  4.0 7.0 7 1
3.3 5.7 6 1  3.7 6.9 5 1  3.6 6.6 5 1
"""


@pytest.fixture
def save(tmp_path):
    def save(name, table, classes=TWO, **changes):
        folder = tmp_path / name
        folder.mkdir(parents=True)
        (folder / "run.json").write_text(record(table, classes, **changes).model_dump_json())
        write_table(table, folder / "predictions.csv")
        return folder

    return save


def test_delong_gives_the_published_example(save):
    albumin, protein, score, outcome = np.array(OVARIAN.split(), dtype=float).reshape(-1, 4).T
    tests = {"albumin": albumin / 10, "score": 1 - score / 10, "protein": protein / 10}
    aucs, covariance = delong(outcome == 1, np.array(list(tests.values())))
    assert aucs.round(4).tolist() == [0.7366, 0.7258, 0.6478]
    assert np.sqrt(covariance.diagonal()).round(4).tolist() == [0.0927, 0.1028, 0.1]

    table = pd.DataFrame({"patient_id": range(43), "repeat": 0, "fold": 0, "truth": np.take(TWO, outcome.astype(int))})
    ranking = bctk.compare(*(save(name, table.assign(p_no=1 - p, p_yes=p)) for name, p in tests.items()))
    assert ranking["run"].tolist() == list(tests)
    second = ranking.loc[1, ["difference", "difference_low", "difference_high", "p"]]
    assert second.tolist() == pytest.approx([-0.0108, -0.1976, 0.1761, 0.9102], abs=5e-5)


def test_delong_and_the_paired_bootstrap_agree_on_repeated_folds():
    first, second = (Scored.of(predictions(n=300, repeats=3, noise_seed=seed), TWO, 0) for seed in (1, 2))
    assert first.test == "DeLong"
    assert first.minus(second) == pytest.approx(spread(first.draws - second.draws, n_folds=5), rel=0.07)


def test_holm_by_hand():
    corrected = holm(np.array([0.04, 0.01, 0.03, 0.005, np.nan]))
    assert corrected == pytest.approx([0.09, 0.04, 0.09, 0.025, np.nan], nan_ok=True)


@pytest.mark.parametrize(
    ("classes", "survival", "key", "test"),
    [
        (TWO, False, "auc_macro", "DeLong"),
        (("a", "b", "c"), False, "auc_macro", "paired bootstrap"),
        (TWO, True, "c_index", "paired bootstrap"),
    ],
)
def test_runs_are_ranked_and_only_a_real_lead_counts(save, tmp_path, classes, survival, key, test):
    good, weak = (predictions(classes, n=200, signal=signal, survival=survival) for signal in (1.5, 0.2))
    runs = save("weak", weak, classes), save("<b>good", good, classes), save("twin", good[::-1], classes)
    ranking = bctk.compare(runs[0], str(runs[1]), SimpleNamespace(folder=runs[2]), out=tmp_path / "page.html")
    assert ranking["run"].tolist() == ["<b>good", "twin", "weak"]
    assert ranking[key].tolist() == pytest.approx([headline(table, classes) for table in (good, good, weak)])
    assert ranking.attrs["test"] == test
    assert ranking.loc[1, "p_holm"] == 1
    assert ranking.loc[2, "p"] < ranking.loc[2, "p_holm"] < 0.001
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;good scores highest" in page
    assert "better than weak" in page
    assert "lead over twin could be chance" in page
    with pytest.raises(BctError, match="already exists"):
        bctk.compare(*runs, out=tmp_path / "page.html")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda table: table[table["patient_id"] != "0007"], r"different patients \(120 and 119; only one has 0007"),
        (
            lambda table: table.assign(truth=table["truth"].mask(table["patient_id"] == "0000", "yes")),
            "outcome differs",
        ),
        (lambda table: table.assign(fold=np.roll(table["fold"], 1)), "folds differ"),
        (lambda table: table[table["repeat"] == 0], "folds differ"),
        (lambda table: predictions(survival=True), "b predicts the time to relapse"),
    ],
)
def test_runs_that_do_not_match_are_refused_with_the_reason(save, change, reason):
    with pytest.raises(BctError, match=reason):
        bctk.compare(save("a", predictions()), save("b", change(predictions())))


def test_other_follow_up_times_are_another_target(save):
    table = predictions(survival=True)
    with pytest.raises(BctError, match="follow-up time differs"):
        bctk.compare(save("a", table), save("b", table.assign(duration=table["duration"] + 1)))


def test_runs_must_be_two_distinct_folders(save, tmp_path):
    run = save("one/run", predictions())
    for others, reason in [([], "at least two"), ([run / "."], "twice"), ([tmp_path], "no run.json")]:
        with pytest.raises(BctError, match=reason):
            bctk.compare(run, *others)
    other = save("two/run", predictions())
    assert bctk.compare(run, other)["run"].tolist() == [str(run), str(other)]
    with pytest.raises(BctError, match=r"must end in \.html"):
        bctk.compare(run, other, out=tmp_path / "table.csv")


def test_the_command_prints_the_ranking(save):
    runs = save("weak", predictions(signal=0.1)), save("good", predictions(signal=2))
    result = CliRunner().invoke(compare, list(map(str, runs)))
    assert [line.split()[:2] for line in result.stdout.splitlines()] == [["rank", "run"], ["1", "good"], ["2", "weak"]]
    assert "DeLong" in result.stderr


@pytest.mark.parametrize("classes", [("0", "01"), ("NA", "None"), ("+ve", "'=1+1"), ('a,"b"', "ü\nß")])
def test_saved_ids_and_classes_stay_text(save, classes):
    table = predictions(classes)
    table["patient_id"] = table["patient_id"].replace({"0001": "1e5", "0002": "NA", "0003": "@x"})
    table["predicted"] = table["truth"]
    pd.testing.assert_frame_equal(read_predictions(save("run", table, classes)), table, check_exact=True)


def test_a_newer_or_damaged_run_is_refused(save, tmp_path):
    run = save("run", predictions())
    (run / "predictions.csv").write_text("patient_id,repeat\n1,0\n")
    with pytest.raises(BctError, match="no column fold"):
        read_predictions(run)
    for text, reason in [(json.dumps({"format": 99}), "format 99"), ("{", "damaged"), ("[]", "damaged")]:
        (run / "run.json").write_text(text)
        with pytest.raises(BctError, match=reason):
            read_record(run)
    with pytest.raises(BctError, match="no folder"):
        read_record(tmp_path / "absent")
