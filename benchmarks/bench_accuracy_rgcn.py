"""The networks' macro AUC on the public cohorts with default options, and `variant-ae` against PCA."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from sklearn.decomposition import PCA

import bctk
from bctk.plugin import Features, Target
from bctk_plugins.variant_ae import VariantAutoencoder
from bctk_plugins.variant_ae.inputs import model_inputs
from bctk_plugins.variant_ae.network import embed
from benchmarks.bench_accuracy_tabular import score
from benchmarks.timing import Row, public_data
from tests.classical import cohorts
from tests.neural.simulated import fold_trainings

PANELS = ("impact468", "glioma_dfci_2020_dfci_oncopanel3", "fmi_t7")
# Each task, untuned logistic regression's AUC, and what `rgcn` aims for.
TASKS = [
    ("TCGA PAM50", cohorts.tcga_pam50, 0.842, 0.86),
    ("I-SPY2 PAM50", cohorts.ispy2_pam50, 0.860, 0.86),
    ("Duke luminal-like", cohorts.duke_luminal, 0.663, None),
]


def reconstruction(work: str, features: Features, **options: Any) -> Row:
    """Mean squared error on the held-out patients of 5 folds, beside PCA fitted on the same training patients."""
    trainings, held_out = fold_trainings(features, Target.from_labels(np.zeros(len(features))), 5)
    errors = []
    for state, training, rows in zip(
        VariantAutoencoder(**options).fit_many(trainings), trainings, held_out, strict=True
    ):
        values = np.nan_to_num(model_inputs(state, features))
        old, new = (part[part.any(axis=1)] for part in (values[training.rows], values[rows]))
        pca = PCA(16, svd_solver="full").fit(old)
        guesses = embed(state["weights"], new, variants="genes" in state)[1], pca.inverse_transform(pca.transform(new))
        errors.append([np.mean((guess - new) ** 2) for guess in guesses])
    ours, peer = np.mean(errors, axis=0)
    verdict = f"below PCA: {'met' if ours < peer else 'missed'}"
    return Row(f"`variant-ae`, {work}", f"error {ours:.3g}", f"PCA {peer:.3g}", f"{ours / peer - 1:+.1%}", verdict)


def autoencoders(data: Path, repo: Path) -> Iterator[Row]:
    bctk.import_mutations(data / "tcga_brca/mc3_brca.maf.gz", repo=repo)
    variants = bctk.load_features(features="mutations", repo=repo)
    panels = [data / f"genes/panels/data_gene_panel_{name}.txt" for name in PANELS]
    outside = data / "genes/msk_impact_2017_subset.maf.gz"
    yield reconstruction("TCGA's recurrent genes", variants)
    yield reconstruction("three panels' overlap", variants, genes=panels)
    yield reconstruction("that overlap, pretrained on MSK-IMPACT", variants, genes=panels, pretrain=outside)
    bctk.import_table(data / "metabric/METABRIC_RNA_Mutation.csv.gz", "genes", columns="32..520", repo=repo)
    yield reconstruction("METABRIC's expression of 489 genes", bctk.load_features(features="genes", repo=repo))


def run() -> Iterator[Row]:
    if not (data := public_data()):
        yield Row("Networks' accuracy", "skipped: BCT_TEST_DATA is not set")
        return
    for name, load, logistic, target in TASKS:
        with TemporaryDirectory() as folder:
            task = load(data, Path(folder) / "repo")
            for modeller in ("rgcn", "mlp", "cnn1d"):
                auc, n = score(modeller, task)
                verdict = f"{target}: {'met' if auc >= target else 'missed'}" if target and modeller == "rgcn" else ""
                peer = f"untuned logistic regression, 1 × 5 folds: {logistic:.3f}"
                yield Row(f"{name} ({n}), `{modeller}`, 5 × 5 folds", f"AUC {auc:.3f}", peer, "", verdict)
    with TemporaryDirectory() as folder:
        yield from autoencoders(data, Path(folder) / "repo")
