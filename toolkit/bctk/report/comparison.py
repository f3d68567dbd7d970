"""The page that ranks runs."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from bctk.evaluation.results import RunRecord
from bctk.report.drawing import forest
from bctk.report.page import Part, Picture, Table, write_page
from bctk.report.wording import count, from_columns, headline_of, in_sentence, listed, p_text, shortened, with_interval

_LEVEL = 0.05


def write_comparison(path: Path, ranking: pd.DataFrame, pairs: pd.DataFrame, records: Mapping[str, RunRecord]) -> None:
    """`ranking` is what `bctk.compare` returns, and `pairs` has the difference of each `run` from each `other`."""
    best, others = ranking.iloc[0], ranking.iloc[1:]
    record = records[best["run"]]
    key, name = headline_of(record)
    scores, changes = from_columns(ranking, key), from_columns(pairs, "difference")

    verdict = [f"{best['run']} scores highest, with {in_sentence(name)} {with_interval(scores[0])}."]
    if beaten := others["run"][others["p_holm"] < _LEVEL].tolist():
        verdict.append(f"It is better than {listed(beaten)} by more than chance explains.")
    if level := others["run"][~(others["p_holm"] < _LEVEL)].tolist():
        verdict.append(f"Its lead over {listed(level)} could be chance, which does not show that they are equal.")
    caveat = "The highest of several scores flatters its model a little. Report every run that was tried."
    method = (
        f"The runs scored the same {count(ranking.attrs['n_patients'], 'patient')} on the same splits "
        f"({record.scheme_text}). Differences in {in_sentence(name)} were assessed by the {ranking.attrs['test']} "
        "test, with standard errors widened for any dependence between folds. The p-values are two-sided, and "
        f"corrected by Holm's method for {count(len(pairs), 'pair')}; the intervals are not corrected."
    )
    if record.scheme == "by-group":
        method += f" The {in_sentence(name)} compares only pairs of patients from the same held-out group."
    ranks = ranking[["rank", "run", "modeller", "views"]].rename(columns=str.capitalize)
    ranks[name] = [*map(with_interval, scores)]
    tests = pd.DataFrame({"Run": pairs["run"], "Minus": pairs["other"], "Difference": [*map(with_interval, changes)]})
    tests["p"], tests["p (Holm)"] = pairs["p"].map(p_text), pairs["p_holm"].map(p_text)
    behind = forest(others["run"].tolist(), from_columns(others, "difference"), f"Difference in {in_sentence(name)}", 0)
    parts = [
        Part(
            "Ranking",
            [" ".join(verdict), caveat],
            [Picture(name, forest(ranking["run"].tolist(), scores, name, 0.5), "95% intervals; the line is chance.")],
            [Table("Runs", ranks)],
        ),
        Part(
            "Differences",
            [method],
            [Picture("Each run minus the highest", behind, "Paired 95% intervals.")],
            [Table("Every pair", tests)],
        ),
        Part("Commands", commands=[records[run].modeller.command for run in ranking["run"]]),
    ]
    title = f"{len(ranking)} models of {shortened(record.target, 90)}"
    simulated = any(one.simulated for one in records.values())
    write_page(path, title, parts, files=False, subtitle="Comparison of runs", simulated=simulated)
