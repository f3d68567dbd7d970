from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

from bctk.plugin import BctError, Runtime, Training, check
from bctk_plugins.variant_ae import VariantAutoencoder
from bctk_plugins.variant_ae.inputs import model_inputs
from bctk_plugins.variant_ae.network import embed, pca_weights
from tests.neural.simulated import one_view, patient_cohort, patients, variant_counts

CPU = Runtime("cpu")
GENES = [f"GENE{number}" for number in range(60)]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/bctk/variant-ae"


def mutations(counts):
    return one_view(counts, modality="genomic", kind="mutations", names=GENES[: counts.shape[1]])


def write_maf(path, counts, ids):
    rows, genes = np.nonzero(counts)
    maf = {"Hugo_Symbol": np.array(GENES)[genes], "Tumor_Sample_Barcode": np.array(ids)[rows]}
    pd.DataFrame(maf).assign(Variant_Classification="Missense_Mutation").to_csv(path, sep="\t", index=False)
    return path


def embedding(model, features, state=None):
    return model.transform(state or model.fit(Training.of(features)), features).values


def test_new_patients_are_reconstructed_better_than_by_pca_and_their_kind_is_kept():
    counts, kinds = variant_counts(900)
    features, model = mutations(counts), VariantAutoencoder(CPU)
    state = model.fit(Training.of(features.take(np.arange(600))))
    shares = model_inputs(state, features)
    old, new = (part[part.any(axis=1)] for part in (shares[:600], shares[600:]))
    pca = PCA(16).fit(old)
    ours = np.mean((embed(state["weights"], new, variants=True)[1] - new) ** 2)
    assert ours < np.mean((pca.inverse_transform(pca.transform(new)) - new) ** 2)
    values = embedding(model, features, state)
    assert LogisticRegression(max_iter=500).fit(values[:600], kinds[:600]).score(values[600:], kinds[600:]) > 0.6


def test_no_variant_is_an_embedding_and_never_sequenced_is_none():
    counts, _ = variant_counts(80)
    counts[:2], counts[2] = 0, np.nan
    model = VariantAutoencoder(CPU, epochs=3)
    state = model.fit(Training.of(mutations(counts)))
    block = model.transform(state, mutations(counts))
    assert (block.kind, block.values.shape, block.modalities[0]) == ("embedding", (79, 16), "genomic")
    assert 2 not in block.owners
    assert np.isfinite(block.values).all()
    np.testing.assert_allclose(block.values[0], block.values[1])
    counts[:, 50:] *= 0
    np.testing.assert_allclose(
        embedding(model, mutations(counts[:, :50]), state), embedding(model, mutations(counts), state)
    )


def test_folds_with_other_panels_share_nothing():
    counts, _ = variant_counts(120)
    cohorts, model = [mutations(counts), mutations(counts[:, :20])], VariantAutoencoder(CPU, epochs=5)
    states = model.fit_many([Training.of(cohort) for cohort in cohorts])
    assert len(states[0]["genes"]) > len(states[1]["genes"])
    np.testing.assert_allclose(embedding(model, cohorts[1], states[1]), embedding(model, cohorts[1]), atol=1e-3)


def test_the_panel_is_what_the_files_share(tmp_path):
    (tmp_path / "list.txt").write_text("gene0\r\nGENE1\r\nGENE2\r\nABSENT\r\n", encoding="utf-8-sig")
    (tmp_path / "panel.txt").write_text("stable_id: P\ngene_list: GENE0\tGENE2\tGENE3\tABSENT\n")
    (tmp_path / "other.txt").write_text("OTHER1\nOTHER2\n")
    training = Training.of(mutations(variant_counts(50)[0]))
    state = VariantAutoencoder(CPU, genes=[tmp_path / "list.txt", tmp_path / "panel.txt"], epochs=1).fit(training)
    assert state["genes"] == ["ABSENT", "GENE0", "GENE2"]
    with pytest.raises(BctError, match="overlap"):
        VariantAutoencoder(genes=[tmp_path / "list.txt", tmp_path / "other.txt"]).fit(training)
    with pytest.raises(BctError, match="No training patient has a variant"):
        VariantAutoencoder(genes=[tmp_path / "other.txt"]).fit(training)


def test_pretraining_is_reused_and_never_sees_the_cohort(tmp_path, cache, caplog):
    caplog.set_level("INFO", "bctk_plugins")
    outside, counts = variant_counts(150, seed=1)[0], variant_counts(40)[0]
    features, ids = mutations(counts), [f"O{number}" for number in range(150)]
    clean = write_maf(tmp_path / "clean.maf", outside, ids)
    mixed = write_maf(tmp_path / "mixed.maf", np.vstack([outside, counts]), [*ids, *patients(40)])
    fold = replace(Training.of(features), rows=np.arange(30))

    def fitted(maf, epochs=0, pretrain_epochs=4):
        model = VariantAutoencoder(CPU, pretrain=maf, pretrain_epochs=pretrain_epochs, epochs=epochs)
        return embedding(model, features, model.fit_many([fold, fold])[1])

    frozen = fitted(clean)
    np.testing.assert_array_equal(fitted(mixed), frozen)
    assert caplog.text.count("Pretraining") == 1
    assert 0 < np.abs(fitted(clean, epochs=1) - frozen).mean() < 0.5 * frozen.std()
    [saved] = cache.glob("*/arrays.safetensors")
    saved.write_bytes(b"cut short")
    np.testing.assert_array_equal(fitted(mixed), frozen)
    np.testing.assert_array_equal(fitted(mixed), frozen)
    assert caplog.text.count("Pretraining") == 2
    assert np.abs(fitted(clean, pretrain_epochs=5) - frozen).max() > 1e-3
    with pytest.raises(BctError, match="another study"):
        fitted(write_maf(tmp_path / "own.maf", counts, patients(40)))


@pytest.mark.parametrize("widths", [(64, 32, 16), (8, 3), (5,)])
def test_the_expression_network_starts_as_pca(widths):
    random = np.random.default_rng(0)
    values = random.normal(1, 1, (70, 40))
    pca = PCA(widths[-1], svd_solver="full").fit(values)
    components, rebuilt = embed(pca_weights(values, widths, random), values, variants=False)
    np.testing.assert_allclose(components, pca.transform(values), atol=1e-4)
    np.testing.assert_allclose(rebuilt, pca.inverse_transform(components), atol=1e-4)


def test_curved_expression_is_reconstructed_better_than_by_pca():
    random = np.random.default_rng(0)
    values = np.sin(random.normal(size=(400, 2)) @ random.normal(size=(2, 30)) + random.normal(size=30))
    features, model = one_view(values, kind="expression"), VariantAutoencoder(CPU, layers="64,32,2")
    [section] = model.describe(model.fit(Training.of(features)), features, None)
    ours, pca, mean = next(iter(section.tables.values()))["mean squared error"]
    assert ours < 0.7 * pca < 0.7 * mean


def test_expression_conforms():
    assert check(VariantAutoencoder(CPU, epochs=5), kinds=["expression"]) is None


def test_wrong_inputs_are_named(tmp_path):
    features, _ = patient_cohort(20)
    with pytest.raises(BctError, match="Name only one"):
        VariantAutoencoder().fit(Training.of(features))
    maf = write_maf(tmp_path / "a.maf", np.ones((2, 2)), ["A", "B"])
    with pytest.raises(BctError, match="must be a mutation view"):
        VariantAutoencoder(pretrain=maf).fit(Training.of(replace(features, blocks=features.blocks[:1])))
    with pytest.raises(BctError, match="random weights"):
        VariantAutoencoder(epochs=0)
