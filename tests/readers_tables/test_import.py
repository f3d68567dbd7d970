import io
import shlex
import shutil
import tarfile

import pandas as pd
import pytest
from click.testing import CliRunner

import bctk
from bctk.api import import_files
from bctk.cli.main import main
from bctk.errors import BctError
from bctk.store.repo import open_repo

STUDY = {
    "data_clinical_patient.txt": "#Id\tStatus\n#1\t1\nPATIENT_ID\tOS_STATUS\np1\t0:LIVING\np2\t1:DECEASED\n",
    "data_clinical_sample.txt": "SAMPLE_ID\tPATIENT_ID\tGRADE\ns1\tp1\t1\ns2\tp1\t2\ns3\tp2\t3\n",
    "variants.maf": "Hugo_Symbol\tVariant_Classification\tTumor_Sample_Barcode\nTP53\tMissense_Mutation\ts1\n",
    "meta_mutations.txt": "genetic_alteration_type: MUTATION_EXTENDED\ndata_filename: variants.maf\n",
    "case_lists/cases_sequenced.txt": "case_list_ids: s1\ts3\n",
    "data_mrna_seq_zscores.txt": "Hugo_Symbol\ts1\nPGR\t0.5\n",
    "data_mrna_seq.txt": "Hugo_Symbol\tEntrez_Gene_Id\ts1\ts3\nESR1\t2099\t1023.5\t0\n",
}


def bct(*words):
    return CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)


def fail(*_, **__):
    raise AssertionError("the input was read again")


def test_the_command_says_what_it_understood(repo, saved):
    path = saved("id,age,x,os_status,chemo,blank\na,50,1,Dead,Yes,\nb,60,2,Alive,No,\n")
    done = bct("import", "table", path, "--name", "clinical", "--simulated")
    assert done.exit_code == 0
    assert "Stored clinical@1: 2 patients" in done.stderr
    assert "no value: blank" in done.stderr
    assert "skips 1 features" in done.stderr
    assert "os_status status outcome clinical no event (1) = Dead" in " ".join(done.stdout.split())
    assert open_repo(repo).manifest("clinical").notes[0] == "Simulated data."


def test_the_recorded_command_repeats_the_import_at_no_cost(repo, saved, monkeypatch):
    path = saved("id,a_pre,a_post,stage,group,os\na,1,2,IA,x,1\nb,3,4,IB,y,0\n")
    options = {"recode": {"stage": {"IA": "I", "IB": None}}, "visits": {"pre": 0, "post": 1}, "event": {"os": 0}}
    options |= {"derive": {"big": "a_post > 2"}, "sources": {"group": ["stage", "a_pre"]}, "known": ["stage", "a_pre"]}
    first = bctk.import_table(path, "t", **options)
    monkeypatch.setattr(import_files, "read_clinical", fail)
    pd.testing.assert_frame_equal(bctk.import_table(shutil.copy(path, "renamed.csv"), "t", **options), first)
    again = bct(*shlex.split(open_repo(repo).manifest("t").origin.command)[1:])
    assert "Already stored as t@1" in again.stderr


def test_changed_input_or_options_make_a_new_version(repo):
    frame = pd.DataFrame({"id": ["a", "b"], "x": [1, 2], "z": [3, 4]})
    calls = [(frame, {}), (frame.assign(x=[1, 3]), {}), (frame, {"exclude": "z"}), (frame, {})]
    assert [bctk.import_table(f, "t", **options)["view"][0] for f, options in calls] == ["t@1", "t@2", "t@3", "t@1"]


def test_mistakes_are_messages(repo, saved):
    done = bct("import", "table", saved("id,age\na,1\n"), "--name", "t", "--columns", "agee")
    assert (done.exit_code, done.stderr) == (2, "Error: No column matches 'agee'. Did you mean 'age'?\n")
    with pytest.raises(BctError, match="Did you mean 'outcomes'"):
        bctk.import_table(saved("id,age\na,1\n"), "t", outcome="age")
    with pytest.raises(BctError, match="There is no file"):
        bctk.import_expression("absent.tsv")
    assert not repo.exists()


def test_genomic_commands(repo, saved):
    done = bct("import", "expression", saved("id,age,ESR1\n5,50,1.5\n"), "--id-format", "MB-{:04d}")
    assert "Stored expression@1: 1 patients" in done.stderr
    maf, panel = saved(STUDY["variants.maf"], "m.maf"), saved("TP53\nPTEN\n", "panel.txt")
    assert bct("import", "mutations", maf, "--panels", panel, "--name", "m").exit_code == 0
    assert open_repo(repo).manifest("m").names == ["PTEN", "TP53", "mutation_count"]


@pytest.mark.parametrize("packing", [None, "gztar", "zip"])
def test_a_study_as_a_folder_or_an_archive(repo, saved, tmp_path, monkeypatch, packing):
    for name, text in STUDY.items():
        saved(text, f"download/brca/{name}")
    study = shutil.make_archive("study", packing, tmp_path / "download") if packing else tmp_path / "download"
    summary = bctk.import_cbioportal(study)
    found = {
        manifest.name: (manifest.n_patients, manifest.n_rows, manifest.names) for manifest in open_repo(repo).newest()
    }
    assert found == {
        "clinical": (2, 3, ["OS_STATUS", "GRADE"]),
        "expression": (2, 2, ["ESR1"]),
        "mutations": (2, 2, ["TP53", "mutation_count"]),
    }
    monkeypatch.setattr(import_files, "open_study", fail)
    pd.testing.assert_frame_equal(bctk.import_cbioportal(study), summary)


def test_an_archive_cannot_write_outside_its_folder(repo, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    with tarfile.open("study.tar", "w") as archive:
        link = tarfile.TarInfo("data_clinical_sample.txt")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "linked.txt")
        archive.addfile(link)
        for name in ("../../data_clinical_patient.txt", str(tmp_path / "absolute.txt")):
            member = tarfile.TarInfo(name)
            member.size = len(content := STUDY["data_clinical_patient.txt"].encode())
            archive.addfile(member, io.BytesIO(content))
    assert bctk.import_cbioportal("study.tar")["column"].tolist() == ["OS_STATUS"]
    assert not list(tmp_path.rglob("*.txt"))


def test_bad_archives(repo, saved, tmp_path):
    with pytest.raises(BctError, match="nor a whole"):
        bctk.import_cbioportal(saved("<html>", "study.tar.gz"))
    with pytest.raises(BctError, match="is no cBioPortal study"):
        bctk.import_cbioportal(saved("x", "folder/notes.txt").parent)
    member = tarfile.TarInfo("data_mutations.txt")
    member.size = 10**11
    (tmp_path / "huge.tar").write_bytes(member.tobuf())
    with pytest.raises(BctError, match="which is the limit"):
        bctk.import_cbioportal("huge.tar")
