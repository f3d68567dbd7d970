"""Files as hospitals, REDCap, GEO, GDC and other tools write them."""

import numpy as np
import pytest

from bctk.errors import BctError
from bctk.readers.clinical import read_clinical
from bctk.readers.expression import read_expression
from bctk.readers.gene_sets import read_gene_list
from bctk.readers.import_options import ExpressionOptions, TableOptions
from bctk.readers.mutations import read_mutations


@pytest.fixture
def read(saved):
    return lambda text, name="table.csv", **options: read_clinical([saved(text, name)], TableOptions.checked(**options))


def at_diagnosis(snapshot):
    return [name for name, column in snapshot.columns.items() if column.role == "feature" and column.at_diagnosis]


def patients(snapshot):
    return snapshot.keys["patient_id"].tolist()


@pytest.mark.parametrize("name", ["vol_post", "vol_V2", "vol_mid", "delta_vol", "vol_6mo", "LD PreSurg"])
def test_a_lone_later_column_is_not_baseline_among_features(read, name):
    text = f"id,x1,T1_post_mean,{name}\na,1,2,3\n"
    table = read(text)
    assert (at_diagnosis(table), table.columns[name].role) == (["x1", "T1_post_mean"], "context")
    assert read(text, known=name).columns[name].role == read(text, visits="none").columns[name].role == "feature"


def test_a_lone_t2_is_asked_about(read):
    text = "id,vol,vol_T2\na,1,2\n"
    with pytest.raises(BctError, match="vol_T2: T2 may be a later visit"):
        read(text)
    assert read(text, visits="T2=2").columns["vol_T2"].time == 2
    assert read(text, visits="none").time_axis is None


def test_the_columns_that_r_names_are_no_visits(read):
    table = read("id,V1,V2,V3\na,1,2,3\n")
    assert table.time_axis is None
    assert {column.role for column in table.columns.values()} == {"feature"}


def test_staging_at_surgery_follows_neoadjuvant_treatment(read):
    text = "id,cT,pT,Pathologic size,pos_nodes,{}\na,2,0,0,0,1\n"
    assert at_diagnosis(read(text.format("relapse"))) == ["cT", "pT", "Pathologic size", "pos_nodes"]
    assert at_diagnosis(read(text.format("pCR"))) == ["cT"]


def test_an_undated_metastasis_is_no_lesion_of_the_primary(read, saved):
    text = "patient,sample,sample_type,x\np1,s1,Primary,1\np1,s2,Metastasis,2\np2,s3,Recurrence,3\n"
    assert read(text).values["x"].tolist() == [1, 3]
    assert read(text, all_samples=True).values["x"].tolist() == [1, 2, 3]
    dated = "patient,day,sample_type,x\np1,0,Primary,1\np1,400,Metastasis,2\n"
    assert read(dated).values["x"].tolist() == [1, 2]

    matrix = saved("gene,TCGA-AA-0001-06,TCGA-AA-0001-01\nESR1,1,2\n")
    assert read_expression(matrix).values["ESR1"].tolist() == [2]
    assert read_expression(matrix, ExpressionOptions(all_samples=True)).values["ESR1"].tolist() == [1, 2]

    maf = saved("Hugo_Symbol,Tumor_Sample_Barcode\nTP53,s1\nESR1,s2\nTP53,s3\n", "cohort.maf")
    found = read_mutations(maf, samples=saved(text))
    assert (patients(found), list(found.values)) == (["p1", "p2"], ["TP53", "mutation_count"])


def test_a_status_named_for_good_news_is_not_taken_for_the_event(read):
    text = "id,alive,Censored,dead\na,1,Yes,0\nb,0,No,1\nc,,,\n"
    values = read(text).values
    assert values["alive"].tolist() == ["alive", "not alive", None]
    assert values["Censored"].tolist() == ["censored", "not censored", None]
    np.testing.assert_array_equal(read(text, event={"alive": "0"}).values["alive"], values["dead"])


def test_codes_for_missing_are_no_measurements(read):
    table = read("id,age,size,days_to_birth,x\na,-99,999,-9999,999\nb,60,20,-20000,1\n")
    np.testing.assert_array_equal(table.values, [[np.nan, np.nan, -9999, 999], [60, 20, -20000, 1]])


def test_a_bound_among_percentages_does_not_make_them_categories(read):
    with pytest.raises(BctError, match="c has '<5'"):
        read("id,Ki67\na,20%\nb,35%\nc,<5%\n")


def test_a_hospitals_sheet(read):
    table = read("No.,Hospital No,DOB\n1,5071,14/03/55\n2,5012,15/03/75\n")
    assert patients(table) == ["5071", "5012"]
    assert table.values["DOB"].tolist() == [-5407, 1899]


def test_a_german_table(read):
    table = read(
        "Patienten-Nr.;Alter;Tumorgröße (mm);Rezidiv;Überleben (Monate)\n01;54;12,5;nein;60\n02;61;k.A.;ja;9\n"
    )
    assert (patients(table), at_diagnosis(table)) == (["01", "02"], ["Alter", "Tumorgröße (mm)"])
    np.testing.assert_array_equal(table.values, [[54, 12.5, 0, 60], [61, np.nan, 1, 9]])


def test_redcap_events_are_numbered_by_the_user(read):
    text = "record_id,redcap_event_name,size\n1,surgery_arm_1,5\n1,enrol_arm_1,30\n"
    with pytest.raises(BctError, match="--recode 'redcap_event_name:"):
        read(text)
    table = read(text, recode={"redcap_event_name": "enrol_arm_1=0,surgery_arm_1=1"})
    assert (table.time_axis, table.keys["time"].tolist()) == ("visit", [1, 0])


def test_gdc_repeats_a_patient_for_each_treatment(read):
    text = "case_submitter_id,age_at_index,treatment_type\nTCGA-AA-0001,50,Radiation\nTCGA-AA-0001,{},Drug\n"
    assert read(text.format(50)).values.to_dict("list") == {"age_at_index": [50]}
    with pytest.raises(BctError, match="differ in 'age_at_index'"):
        read(text.format(51))


def test_a_series_matrix_describes_its_own_samples(read, saved):
    text = (
        '!Series_title\t"x"\n\n!Sample_geo_accession\t"GSM1"\t"GSM2"\t"GSM3"\n'
        '!Sample_characteristics_ch1\t"age: 50"\t"tissue: normal-like tumor"\t"age: 44"\n'
        '!Sample_characteristics_ch1\t"tissue: tumor"\t""\t"tissue: normal"\n'
        '!series_matrix_table_begin\n"ID_REF"\t"GSM1"\t"GSM2"\t"GSM3"\n"1053_at"\t7\t8\t9\n!series_matrix_table_end\n'
    )
    table = read(text, name := "GSE1_series_matrix.txt")
    np.testing.assert_array_equal(table.values["age"], [50, np.nan])
    assert patients(table) == patients(read_expression(saved(text, name))) == ["GSM1", "GSM2"]


def test_paths_in_place_of_ids(read, saved):
    assert patients(read("Image,x\n/v2/benign/P01/t1.nii.gz,1\n/v2/cancer/P02/t1.nii.gz,2\n")) == ["P01", "P02"]
    assert patients(read("Image,x\n/d/P01/a.nii,1\n/d/P01/b.nii,2\n/d/P02/a.nii,2\n")) == ["P01", "P01", "P02"]
    counts = "Geneid,Length,/bam/P01.sorted.bam,/bam/P02_Aligned.sortedByCoord.out.bam\nESR1,1735,100,300\n"
    assert patients(read_expression(saved(counts))) == ["P01", "P02"]


def test_a_heading_under_another_is_no_gene(saved):
    assert read_gene_list(saved("Details,Values\nsymbol,entrez\nESR1,2099\n")) == ["ESR1"]


def test_one_samples_measures_are_not_patients(saved):
    with pytest.raises(BctError, match="several measures of one sample"):
        read_expression(saved("gene_id,gene_name,unstranded,stranded_first\nENSG00000091831.1,ESR1,100,50\n"))
