"""The networks through the store and the public functions."""

import numpy as np
import pandas as pd

import bctk
from bctk_plugins.rgcn import patient_graphs
from tests.classical.cohorts import ispy2_pam50
from tests.cohorts import QUICK, ids, publish
from tests.neural.simulated import variant_counts


def test_variants_are_embedded_in_each_fold_and_the_saved_graph_model_predicts(repo):
    counts, kinds = variant_counts(150, 20)
    variants = pd.DataFrame(counts).add_prefix("GENE").assign(patient_id=ids(150))
    publish("mutations", variants[10:], modality="genomic", kind="mutations")
    age = np.random.default_rng(0).normal(55, 10, 150)
    clinical = pd.DataFrame({"patient_id": ids(150), "age": age, "subtype": np.where(kinds < 2, "basal", "luminal")})
    publish("clinical", clinical, outcomes=["subtype"])
    bctk.extract("variant-ae", features="mutations", epochs=20, jobs=1)

    run = bctk.fit("rgcn", features="clinical,variant_ae", out="run", networks=2, epochs=25, **QUICK)
    assert run.metrics["n_patients"] == 150
    assert run.metrics["auc_macro"] > 0.7
    report = (repo.parent / "run/report.html").read_text(encoding="utf-8")
    assert all(caption in report for caption in ("Node states by t-SNE", "Graph and contributions"))
    predictions = bctk.predict("run").set_index("patient_id").loc[ids(150)]
    assert predictions["p_basal"][kinds < 2].mean() > predictions["p_basal"][kinds >= 2].mean() + 0.1
    assert len(patient_graphs(bctk.load_features(features="clinical,mutations"))) == 150


def test_ispy2s_pam50_without_expression(data, repo):
    run = bctk.fit("rgcn", out="run", **ispy2_pam50(data, repo), **QUICK | {"folds": 5})
    assert run.metrics["n_patients"] == 967
    assert 0.85 < run.metrics["auc_macro"] < 0.9
