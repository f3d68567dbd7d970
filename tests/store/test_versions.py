import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bctk
from bctk.store.repo import open_repo
from tests.cohorts import QUICK, ids, install_probes, labels_of, measured_cohort, publish

FEAST = str(Path(sys.executable).with_name("feast"))


def frame(**columns):
    return pd.DataFrame({"patient_id": ["001", "1e5"], **columns})


def test_awkward_names_and_values_come_back_unchanged(repo):
    columns = {"a:b": [0.1, np.nan], "A:B": [1e300, 2.0], "rn": ["x'; DROP--", None], "entity_row_id": [1.0, 2.0]}
    columns |= {"values": [3.0, 4.0], "event_timestamp": ["é", "<b>"]}
    publish("Odd-Name", frame(**columns))
    pd.testing.assert_frame_equal(bctk.export("odd_name"), frame(**columns))


def test_same_input_is_the_same_version_and_becomes_the_newest_again(repo):
    made = [publish("v", frame(x=[value, 0.0])).label for value in (1.0, 2.0, 1.0)]
    assert made == ["v@1", "v@2", "v@1"]
    assert bctk.export("v")["x"][0] == 1
    assert bctk.export("v@2")["x"][0] == 2
    assert publish("v", frame(x=[3.0, 0.0])).label == bctk.manifest("v").label == "v@3"


@pytest.mark.parametrize(
    ("view", "message"), [("w", "no view named 'w'"), ("v@7", "has versions 1"), ("../v", "cannot name")]
)
def test_unknown_views_are_named(repo, view, message):
    publish("v", frame(x=[1.0, 2.0]))
    with pytest.raises(bctk.BctError, match=message):
        bctk.export(view)


def test_two_rows_for_one_key_store_nothing(repo):
    with pytest.raises(bctk.BctError, match="two rows for one key and time: a"):
        publish("v", pd.DataFrame({"patient_id": ["a", "a"], "x": [1.0, 2.0]}))
    assert labels_of() == []


def test_stock_feast_works_in_a_moved_repo(repo, tmp_path):
    publish("v", frame(x=[1.0, 2.0]))
    publish("v", frame(x=[5.0, 6.0]))
    publish("lesions", frame(lesion_id=["a", "b"], time=[-3.0, 40.0], x=[7.0, 8.0]))
    moved = tmp_path / "else where?"
    shutil.move(repo, moved)

    def feast(*words):
        return subprocess.run([FEAST, *words], cwd=moved, check=True, capture_output=True, text=True).stdout

    def versions(listing):
        return {line.split()[0] for line in listing.splitlines() if "__v" in line}

    assert versions(feast("feature-views", "list")) == {"v__v1", "v__v2", "lesions__v1"}
    feast("apply")
    feast("materialize", "1970-01-01T00:00:00", "2100-01-01T00:00:00")
    store = bctk.feast_store(moved)
    assert len(store.list_feature_views()) == 3
    assert store.get_online_features(["v__v2:values"], [{"patient_id": "1e5"}]).to_dict()["values"] == [[6.0]]
    online = store.get_online_features(["lesions__v1:values"], [{"patient_id": "001", "lesion_id": "a"}])
    assert online.to_dict()["values"] == [[7.0]]
    assert list(bctk.export("v@1", repo=moved)["x"]) == [1, 2]


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"not a database" * 99)])
def test_a_lost_or_damaged_registry_is_rebuilt(repo, harm):
    publish("v", frame(x=[1.0, 2.0]))
    harm(repo / "data/registry.db")
    assert list(bctk.export("v")["x"]) == [1, 2]
    assert [view.name for view in bctk.feast_store().list_feature_views()] == ["v__v1"]


def test_verify_finds_a_changed_byte(bct):
    publish("good", frame(x=[1.0, 2.0]))
    rows = open_repo().folder(publish("bad", frame(x=[1.0, 2.0]))) / "rows.parquet"
    assert "2 of 2" in bct("features verify").stdout
    rows.write_bytes(rows.read_bytes()[:-1] + b"?")
    shown = bct("features verify", status=1).stdout
    assert "bad@1" in shown
    assert "good@1" not in shown
    assert "verify" in bct("features export bad --out bad.csv", status=2).stderr


def test_a_newer_format_is_refused_by_name(repo):
    path = open_repo().folder(publish("v", frame(x=[1.0, 2.0]))) / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(bctk.BctError, match=r"store format 99.*Upgrade"):
        bctk.list_features()


def test_prune_keeps_what_runs_and_recipes_use(bct, site):
    install_probes(site)
    measured_cohort(seed=0)
    run = bctk.fit("centroid", **QUICK)
    measured_cohort(seed=1)
    bctk.extract("best", features="measures", target="outcome")
    measured_cohort(seed=2)
    measured_cohort(seed=3)
    before = labels_of()
    assert "measures@3" in bct("features prune").stdout
    assert labels_of() == before
    bct("features prune --yes")
    assert set(before) - set(labels_of()) == {"measures@3"}
    assert "measures__v3" not in [view.name for view in bctk.feast_store().list_feature_views()]
    shutil.rmtree(run.folder)
    assert list(bctk.prune(yes=True)["item"]) == ["measures@1"]
    assert len(bctk.export("measures@2")) == 90


def test_diff_names_changed_rows_columns_and_values(bct):
    publish("v", pd.DataFrame({"patient_id": ids(3), "x": [1.0, 2.0, np.nan], "gone": 0.0}))
    publish("v", pd.DataFrame({"patient_id": ids(4), "x": [1.0, 9.0, np.nan, 4.0]}))
    changes = bctk.diff("v@1", "v@2").set_index("what")
    assert list(changes.loc["rows only here"]) == ["", "1: P0003"]
    assert list(changes.loc["columns only here"]) == ["1: gone", ""]
    assert list(changes.loc["x: 1 of 3 rows, such as P0001"]) == [2, 9]
    assert "the same" in bct("features diff v v@2").stdout


def test_export_joins_views_and_never_overwrites(bct):
    publish("one", frame(x=[1.0, 2.0]))
    publish(
        "two", pd.DataFrame({"patient_id": ["001", "001", "z"], "lesion_id": ["a", "b", "a"], "x": [3.0, 4.0, 5.0]})
    )
    bct("features export one two --out both.csv")
    written = pd.read_csv("both.csv", dtype={"patient_id": str})
    assert list(written) == ["patient_id", "lesion_id", "one:x", "two:x"]
    np.testing.assert_array_equal(written[["one:x", "two:x"]], [[1, 3], [1, 4], [2, np.nan], [np.nan, 5]])
    assert "--overwrite" in bct("features export one --out both.csv", status=2).stderr
    bct("features export one --out both.csv --overwrite")
    assert list(pd.read_csv("both.csv")) == ["patient_id", "x"]


def test_the_default_repo_is_what_init_makes(bct):
    bct("init made")
    committed = Path(__file__).parents[2] / "feature_repo"
    for name in ("feature_store.yaml", "definitions.py", ".gitignore"):
        assert Path("made", name).read_text() == (committed / name).read_text()
