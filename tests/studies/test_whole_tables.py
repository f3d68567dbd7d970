"""Public tables imported as they are, and fitted without --features."""

import pytest

import bctk
from tests.readers_tables.test_public_data import AFTER_THE_FACT
from tests.studies.pages import metrics

QUICK = "--folds 3 --repeats 1 --importance none --jobs 1 --out run"


def import_all(bct, data, *patterns):
    for number, pattern in enumerate(patterns):
        ids = ["--id-format", "MB-{:04d}"] if "METABRIC_RNA" in pattern else []
        bct(["import", "table", *map(str, sorted(data.glob(pattern))), "--name", f"table{number}", *ids])


def inputs(target, **settings):
    columns = bctk.fit("gbdt", target=target, dry_run=True, **settings)
    return set(columns["column"][columns["use"] == "input"])


def test_tcgas_follow_up_does_not_predict_progression(bct, data):
    bct(["import", "cbioportal", str(data / "tcga_brca/cbioportal_pancan")])
    import_all(bct, data, "tcga_brca/nationwide*", "tcga_brca/brca_tcga_pan_can*")
    bct(f"fit gbdt --target PFS_STATUS {QUICK}")
    assert 0.55 < metrics("run")["auc_macro"] < 0.8
    # The leak is there to be found.
    leaks = "clinical:PERSON_NEOPLASM_CANCER_STATUS,NEW_TUMOR_EVENT_AFTER_INITIAL_TREATMENT,DAYS_LAST_FOLLOWUP"
    affirmed = "--affirm NEW_TUMOR_EVENT_AFTER_INITIAL_TREATMENT"
    bct(f"fit gbdt --target PFS_STATUS --features {leaks} {affirmed} --overwrite {QUICK}")
    assert metrics("run")["auc_macro"] > 0.9


@pytest.mark.parametrize(
    ("patterns", "targets", "wanted"),
    [
        (["duke/Clinical*"], ["Mol Subtype", "Recurrence event(s)"], {"Nottingham grade"}),
        (
            ["metabric/brca_metabric*", "metabric/cbioportal_2018/data_clinical*", "metabric/METABRIC_RNA*"],
            ["Relapse Free Status", "CLAUDIN_SUBTYPE"],
            {"Tumor Stage", "NPI", "age_at_diagnosis"},
        ),
        (["ispy2/ISPY2*", "ispy2/combined*", "ispy2/Multi*"], ["table0:pCR", "PAM50.Subtype"], {"HR", "MP", "LD_T0"}),
    ],
)
def test_no_therapy_follow_up_response_or_rival_subtype_enters(bct, data, patterns, targets, wanted):
    import_all(bct, data, *patterns)
    for target in targets:
        used = inputs(target, as_of="baseline", rare_classes="drop")
        assert wanted <= used
        assert [name for name in used if AFTER_THE_FACT.search(name) or name.endswith(("_T1", "_T2", "_T3"))] == []


def test_dukes_subtype_is_not_given_away_by_receptors_or_therapy(bct, data):
    import_all(bct, data, "duke/Clinical*")
    assert not {"ER", "PR", "HER2"} & inputs("Mol Subtype")
    bct(f"fit gbdt --target 'Mol Subtype' {QUICK}")
    assert metrics("run")["auc_macro"] < 0.8
