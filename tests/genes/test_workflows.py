"""The gene plugins through the store, with their views refitted in every fold."""

import numpy as np
import pandas as pd
import pytest

import bctk
from bctk.errors import BctError
from tests.genes.cohorts import cohort

SURVIVAL = {"target": "relapse", "duration": "months", "jobs": 1}


def store(genes, event, months, **columns):
    bctk.import_expression(genes.rename_axis("patient_id").reset_index())
    clinical = pd.DataFrame({"patient_id": genes.index, "relapse": event.astype(int), "months": months, **columns})
    bctk.import_table(clinical, "clinical")


def test_selection_on_pure_noise_scores_at_chance(repo):
    store(*cohort(463, 24_368))
    stored = bctk.extract("wilcoxon-cox", features="expression", **SURVIVAL)
    assert stored.shape[1] > 500
    run = bctk.fit("linear-svm", features="wilcoxon_cox", target="relapse", repeats=2, jobs=1)
    assert 0.4 < run.metrics["auc_macro"] < 0.6


def test_planted_genes_are_found_under_a_site_effect_and_predict(repo):
    genes, event, months = cohort(400, 2000, planted=5, effect=1)
    site = np.arange(400) % 2
    store(genes + np.outer(site, np.random.default_rng(1).normal(0, 3, 2000)), event, months, site=site)
    bctk.extract("combat", features="expression", jobs=1)
    stored = bctk.extract("wilcoxon-cox", features="combat", fdr=True, **SURVIVAL)
    assert {"G0", "G1", "G2", "G3", "G4"} <= set(stored.columns)
    assert (
        bctk.fit("linear-svm", features="wilcoxon_cox", target="relapse", repeats=1, jobs=1).metrics["auc_macro"] > 0.85
    )

    run = bctk.fit("cox", features="wilcoxon_cox", repeats=1, **SURVIVAL)
    assert run.metrics["c_index"] > 0.78
    risk = bctk.predict(run).set_index("patient_id").risk
    assert risk.corr(genes.iloc[:, :5].sum(axis=1)) > 0.9


def test_combat_never_takes_the_label_of_a_later_fit_as_a_covariate(repo):
    genes, event, months = cohort()
    store(genes, event, months, site=np.arange(120) % 2, grade=np.arange(120) % 3 + 1)
    bctk.extract("combat", features="expression", covariates=("grade",), jobs=1)
    with pytest.raises(BctError, match="grade"):
        bctk.fit("logistic", features="combat", target="grade", jobs=1)
