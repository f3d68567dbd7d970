import numpy as np
import pandas as pd
import pytest
from feast.infra.offline_stores.duckdb import DuckDBOfflineStoreConfig

import bctk
from bctk.store import rows
from bctk.store.as_of import AsOf
from bctk.store.reading import Reader
from bctk.store.repo import open_repo
from tests.cohorts import publish


def random_history(random, by_lesion):
    frame = pd.DataFrame({"patient_id": random.choice(list("abcdefg"), 40), "time": random.integers(-5, 6, 40) * 1.5})
    frame.loc[random.random(40) < 0.15, "time"] = np.nan
    if by_lesion:
        frame["lesion_id"] = random.choice(["1", "2"], 40)
    frame = frame.drop_duplicates()
    return frame.assign(x=random.normal(size=len(frame)), y=random.choice([np.nan, 1, 2], len(frame)))


@pytest.mark.parametrize("seed", range(6))
def test_join_equals_the_stock_duckdb_store(repo, monkeypatch, seed):
    monkeypatch.setattr(rows, "_GROUP_BYTES", 100)
    random = np.random.default_rng(seed)
    publish("patients", random_history(random, False))
    publish("lesions", random_history(random, True))
    asked = pd.DataFrame(
        {"patient_id": random.choice(list("abcdefgz"), 80), "lesion_id": random.choice(["1", "2"], 80)}
    )
    asked["event_timestamp"] = pd.Timestamp("2000-01-01") + pd.to_timedelta(random.integers(-18, 18, 80) / 2, "D")
    asked["number"] = np.arange(80)
    features = ["patients__v1:values", "lesions__v1:values", "lesions__v1:time"]

    ours = bctk.feast_store().get_historical_features(asked.copy(), features, full_feature_names=True).to_df()
    stock = bctk.feast_store()
    stock.config._offline_store = DuckDBOfflineStoreConfig()
    stock._provider = None
    monkeypatch.chdir(repo)
    job = stock.get_historical_features(asked.copy(), features, full_feature_names=True)
    assert type(job).__name__ == "IbisRetrievalJob"
    theirs = job.to_df().sort_values("number", ignore_index=True)
    assert list(ours["number"]) == list(range(80))
    assert 0 < ours["lesions__v1__values"].isna().sum() < 80
    pd.testing.assert_frame_equal(ours, theirs, check_dtype=False)


@pytest.mark.parametrize("axis", ["days", "date"])
@pytest.mark.parametrize("seed", range(4))
def test_read_equals_a_plain_loop(repo, axis, seed):
    random = np.random.default_rng(seed)
    history = random_history(random, True)
    own = pd.Series(random.integers(-9, 9, 6) * 1.5, index=list("abcdef"))
    found = Reader(open_repo()).read(publish("v", history, time_axis=axis), AsOf({axis: own}))

    expected = []
    for (patient, _), group in history.groupby(["patient_id", "lesion_id"]):
        known = group[group["time"].isna() | (group["time"] <= own.get(patient, -np.inf))]
        if len(known):
            expected.append(known.sort_values("time", na_position="first").iloc[-1][["x", "y"]].tolist())
    np.testing.assert_array_equal(found.values, expected)


def scans(name="scans", times=(1, 30, 10, 40, 35), axis="days"):
    frame = pd.DataFrame({"patient_id": list("aabbc"), "time": np.array(times, float), "x": [1.0, 2.0, 3.0, 4.0, 5.0]})
    publish(name, frame, time_axis=axis)


def values(as_of, views="scans"):
    return bctk.export(views, as_of=as_of).set_index("patient_id").iloc[:, -1].dropna().to_dict()


def test_keywords_times_and_columns(repo):
    scans()
    publish("plan", pd.DataFrame({"patient_id": list("abc"), "surgery": [30, 39, np.nan]}), context=["surgery"])
    assert values("baseline") == {"a": 1, "b": 3, "c": 5}
    assert values("latest") == {"a": 2, "b": 4, "c": 5}
    assert values("9") == {"a": 1}
    assert values("surgery") == {"a": 2, "b": 3}


def test_baseline_is_not_the_second_visit_of_one_who_missed_the_first(repo):
    scans(times=(0, 1, 0, 2, 1), axis="visit")
    assert values("baseline") == {"a": 1, "b": 3}


def test_a_later_scan_in_a_view_of_its_own_cannot_slip_in(repo):
    for name, time in (("before", 0.0), ("after", 90.0)):
        publish(name, pd.DataFrame({"patient_id": ["a"], "time": [time], name: [1.0]}))
    with pytest.raises(bctk.BctError, match="--as-of"):
        bctk.export("before,after")
    assert values("baseline", "before,after") == {}


def test_axes_are_never_mixed(repo):
    scans()
    scans("dated", axis="date")
    assert values("1970-01-05", "dated") == {"a": 1}
    for as_of, views in (("2020-01-01", "scans"), ("5", "dated"), ("5", "scans,dated")):
        with pytest.raises(bctk.BctError, match="never mixed"):
            values(as_of, views)
