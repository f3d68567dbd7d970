import numpy as np
import pandas as pd
import pytest

from bctk.errors import BctError
from bctk.readers import delimited
from bctk.readers.expression import read_expression
from bctk.readers.gene_sets import read_gene_list, read_gmt
from bctk.readers.genes import normalise_genes
from bctk.readers.import_options import ExpressionOptions, MutationOptions
from bctk.readers.mutations import read_mutations
from bctk.readers.samples import read_sample_sheet


def table(snapshot):
    return snapshot.values.set_axis(snapshot.keys.iloc[:, -1].tolist())


MATRIX = pd.DataFrame({"ESR1": [1.5, 2.5], "PGR": [0.5, np.nan], "HR": [3, 4]}, index=["a1", "a2"], dtype=np.float32)
LAYOUTS = {
    "genes in rows": "gene\ta1\ta2\nESR1\t1.5\t2.5\nPGR\t0.5\tNA\nHR\t3\t4\n",
    "genes in columns": "id,esr1,pgr,hr\na1,1.5,0.5,3\na2,2.5,,4\n",
    "R's short header": '"a1" "a2"\n"ESR1" 1.5 2.5\n"PGR" 0.5 NA\n"HR" 3 4\n',
    "R's short header, tabbed": "ESR1\tPGR\tHR\na1\t1.5\t0.5\t3\na2\t2.5\tNA\t4\n",
    "Entrez column": "Hugo_Symbol,Entrez_Gene_Id,a1,a2\nESR1,2099,1.5,2.5\nPGR,5241,0.5,\nHR,55806,3,4\n",
    "Entrez suffix": "sample;a1;a2\nESR1_2099;1,5;2,5\nPGR_5241;0,5;\nHR_55806;3;4\n",
    "symbols last": "a1,a2,gene\n1.5,2.5,ESR1\n0.5,,PGR\n3,4,HR\n",
    "GCT": "#1.2\n3\t2\nName\tDescription\ta1\ta2\nESR1\tna\t1.5\t2.5\nPGR\tna\t0.5\t\nHR\tna\t3\t4\n",
    "repeated symbol": "gene,a1,a2\nESR1,1,2.5\nPGR,0.5,\nesr1,2,\nHR,3,4\nTotal,6.5,6.5\n",
    "with clinical columns": "id,status,time,ESR1,site,PGR,HR,age\na1,1,2.5,1.5,x,0.5,3,50\na2,0,3.5,2.5,y,,4,60\n",
    "with clinical rows": "gene,a1,a2\nrelapse,1,0\nsubtype,LumA,Basal\nESR1,1.5,2.5\nPGR,0.5,\nHR,3,4\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_one_matrix(saved, layout):
    pd.testing.assert_frame_equal(table(read_expression(saved(LAYOUTS[layout]))), MATRIX)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_matrix_read_in_blocks_equals_the_frame(tmp_path, monkeypatch, transposed):
    values = np.random.default_rng(0).normal(size=(60, 50)).astype(np.float32)
    values[[3, 40, 59], [7, 0, 49]] = np.nan
    frame = pd.DataFrame(values, [f"S{n}" for n in range(60)], [f"GENE{n}" for n in range(50)])
    filed = frame.T if transposed else frame
    filed.to_csv(tmp_path / "e.csv")
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 3000)
    for source in (tmp_path / "e.csv", filed):
        pd.testing.assert_frame_equal(table(read_expression(source)), frame)


def test_an_unclear_layout_is_asked_about(saved):
    path = saved("id,x,y\nu,1.5,2\nv,3,4\n")
    with pytest.raises(BctError, match="--genes-in"):
        read_expression(path)
    assert list(read_expression(path, ExpressionOptions(genes_in="rows")).values) == ["U", "V"]


def test_unnamed_clinical_columns_do_not_pass_for_genes(saved):
    genes = [f"KRT{n}" for n in range(1, 21)]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 20)), columns=genes)
    frame = frame.assign(group=[0, 1] * 15, **{"my score": np.linspace(0, 1, 30)}).rename_axis("patient")
    assert list(read_expression(frame).values) == genes


def test_a_matrix_without_gene_names_is_refused(saved):
    with pytest.raises(BctError, match="has no genes"):
        read_expression(saved("gene,S1,S2\n,1,2\n,3,4\n"))


def test_text_among_the_values_is_located(saved):
    with pytest.raises(BctError, match="row 3, column 'a2': 'low'"):
        read_expression(saved("gene,a1,a2\nESR1,1,2\nPGR,3,low\nHR,1,2\n"))


def test_normal_tissue_is_dropped_and_two_tumours_are_lesions(saved):
    snapshot = read_expression(saved("gene,TCGA.AA.0001.01,TCGA.AA.0001.11,TCGA.AA.0001.01B\nESR1,1,2,3\n"))
    assert snapshot.keys["patient_id"].tolist() == ["TCGA-AA-0001"] * 2
    assert table(snapshot)["ESR1"].to_dict() == {"TCGA-AA-0001-01": 1, "TCGA-AA-0001-01B": 3}
    with pytest.raises(BctError, match="two different profiles for S1"):
        read_expression(saved("gene,S1,S1\nESR1,1,2\n"))


def test_samples_of_different_visits_are_not_pooled(saved):
    snapshot = read_expression(saved("patient_id,sample_id,visit,ESR1\na,s1,T0,1.5\na,s2,T1,2.5\n"))
    assert snapshot.keys.to_dict("list") == {"patient_id": ["a", "a"], "time": [0, 1]}
    assert snapshot.time_axis == "visit"


def test_a_sample_sheet_gives_patients_visits_and_types(saved):
    listed = saved("sample_id,patient_id,visit,sample_type\ns1,a,T0,Tumor\ns2,a,T1,Tumor\ns3,b,T0,Normal\n", "s.csv")
    expression = read_expression(saved("gene,s1,s2,s3\nESR1,1,2,3\n"), sample_sheet=read_sample_sheet(listed))
    for snapshot in (expression, read_mutations(saved(MAF), samples=listed)):
        assert snapshot.keys.to_dict("list") == {"patient_id": ["a", "a"], "time": [0, 1]}


def test_efs_is_a_gene_only_among_genes(saved):
    assert list(read_expression(saved("id,ESR1,EFS\ns1,1.5,2.5\n")).values) == ["ESR1", "EFS"]
    assert list(read_expression(saved("id,ESR1,EFS,status\ns1,1.5,2.5,1\n")).values) == ["ESR1"]


def test_counts_and_linear_values_are_logged_by_each_sample_alone(saved):
    counts = read_expression(saved("gene,S1,S2\nESR1,100,900\nPGR,300,100\n__no_feature,5,5\n"))
    np.testing.assert_allclose(counts.values, np.log2(np.array([[250e3, 750e3], [900e3, 100e3]]) + 1), rtol=1e-6)
    linear = read_expression(saved("gene,S1,S2\nESR1,1023,0.5\nPGR,0,3\n"))
    np.testing.assert_allclose(linear.values, np.log2([[1024, 1], [1.5, 4]]), rtol=1e-6)
    with pytest.raises(BctError, match="too wide for logs"):
        read_expression(saved("gene,S1,S2\nESR1,1023,-50\n"))


def test_a_constant_gene_is_flagged_and_kept(saved):
    snapshot = read_expression(saved("gene,S1,S2\nESR1,1,2\nPGR,3,3\n"))
    assert "1 genes are constant or empty: PGR." in snapshot.notes
    assert "PGR" in snapshot.values


def test_gene_names():
    written = [
        "esr1",
        "ESR1|2099",
        "ESR1 (2099)",
        "ENSG00000091831.22",
        "c1orf112",
        "1-Mar",
        "2-Sep",
        "Sep-09",
        "HLA-A",
    ]
    meant = ["ESR1", "ESR1", "ESR1", "ENSG00000091831", "C1orf112", "MARCH1", "SEPT2", "SEPT9", "HLA-A"]
    assert normalise_genes(written) == meant
    kept = ["NM_000125", "ILMN_1343291", "200039_s_at", "GENE_1", "GENE_2", "GENE_3"]
    assert normalise_genes(kept) == kept
    assert normalise_genes(["1-Mar", "1-Mar"]) == ["MARC1", "MARCH1"]


def test_probe_and_alias_tables(saved):
    path = saved("ID_REF,S1\n1_at,1\n2_at,3\n3_at,5\n4_at,7\n5_at,9\n6_at,11\n")
    probes = saved("ID,Gene Symbol\n1_at,MLL2\n2_at,KMT2D\n3_at,A /// B\n4_at,\n5_at,SHARED\n6_at,AR\n", "probes.csv")
    aliases = saved("Symbol,Approved.Symbol\nMLL2,KMT2D\nSHARED,X1\nSHARED,X2\nAR,AREG\nAR,AR\n", "aliases.csv")
    assert read_expression(path, probes=probes, aliases=aliases).values.to_dict("list") == {
        "KMT2D": [2],
        "SHARED": [9],
        "AR": [11],
    }
    with pytest.raises(BctError, match="lists none"):
        read_expression(path, probes=aliases)


MAF = """#version 2.4
Hugo_Symbol,Chromosome,Start_Position,Tumor_Seq_Allele2,Variant_Classification,Tumor_Sample_Barcode
TP53,17,100,A,Missense_Mutation,s1
TP53,chr17,100,a,Missense_Mutation,s1
tp53,17,200,A,nonsense_mutation,s1
GATA3,10,300,T,Frame_Shift_Ins,s2
CDH1,16,400,T,Intron,s2
TP53,17,500,T,Silent,s3
""".replace(",", "\t")


def test_a_maf_is_filtered_and_deduplicated(saved):
    snapshot = read_mutations(saved(MAF))
    assert table(snapshot).to_dict("list") == {"GATA3": [0, 1, 0], "TP53": [2, 0, 0], "mutation_count": [2, 1, 0]}
    assert set(snapshot.values.dtypes) == {np.dtype("float32")}
    assert "counted 3; left out 1 duplicates and 2 that are silent" in snapshot.notes[0]
    assert list(read_mutations(saved(MAF), MutationOptions(classes="intron")).values) == ["CDH1", "mutation_count"]


@pytest.mark.parametrize("listed", ["s1\ns2\ns4\n", "sample_id\ns4\ns1\n", "stable_id: x\ncase_list_ids: s1\ts4\n"])
def test_a_sequenced_sample_without_variants_has_zeros(saved, listed):
    found = table(read_mutations(saved(MAF), samples=saved(listed, "samples.txt")))
    assert found["mutation_count"].to_dict() == {"s1": 2, "s2": 1, "s3": 0, "s4": 0}


def test_the_maf_may_list_its_own_samples(saved):
    assert "s9" in table(read_mutations(saved("#Sequenced_Samples: s1 s9\n" + MAF))).index
    with pytest.raises(BctError, match="include none"):
        read_mutations(saved(MAF), samples=saved("x1\nx2\n", "samples.txt"))


def test_genes_off_a_panel_are_missing(saved):
    matrix = saved("SAMPLE_ID\tmutations\ns1\tsmall\ns2\tlarge\ns3\tWES\ns4\tsmall\ns5\tNA\n", "matrix.txt")
    panels = [saved("TP53\n", "small.txt"), saved("stable_id: large\ngene_list: TP53\tGATA3\tPTEN\n", "p.txt")]
    found = table(read_mutations(saved(MAF), samples=matrix, panels=panels))
    assert list(found) == ["GATA3", "PTEN", "TP53", "mutation_count"]
    np.testing.assert_array_equal(found, [[np.nan, np.nan, 2, 2], [1, 0, 0, 1], [0, 0, 0, 0], [np.nan, np.nan, 0, 0]])


def test_a_barcode_outranks_gdcs_case_id(saved):
    maf = saved("Hugo_Symbol,Tumor_Sample_Barcode,case_id\nTP53,TCGA-AA-0001-01A,6e7d5ec6-a469\nTP53,s2,p2\n")
    assert read_mutations(maf).keys["patient_id"].tolist() == ["TCGA-AA-0001", "p2"]


def test_an_unknown_class_is_not_guessed(saved):
    with pytest.raises(BctError, match="row 7: cannot tell whether the class 'Odd'"):
        read_mutations(saved(MAF.replace("Intron", "Odd")))


def test_a_column_for_each_gene(saved):
    found = table(read_mutations(saved("id,age,tp53_mut,cdh1_mut\na,50,H1R E2K,0\nb,60,0,0\nc,70,,\n")))
    np.testing.assert_array_equal(found[["TP53", "CDH1", "mutation_count"]], [[2, 0, 2], [0, 0, 0], [np.nan] * 3])


@pytest.mark.parametrize(
    "text",
    [
        "TP53\nesr1\n\nTP53\n",
        "# panel\nTP53, ESR1",
        "Gene\nTP53\nESR1\n",
        "rank,Hugo Symbol\n1,TP53\n2,ESR1\n",
        "TP53\t7157\nESR1\t2099\n",
        "stable_id: x\ngene_list: TP53\tESR1\nother: 1\n",
    ],
)
def test_gene_lists(saved, text):
    assert read_gene_list(saved(text, "genes.txt")) == ["TP53", "ESR1"]


def test_gene_sets(saved):
    assert read_gmt(saved("a b\tabout\tTP53\tesr1\t\r\n\nc\t\tPGR\n")) == {"a b": ["TP53", "ESR1"], "c": ["PGR"]}
    with pytest.raises(BctError, match="line 1"):
        read_gmt(saved("TP53\n"))
