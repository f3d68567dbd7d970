import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import KaplanMeierFitter
from lifelines.statistics import multivariate_logrank_test
from lifelines.utils import concordance_index

from bctk.evaluation.held_out import HeldOut
from bctk.evaluation.metrics import concordance, headline, summarise
from bctk.evaluation.survival_metrics import auc_at, horizons, kaplan_meier, log_rank, risk_groups, weighted_concordance
from tests.report.runs import predictions

CLASSES = ("0", "1")
patients = st.lists(st.tuples(st.integers(0, 1), st.integers(0, 8), st.integers(0, 4), st.integers(0, 3)), max_size=40)


def columns(rows):
    """Event, duration, risk and weight, with many ties and at least one pair to compare."""
    event, duration, risk, weights = np.transpose([*rows, (1, 1, 3, 1), (0, 9, 1, 1)])
    return event, duration.astype(float), risk.astype(float), weights


@given(patients)
def test_concordance_is_lifelines_with_ties_and_weights(rows):
    event, duration, risk, weights = columns(rows)
    assert concordance(event, duration, risk) == pytest.approx(concordance_index(duration, -risk, event))
    repeated = concordance_index(*(values.repeat(weights) for values in (duration, -risk, event)))
    assert weighted_concordance(event, duration, risk, weights[:, None].astype(float))[0] == pytest.approx(repeated)


@given(patients)
def test_kaplan_meier_is_lifelines(rows):
    event, duration, *_ = columns(rows)
    curve, fitted = kaplan_meier(event, duration), KaplanMeierFitter().fit(duration, event)
    assert curve.survival == pytest.approx(fitted.survival_function_.to_numpy()[:, 0])
    assert np.column_stack([curve.low, curve.high]) == pytest.approx(fitted.confidence_interval_.to_numpy())


@given(patients, st.integers(1, 8))
def test_auc_over_time_equals_a_sum_over_pairs(rows, horizon):
    event, duration, risk, _ = columns(rows)

    def uncensored_before(time):
        chance = 1.0
        for earlier in np.unique(duration[duration < time]):
            censored = np.sum((duration == earlier) & (event == 0))
            chance *= 1 - censored / (censored + np.sum(duration > earlier))
        return chance

    pairs = [
        ((np.sign(risk[case] - risk[control]) + 1) / 2, 1 / uncensored_before(duration[case]))
        for case in np.flatnonzero((event == 1) & (duration <= horizon))
        for control in np.flatnonzero(duration > horizon)
    ]
    wins, weights = np.transpose(pairs)
    found = auc_at(horizon, event, duration, risk, np.ones((len(event), 1)))[0]
    assert found == pytest.approx(np.average(wins, weights=weights))


def test_the_summary_of_a_single_pass_agrees_with_lifelines():
    table = predictions(CLASSES, n=600, repeats=1, signal=0.3, survival=True).drop(columns=["repeat", "fold"])
    event, duration = table["truth"] == "1", table["duration"]
    summary, thirds = summarise(table, CLASSES), (table["risk"].rank() - 1) // 200
    assert summary["c_index"] == pytest.approx(concordance_index(duration, -table["risk"], event))
    assert headline(table, CLASSES) == pytest.approx(summary["c_index"])
    assert summary["log_rank_p"] == pytest.approx(multivariate_logrank_test(duration, thirds, event).p_value)
    assert summary["median_follow_up"] == KaplanMeierFitter().fit(duration, ~event).median_survival_time_
    assert [group["n_events"] for group in summary["risk_groups"].values()] == event.groupby(thirds).sum().tolist()


@pytest.mark.parametrize(
    ("year", "times"),
    [(1, [1, 2, 3, 5]), (12, [12, 24, 36, 60]), (365, [365, 730, 1096, 1826]), (0.1, [0.2, 0.4, 0.6])],
)
def test_the_auc_is_given_at_whole_years_where_the_unit_allows(year, times):
    assert horizons(np.ones(81), year * np.linspace(0, 8, 81)) == times


def test_without_events_or_differing_risks_nothing_is_claimed():
    table = predictions(CLASSES, survival=True)
    summary = summarise(table.assign(truth="0"), CLASSES)
    assert (summary["c_index"], summary["log_rank_p"], summary["time_auc"]) == (None, None, [])
    flat = table.assign(risk=0.0)
    assert list(risk_groups(HeldOut.of(flat, CLASSES))) == ["Middle"]
    assert summarise(flat, CLASSES)["c_index"] == 0.5
    assert np.isnan(log_rank(np.ones(3), np.arange(3.0), [np.ones(3, bool)]))
