import base64
import html
import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from bctk.evaluation.findings import findings
from bctk.evaluation.metrics import headline
from bctk.plugin.contracts import Section
from bctk.report.run_report import write_run, write_sections
from bctk.report.scrutiny import scrutiny_parts
from bctk.report.summary import summary_part
from tests.report.runs import predictions, results

TWO = ("no", "yes")


def text_of(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    return " ".join(html.unescape(re.sub("<style>.*</style>|<[^>]*>", " ", page, flags=re.S)).split())


def bare(run, **changes):
    optional = ("subgroups", "importance", "view_importance", "importance_method")
    return replace(run, **dict.fromkeys(optional), chosen={}, ablations={}, permuted_scores=(), **changes)


def summary_of(run):
    return " ".join(summary_part(run, findings(bare(run))).paragraphs)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    run, folder = results(changes={"simulated": True, "notes": ["A note."]}), tmp_path_factory.mktemp("run")
    return run, folder, write_run(run, folder)


def test_the_folder_holds_the_metrics_and_every_figure(written):
    run, folder, metrics = written
    assert json.loads((folder / "metrics.json").read_text()) == metrics
    assert metrics["auc_macro"] == pytest.approx(headline(run.predictions, TWO))
    figures = {path.stem: path.read_bytes() for path in (folder / "figures").iterdir()}
    curves = {"roc-curve", "precision-recall-curve", "calibration", "decision-curve", "confusion"}
    assert figures.keys() > curves | {"importance-by-feature", "permutation-test", "modality-ablation", "subgroups"}
    sources = re.findall('src="([^"]*)"', (folder / "report.html").read_text(encoding="utf-8"))
    assert {base64.b64decode(source.partition("base64,")[2]) for source in sources} == set(figures.values())


def test_the_page_runs_from_plain_words_to_the_manuscript(written):
    _, folder, metrics = written
    order = [
        "Simulated data",
        f"{round(100 * metrics['auc_macro'])} times in 100",
        "not a medical device",
        "A note.",
        "With a label 120 17",
        f"AUC {metrics['auc_macro']:.3f} ({metrics['intervals']['auc_macro'][0]:.3f} to",
        "screen chose 3 features at least once: 2 in at least half of the folds, and 1 in all",
        "Clinical data were read. Genes were screened. Trees were boosted.",
        "bct import table c.csv bct extract wilcoxon-cox bct fit gbdt",
        "TRIPOD+AI",
    ]
    places = [text_of(folder).index(words) for words in order]
    assert places == sorted(places)
    assert "rows are shown" not in text_of(folder)
    assert "leaky" not in (folder / "tables/feature-statistics.csv").read_text()


def test_subgroups_ablations_and_shuffles_are_scored(written):
    run, folder, metrics = written
    positive = run.predictions["patient_id"].map(run.subgroups["ER"]) == "positive"
    groups = metrics["subgroups"]["ER"]
    assert groups["positive"]["auc_macro"] == pytest.approx(headline(run.predictions[positive], TWO))
    assert sum(group["n_patients"] for group in groups.values()) == 120
    change = headline(run.ablations["clinical"], TWO) - metrics["auc_macro"]
    saved = pd.read_csv(folder / "tables/scores-without-each-modality.csv", index_col="without")
    assert metrics["ablation"]["clinical"]["difference"] == pytest.approx(change) == saved.loc["clinical", "difference"]
    assert metrics["permutation"]["p"] == 0.01


def test_a_view_that_only_holds_the_outcome_is_no_input(tmp_path):
    run = bare(results(changes={"threshold_rule": "sensitivity=0.9"}))
    labels = {"label": "slides@1", "modality": "pathology", "direct": False, "n_features": 0}
    run.record.views.append(run.record.views[0].model_copy(update=labels))
    write_run(run, tmp_path)
    for words in ["from clinical data", "outcome or filter only", "120 patients). Clinical", "a sensitivity of 0.9"]:
        assert words in text_of(tmp_path)


def test_the_same_results_give_the_same_bytes_and_claim_only_what_was_done(tmp_path):
    for name in "ab":
        write_run(bare(results()), tmp_path / name)
    assert (tmp_path / "a/report.html").read_bytes() == (tmp_path / "b/report.html").read_bytes()
    assert not re.search("Simulated|Subgroups|shuffle|permutation|modality adds|Importance", text_of(tmp_path / "a"))


@pytest.mark.parametrize(
    ("sizes", "words"),
    [
        ({"signal": 1.2}, "That is better than chance"),
        ({"signal": 0.01}, "does not show that the model works"),
        ({"signal": 6}, "A score this high is rare"),
        ({"n": 30}, "Few of the scored patients"),
        ({"changes": {"affirmed": ["c:grade"]}}, "vouched for c:grade"),
    ],
)
def test_the_summary_follows_the_result(sizes, words):
    assert words in summary_of(results(**sizes))


def test_the_summary_names_overconfidence():
    run = results(n=500)
    sure = run.predictions["p_yes"] ** 3 / (run.predictions["p_yes"] ** 3 + run.predictions["p_no"] ** 3)
    assert "too confident" not in summary_of(run)
    assert "too confident" in summary_of(replace(run, predictions=run.predictions.assign(p_yes=sure, p_no=1 - sure)))


def test_a_survival_report_of_many_features(tmp_path):
    left_out = {"c:therapy": "context", "c:site": "context"}
    run = results(("0", "1"), [f"gene{number}" for number in range(50)], {"left_out": left_out}, survival=True)
    metrics = write_run(run, tmp_path)
    for words in ["The top 20 of 50", "The first 10 of 50 rows", "context 2 c:therapy, c:site"]:
        assert words in text_of(tmp_path)
    assert f"C-index {metrics['c_index']:.3f}" in text_of(tmp_path)
    assert {"kaplan-meier-curves.svg", "auc-over-time.svg"} < {path.name for path in (tmp_path / "figures").iterdir()}
    assert pd.read_csv(tmp_path / "tables/risk-groups.csv")["n_patients"].tolist() == [40, 40, 40]


def test_names_stay_text_in_the_page_figures_and_tables(tmp_path):
    names = ["<script>alert(1)</script>", r"$\nosuch$ {{ 7*7 }}", "=1+1", "_基底\x01", "../" + "long_" * 60]
    metrics = write_run(results(names, names, changes={"target": names[0], "where": names[1]}), tmp_path / "run")
    assert list(metrics["per_class"]) == names
    assert "<script" not in (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert names[1] in text_of(tmp_path / "run")
    drawn = {path.stem: "".join(ElementTree.parse(path).getroot().itertext()) for path in tmp_path.rglob("*.svg")}
    assert all(names[1] in drawn[name] for name in ("roc-curve", "confusion", "importance-by-feature"))
    assert "'=1+1" in (tmp_path / "run/tables/importance-by-feature.csv").read_text(encoding="utf-8")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize("survival", [False, True])
@pytest.mark.parametrize("case", ["one outcome held out", "constant predictions"])
def test_a_run_that_shows_nothing_still_gets_a_report(tmp_path, case, survival):
    table = predictions(repeats=1, survival=survival)
    if case == "constant predictions":
        table[table.filter(regex="^p_|risk").columns] = 0.5
    else:
        table = table[(table["fold"] == 0) & (table["truth"] == "no")]
    run = replace(results(survival=survival), predictions=table, ablations={"clinical": table})
    write_run(run, tmp_path)
    text = text_of(tmp_path)
    assert "better than chance" not in text
    assert not re.search(r"\b(nan|None)\b", text)


def test_sections_are_capped_on_the_page_and_whole_in_their_files(tmp_path):
    genes = pd.DataFrame({"p": np.linspace(0, 1, 5000)}, index=pd.Index([f"G{n}" for n in range(5000)], name="gene"))
    figure = Figure()
    figure.subplots().semilogy([1, 1000])
    sections = [
        Section("One", "Text.", {"Genes": genes}, {"../Plot": figure}),
        Section("Two", "", {"genes": genes[:0]}),
    ]
    write_sections("screen@1", sections, tmp_path)
    assert "20 of 5,000 rows" in text_of(tmp_path)
    assert "G20 " not in text_of(tmp_path)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "tables/genes.csv", index_col="gene"), genes)
    assert (tmp_path / "tables/genes-2.csv").read_text() == "gene,p\n"
    assert "mathdefault" not in "".join(ElementTree.parse(tmp_path / "figures/plot.svg").getroot().itertext())


def test_importance_says_when_only_some_features_were_permuted():
    def text(n_features, method):
        run = replace(results(names=[f"f{n}" for n in range(n_features - 1)], n=20), importance_method=method)
        return next(scrutiny_parts(run, {})).paragraphs[0]

    assert "Of the 41 features, each fold measured only the 40 most related" in text(41, "permutation")
    assert "most related" not in text(40, "permutation") + text(41, "shap")
