"""The modellers and selectors through the store, as a user runs them."""

import numpy as np
import pytest

import bctk
from tests.classical.simulated import cohort

QUICK = {"repeats": 1, "jobs": 1}


@pytest.fixture
def oncotype(repo):
    """Thirty patients whose recurrence score follows two of four features."""
    frame, _ = cohort(30, 4)
    frame["oncotype"] = (
        ((frame["f0"] + frame["f1"]).rank() * 1.5 + np.random.default_rng(0).normal(0, 3, 30)).clip(0).round()
    )
    bctk.import_table(frame.reset_index(names="patient_id"), "mri", derive={"risk": "oncotype_risk"})
    return frame


@pytest.mark.parametrize(
    ("contrast", "scores"),
    [
        ({"where": "risk <> 'high'"}, lambda score: score <= 31),
        ({"where": "risk <> 'intermediate'"}, lambda score: (score < 18) | (score > 31)),
        ({"where": "risk <> 'low'"}, lambda score: score >= 18),
        ({"event": "low"}, lambda score: score >= 0),
    ],
)
def test_the_papers_four_contrasts_by_leave_one_out(oncotype, contrast, scores):
    settings = {"neighbours": 60, "dimensions": 10, "ratio": 2, "cost": 1, "scheme": "leave-one-out"}
    run = bctk.fit("isosvm", target="risk", features="mri", importance="none", jobs=1, **contrast, **settings)
    assert set(run.predictions["patient_id"]) == set(oncotype.index[scores(oncotype["oncotype"])])
    assert run.metrics["auc_macro"] > 0.6


@pytest.mark.parametrize(
    ("extractor", "options"), [("mmrfe", {"keep": 10, "models": "logistic"}), ("iris", {"max_features": 8})]
)
def test_selecting_from_noise_earns_nothing_and_the_saved_chain_needs_only_its_columns(repo, extractor, options):
    frame, labels = cohort(100, 600, strength=0)
    table = frame.assign(label=labels).reset_index(names="patient_id")
    bctk.import_table(table, "noise", outcomes="label")
    bctk.extract(extractor, features="noise", target="label", jobs=1, **options)
    run = bctk.fit("logistic", features=extractor, target="label", **QUICK)
    assert run.metrics["auc_macro"] < 0.65

    used = {name for column in bctk.export(extractor).columns[1:] for name in column.split(" + ")}
    bctk.import_table(table[["patient_id", *sorted(used)]], "few")
    np.testing.assert_allclose(bctk.predict(run, use={"noise": "few"})["p_1"], bctk.predict(run)["p_1"])
