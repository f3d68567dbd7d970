from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index

from bctk.errors import BctError
from bctk.plugin import Target
from bctk.plugin.survival import risk_sets
from bctk_plugins.cox import Cox
from bctk_plugins.cox.likelihood import PartialLikelihood, coefficient_path
from tests.genes.cohorts import cohort, expression, training


def plain_loss(eta, event, months):
    total = 0.0
    for time in np.unique(months[event]):
        dying = event & (months == time)
        at_risk, tied = np.exp(eta[months >= time]).sum(), np.exp(eta[dying]).sum()
        total += sum(np.log(at_risk - k / dying.sum() * tied) for k in range(dying.sum())) - eta[dying].sum()
    return total / len(eta)


def likelihood_of(event, months):
    return PartialLikelihood(risk_sets(Target("relapse", event.astype(int), ("no", "yes"), months)))


@given(st.integers(0, 10_000), st.integers(1, 25))
def test_likelihood_and_gradient_match_the_textbook_sum(seed, n_patients):
    random = np.random.default_rng(seed)
    eta, direction = random.normal(0, 2, (2, n_patients))
    event, months = random.random(n_patients) < 0.6, random.integers(0, 6, n_patients).astype(float)
    loss, gradient = likelihood_of(event, months)(eta)
    assert loss == pytest.approx(plain_loss(eta, event, months))
    ahead, behind = (plain_loss(eta + step * direction, event, months) for step in (1e-5, -1e-5))
    assert gradient @ direction == pytest.approx((ahead - behind) / 2e-5, abs=1e-7)


@pytest.mark.parametrize(("penalty", "l1_ratio", "tolerance"), [(0, 0, 1e-5), (0.3, 0, 1e-5), (0.1, 0.7, 2e-3)])
def test_risks_match_lifelines(penalty, l1_ratio, tolerance):
    genes, event, months = cohort(n_genes=5, planted=2)
    genes = genes * [1, 10, 0.1, 3, 1] + 7
    plugin = Cox(penalty=penalty, l1_ratio=l1_ratio)
    ours = plugin.predict(plugin.fit(training(genes, event, months)), expression(genes))
    # lifelines scales by the sample standard deviation, which is a little larger.
    ratio = np.sqrt(119 / 120)
    l1, l2 = penalty * l1_ratio * ratio, penalty * (1 - l1_ratio) * ratio**2
    reference = CoxPHFitter(penalizer=l1 + l2, l1_ratio=l1 / (l1 + l2) if l1 else 0.0)
    frame = genes.assign(event=event, months=months)
    reference.fit(frame, "months", "event", fit_options={"precision": 1e-10, "r_precision": 1e-14})
    np.testing.assert_allclose(ours[:, 0], reference.predict_log_partial_hazard(genes), atol=tolerance)


@pytest.mark.parametrize("l1_ratio", [0, 0.05, 1])
def test_fits_with_more_genes_than_patients_are_optimal(l1_ratio):
    genes, event, months = cohort(60, 700, planted=3)
    x, likelihood, penalties = genes.to_numpy(), likelihood_of(event, months), [0.2, 0.1]
    for penalty, beta in zip(penalties, coefficient_path(x, likelihood, penalties, l1_ratio), strict=True):
        slope = likelihood(x @ beta)[1] @ x + penalty * (1 - l1_ratio) * beta
        assert beta.any()
        np.testing.assert_allclose(slope[beta != 0], -penalty * l1_ratio * np.sign(beta[beta != 0]), atol=1e-5)
        assert (np.abs(slope[beta == 0]) <= penalty * l1_ratio + 1e-5).all()


def test_chosen_penalty_ranks_new_patients_nearly_as_well_as_the_truth():
    genes, event, months = cohort(600, 100, planted=3)
    genes.iloc[::7, 1] = np.nan
    plugin, fit = Cox(l1_ratio=1), replace(training(genes, event, months), rows=np.arange(300))
    state = plugin.fit(fit)
    new = expression(genes[300:])
    ours, truth = plugin.predict(state, new)[:, 0], genes.iloc[300:, :3].sum(axis=1)
    assert (
        concordance_index(months[300:], -ours, event[300:])
        > concordance_index(months[300:], -truth, event[300:]) - 0.02
    )
    ratios = plugin.describe(state, fit.features, fit.target)[0].tables["Hazard ratios"]
    assert set(ratios.feature[:3]) == {"expression:G0", "expression:G1", "expression:G2"}
    assert len(ratios) < 40
    assert set(np.argsort(-plugin.contributions(state, new).mean(axis=0))[:3]) == {0, 1, 2}


def test_noise_is_penalised_harder_than_signal():
    noise, signal = (Cox().fit(training(*cohort(200, 20, planted))) for planted in (0, 5))
    assert noise["penalty"] > 10 * signal["penalty"]


def test_unusable_input_is_named():
    genes, event, months = cohort()
    with pytest.raises(BctError, match="--duration"):
        Cox().fit(training(genes, event))
    with pytest.raises(BctError, match="No training patient had"):
        Cox().fit(replace(training(genes, event, months), rows=np.flatnonzero(~event)))
    with pytest.raises(BctError, match="No feature varies"):
        Cox().fit(training(genes * 0, event, months))
