from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import CoxPHFitter
from scipy import stats

from bctk.errors import BctError
from bctk.plugin import Features, Runtime, Target, Training
from bctk_plugins import wilcoxon_cox
from bctk_plugins.wilcoxon_cox import WilcoxonCox
from tests.genes.cohorts import cohort, expression, folds, training


def described(fit, **options):
    plugin = WilcoxonCox(**options)
    [section] = plugin.describe(plugin.fit(fit), fit.cohort, fit.cohort_target)
    return section


def statistics(fit, **options):
    return described(fit, **options).tables["Gene statistics"].set_index("gene")


def chosen(fit, **options):
    plugin = WilcoxonCox(**options)
    return plugin.chosen(plugin.fit(fit))


def assert_matches_references(table, genes, event, months):
    for gene in genes:
        frame = pd.DataFrame({"x": genes[gene].to_numpy(), "event": event, "months": months}).dropna()
        ranks = stats.mannwhitneyu(
            frame.x[frame.event], frame.x[~frame.event], use_continuity=False, method="asymptotic"
        )
        exact = {"precision": 1e-12, "r_precision": 1e-16}
        cox = CoxPHFitter().fit(frame, "months", "event", fit_options=exact).summary.loc["x"]
        ours = table.loc[gene, ["wilcoxon_p", "cox_coefficient", "cox_se", "cox_p"]].to_numpy(float)
        np.testing.assert_allclose(ours, [ranks.pvalue, cox.coef, cox["se(coef)"], cox.p], rtol=1e-6, atol=1e-7)


def test_statistics_match_scipy_and_lifelines_with_ties_gaps_and_skew():
    genes, event, months = cohort(n_genes=8, planted=2)
    genes["G1"] = genes.G1.round()
    genes["G2"] = (genes.G2 > 1).astype(float)
    genes["G3"] = np.exp(1.5 * genes.G3)
    genes["G4"] = genes.G4 * 0.01 + 5000
    genes.iloc[::3, 5] = np.nan
    genes.loc[months > 45, "G6"] = np.nan
    table = statistics(training(genes, event, months))
    assert_matches_references(table, genes, event, months)
    assert table.wilcoxon_z["G0"] == pytest.approx(stats.ranksums(genes.G0[event], genes.G0[~event]).statistic)
    assert table.patients["G5"] == 80


def test_statistics_match_on_real_expression(data):
    frame = pd.read_csv(data / "metabric/METABRIC_RNA_Mutation.csv.gz", index_col=0, nrows=300, low_memory=False)
    genes, event, months = frame.iloc[:, 31:37], frame.overall_survival.to_numpy() == 0, frame.overall_survival_months
    table = statistics(training(genes, event, months.to_numpy()))
    assert_matches_references(table, genes, event, months.to_numpy())


@given(st.integers(0, 10_000), st.integers(2, 4), st.integers(2, 30))
def test_rank_test_of_a_subset_is_kruskal_wallis_on_that_subset(seed, n_classes, n_values):
    random = np.random.default_rng(seed)
    values = random.integers(n_values, size=(60, 3)).astype(float)
    values[random.random(values.shape) < 0.15] = np.nan
    labels = random.integers(n_classes, size=60)
    fit = replace(training(pd.DataFrame(values), labels), rows=np.flatnonzero(random.random(60) < 0.8))
    with wilcoxon_cox.ThreadPoolExecutor(1) as pool:
        [ranks] = wilcoxon_cox._rank_tests(fit.cohort, [fit], pool)
    for gene, column in enumerate(values[fit.rows].T):
        groups = pd.Series(column).dropna().groupby(pd.Series(labels[fit.rows]))
        assert ranks.p[gene] == pytest.approx(stats.kruskal(*(group for _, group in groups)).pvalue, rel=1e-9)


@pytest.mark.parametrize(
    ("options", "rule"),
    [
        ({}, "wilcoxon_p <= 0.05 and cox_p <= 0.05"),
        ({"stages": "wilcoxon", "wilcoxon_p": 0.2}, "wilcoxon_p <= 0.2"),
        ({"stages": "cox", "cox_p": 0.3}, "cox_p <= 0.3"),
        ({"stages": "wilcoxon", "fdr": True}, "wilcoxon_fdr <= 0.05"),
        ({"stages": "cox", "fdr": True}, "cox_fdr <= 0.05"),
    ],
)
def test_chosen_genes_are_those_under_the_thresholds(options, rule):
    table = statistics(training(*cohort(300, 400, planted=4)), **options)
    assert set(table.index[table.chosen]) == set(table.query(rule).index) >= {"G0", "G1", "G2", "G3"}


def test_top_keeps_the_planted_genes_with_their_own_names_and_values():
    genes, event, months = cohort(300, 2000, planted=4)
    plugin, fit = WilcoxonCox(top=4), training(genes, event, months)
    state = plugin.fit(fit)
    block = plugin.transform(state, expression(genes[["G3", "G9", "G1", "G0", "G2"]]))
    assert sorted(block.names) == ["G0", "G1", "G2", "G3"]
    assert plugin.needed(state) == [f"expression:{name}" for name in block.names]
    np.testing.assert_array_equal(block.values, genes[list(block.names)])
    with pytest.raises(BctError, match=r"lack 1 .*G2"):
        plugin.transform(state, expression(genes.drop(columns="G2")))


def test_second_false_discovery_rate_is_over_all_genes():
    fit = training(*cohort(200, 3000))
    assert WilcoxonCox(fdr=True, wilcoxon_p=1).fit(fit)["fell_back"]
    assert not WilcoxonCox(wilcoxon_p=1).fit(fit)["fell_back"]


def test_many_folds_share_one_sort_and_equal_fits_on_their_own_patients(monkeypatch):
    genes, event, months = cohort(n_genes=600, planted=2)
    genes = genes.round(1).mask(np.random.default_rng(1).random(genes.shape) < 0.05)
    many = folds(training(genes, event, months), n_repeats=8)
    alone = [WilcoxonCox().fit(training(genes.iloc[f.rows], event[f.rows], months[f.rows])) for f in many]

    sorts, sort_genes = [], wilcoxon_cox.sort_genes
    monkeypatch.setattr(wilcoxon_cox, "sort_genes", lambda *args: sorts.append(1) or sort_genes(*args))
    assert WilcoxonCox(Runtime(threads=2)).fit_many(many) == alone
    assert WilcoxonCox().fit_many(many[:3]) == alone[:3]
    assert len(sorts) == 1


def test_constant_and_diverging_genes_are_flagged_and_the_screen_goes_on():
    genes, event, months = cohort(n_genes=4, planted=1)
    months = months + np.arange(len(months)) / 1000
    genes = genes.assign(
        flat=0.1, absent=np.nan, ordered=-months, spared=(~event & (genes.G1 > 0)).astype(float), grade="II"
    )
    table = statistics(training(genes, event, months))
    assert table.flag[["flat", "absent"]].tolist() == ["constant or missing"] * 2
    assert table.flag[["ordered", "spared"]].tolist() == ["Cox fit diverges"] * 2
    assert "grade" not in table.index
    assert table.chosen["G0"]
    assert not table.chosen[table.flag != ""].any()


def test_when_nothing_passes_the_best_are_kept_and_it_says_so(caplog):
    fit = training(*cohort())
    section = described(fit, wilcoxon_p=1e-9, fallback=3)
    table = section.tables["Gene statistics"]
    assert set(table.gene[table.chosen]) == set(table.nsmallest(3, "wilcoxon_p").gene)
    assert "No gene" in section.text
    assert "No gene passed" in caplog.text
    with pytest.raises(BctError, match="No gene passed"):
        chosen(fit, wilcoxon_p=1e-9, fallback=0)


def test_controls_are_a_given_list_or_random_genes(tmp_path):
    fit = training(*cohort(n_genes=60, planted=2))
    (listed := tmp_path / "genes.txt").write_text("g7\nG0\nNOT_MEASURED\n")
    assert chosen(fit, genes=listed) == ["G0", "G7"]
    assert chosen(fit, among=listed) == ["G0"]
    undated = training(*cohort(n_genes=60)[:2])
    assert (chosen(undated, genes=listed), len(chosen(undated, random=5))) == (["G0", "G7"], 5)
    passing = set(chosen(fit))
    assert set(chosen(fit, random=60 - len(passing), random_from="rejected")).isdisjoint(passing)
    assert chosen(fit, random=9) == chosen(fit, random=9) != chosen(replace(fit, seed=1), random=9)
    with pytest.raises(BctError, match="60 to draw from"):
        chosen(fit, random=61)
    listed.write_text("ESR1\n")
    with pytest.raises(BctError, match="None of the genes"):
        chosen(fit, genes=listed)


def test_enrichment_is_fishers_test_against_the_screened_genes(tmp_path):
    sets = {"PLANTED": ["G0", "G1", "G2", "G50", "G51", "G52", "UNMEASURED"], "OTHER": [f"G{i}" for i in range(60, 80)]}
    (gmt := tmp_path / "sets.gmt").write_text("".join(f"{k}\t-\t" + "\t".join(v) + "\n" for k, v in sets.items()))
    section = described(training(*cohort(300, 100, planted=4)), top=4, gene_sets=gmt)
    best = section.tables["Gene-set enrichment"].iloc[0]
    assert (best.gene_set, best.screened, best.genes) == ("PLANTED", 6, "G0 G1 G2")
    assert best.p == pytest.approx(stats.fisher_exact([[3, 1], [3, 93]], alternative="greater").pvalue)
    assert best.fdr == pytest.approx(2 * best.p)


def test_a_gene_in_two_views_gets_two_names_and_an_unmeasured_patient_no_row():
    genes, event, months = cohort(n_genes=3, planted=1)
    whole = expression(genes)
    first = replace(whole.blocks[0].take(np.arange(1, 120)), owners=np.arange(1, 120))
    features = Features(whole.patients, (first, replace(first.select([0]), view="protein")))
    plugin = WilcoxonCox(top=2)
    block = plugin.transform(plugin.fit(Training.of(features, Target.from_labels(event, duration=months))), features)
    assert block.names == ("expression.G0", "protein.G0")
    assert block.owners.tolist() == list(range(1, 120))


def test_unusable_targets_and_options_are_named():
    genes, event, months = cohort()
    with pytest.raises(BctError, match="--duration"):
        chosen(training(genes, event))
    with pytest.raises(BctError, match="3 classes"):
        chosen(training(genes, np.arange(120) % 3, months))
    with pytest.raises(BctError, match="is a score"):
        chosen(Training.of(expression(genes), Target("size", months)))
    with pytest.raises(BctError, match="one class"):
        chosen(replace(training(genes, event, months), rows=np.flatnonzero(event)))
    with pytest.raises(BctError, match="only one of"):
        WilcoxonCox(top=3, random=3)
