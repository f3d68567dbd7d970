"""Finding the files of a cBioPortal study, in a folder or an archive."""

import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import IO

import pandas as pd

from bctk.errors import BctError, some_of
from bctk.readers.gene_sets import plain_text, portal_field
from bctk.readers.samples import read_sample_sheet
from bctk.readers.sequencing import Sequenced, read_sequenced
from bctk.readers.table_limits import check_limit, check_unpacked

MAX_ARCHIVE_MEMBERS = 100_000

# For each part of a study: the `datatype` or `genetic_alteration_type` of its meta file, and its usual names.
_PARTS = {
    "patients": ("PATIENT_ATTRIBUTES", r"data_(bcr_)?clinical_(data_)?patients?|data_clinical"),
    "samples": ("SAMPLE_ATTRIBUTES", r"data_(bcr_)?clinical_(data_)?samples?"),
    "mutations": ("MUTATION_EXTENDED", r"data_mutations?(_extended)?"),
    "expression": ("MRNA_EXPRESSION", r"data_(mrna|expression|rna_seq).*"),
    "matrix": ("GENE_PANEL_MATRIX", r"data_gene_(panel_)?matrix"),
    "sequenced": ("", r"cases_sequenced"),
}
_STUDY_FILE = re.compile(r"(?!\._)[\w.-]+\.(txt|tsv|maf)(\.gz)?", re.I)
_NEVER_READ = re.compile(r"data_(\w*cna|methylation|timeline|sv|rppa|\w*protein)\w*\..*", re.I)


@dataclass(frozen=True)
class Study:
    """`parts` has the files that are read, under the keys of `_PARTS`."""

    parts: dict[str, Path]
    panels: list[Path]
    unread: list[str]

    def sample_sheet(self, encoding: str | None) -> pd.DataFrame | None:
        path = self.parts.get("samples") or self.parts.get("patients")
        return read_sample_sheet(path, encoding) if path else None

    def sequenced(self, encoding: str | None) -> Sequenced:
        """The case list says who was sequenced; the gene matrix says on which panel, and stands in for it."""
        panel_of = read_sequenced(self.parts["matrix"]).panel_of if "matrix" in self.parts else {}
        listed = read_sequenced(self.parts["sequenced"]).panel_of if "sequenced" in self.parts else panel_of
        return Sequenced({sample: panel_of.get(sample) for sample in listed}, self.sample_sheet(encoding))


@contextmanager
def open_study(source: Path) -> Iterator[Study]:
    if source.is_dir():
        files = [path for depth in ("*", "*/*", "*/*/*") for path in sorted(source.glob(depth)) if path.is_file()]
        yield _find_parts([path for path in files if _STUDY_FILE.fullmatch(path.name)], [], source)
        return
    with TemporaryDirectory() as folder:
        try:
            files, skipped = _unpack(source, Path(folder))
        except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError):
            raise BctError(
                f"{source} is not a folder, nor a whole .tar.gz or .zip archive. Download it again."
            ) from None
        yield _find_parts(files, skipped, source)


def _members(source: Path) -> Iterator[tuple[str, int, IO[bytes] | None]]:
    """Each member's path, its size and, if it is a plain file, its content."""
    if zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as archive:
            for entry in archive.infolist():
                with archive.open(entry) as content:
                    yield entry.filename, entry.file_size, None if entry.is_dir() else content
    else:
        with tarfile.open(source, "r|*") as stream:
            for member in stream:
                yield member.name, member.size, stream.extractfile(member) if member.isfile() else None


def _unpack(source: Path, folder: Path) -> tuple[list[Path], list[str]]:
    """Only a member's last name is used, so no path or link in the archive can lead out of the folder."""
    files, skipped, unpacked = [], [], 0
    for count, (member, size, content) in enumerate(_members(source), start=1):
        unpacked += size
        check_limit(source.name, count, MAX_ARCHIVE_MEMBERS, "files")
        check_unpacked(source.name, unpacked, source.stat().st_size)
        name = PurePosixPath(member).name
        if content is None or not _STUDY_FILE.fullmatch(name):
            continue
        if _NEVER_READ.fullmatch(name):
            skipped.append(name)
            continue
        (path := folder / str(count) / name).parent.mkdir()
        with path.open("wb") as copy:
            shutil.copyfileobj(content, copy)
        files.append(path)
    return files, skipped


def _find_parts(files: list[Path], skipped: list[str], source: Path) -> Study:
    declared: dict[str, set[str | None]] = {}
    for meta in (path for path in files if re.search(r"^meta_|_meta\b", path.name.lower())):
        text = plain_text(meta)
        kinds = {portal_field(text, key) for key in ("datatype", "genetic_alteration_type")}
        declared[(portal_field(text, "data_filename") or "").lower()] = kinds

    def name_of(path: Path) -> str:
        return path.name.lower().removesuffix(".gz")

    def is_standardised(path: Path) -> bool:
        return "zscore" in name_of(path) or "Z-SCORE" in declared.get(name_of(path), ())

    parts = {}
    for part, (kind, usual) in _PARTS.items():
        found = [
            path
            for path in files
            if (kind in declared.get(name_of(path), ()) or re.fullmatch(usual, name_of(path).rpartition(".")[0]))
            and not re.search(r"normal|mirna|uncalled", name_of(path))
        ]
        if len({name_of(path) for path in found}) < len(found):
            raise BctError(f"{source} holds more than one study. Import each study's own folder.")
        if found:
            # Z-scores were computed over the whole cohort, so measured values come first.
            parts[part] = min(
                found, key=lambda path: (is_standardised(path), "rna_seq" not in name_of(path), path.name)
            )
    if not parts.keys() - {"matrix", "sequenced"}:
        held = some_of(path.name for path in files) or "no tables"
        raise BctError(f"{source} is no cBioPortal study: it has no data_clinical_patient.txt or the like, but {held}.")
    panels = [path for path in files if name_of(path).startswith("data_gene_panel") and "matrix" not in name_of(path)]
    unread = [
        path.name for path in files if name_of(path).startswith("data_") and path not in (*parts.values(), *panels)
    ]
    return Study(parts, panels, sorted(unread + skipped))
