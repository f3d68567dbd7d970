"""`bct scan`: a case sheet from a tree of DICOM files."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Literal

import pandas as pd

from bctk.errors import BctError, some_of
from bctk.extraction.workers import Workers
from bctk.outputs import check_free, new_file
from bctk.readers.boxes import Mark, read_marks
from bctk.readers.case import Case
from bctk.readers.cases import named_sheet
from bctk.readers.dicom.headers import walk
from bctk.readers.dicom.survey import Exam, Found, Sources, assemble, survey
from bctk.readers.ids import normalise_ids
from bctk.readers.tables import write_table

log = logging.getLogger(__name__)


def scan(
    folder: str | Path,
    out: str | Path | None = None,
    *,
    boxes: str | Path | pd.DataFrame | None = None,
    ids: Literal["tag", "folder"] = "tag",
    date_format: str | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """The case sheet of a DICOM tree, with paths relative to the working folder; `out` saves it.

    Its `attrs` hold `exams` (what each has), `unplaced` (the series left out, and why) and `problems`.
    """
    root = Path(folder).absolute()
    if not root.is_dir():
        raise BctError(f"{folder} is not a folder. Give the folder that holds the DICOM files, unpacked.")
    if out is not None:
        check_free(out, overwrite)
    marks = [] if boxes is None else read_marks(boxes, date_format)
    found = _find(root, Workers(jobs, scheduler))
    names = [one.tag("PatientID") if ids == "tag" else _top_folder(one, root) for one in found]
    patients = dict(zip(found, normalise_ids(pd.Series(names, dtype=object)), strict=True))
    by_patient = defaultdict(list)
    for one, patient in patients.items():
        by_patient[patient].append(one)
    nameless = [(one, "without a patient id; try --ids folder") for one in by_patient.pop(None, [])]
    exams, unplaced = assemble(by_patient)
    exams, dated = _on_one_axis(exams, unplaced)
    if len(by_patient) == 1 and len({_top_folder(exam.sequences["image"][0], root) for exam in exams}) > 1:
        log.warning("Every folder has the same patient id. If they are different patients, pass --ids folder.")
    left_out = _report_unplaced(nameless + unplaced, patients)
    if not exams:
        raise BctError(f"{folder} holds no DICOM exam that can be placed. Unpack any archives, or write the sheet.")
    problems = [
        f"{exam.patient_id}: {one.problem}"
        for exam in exams
        for chosen in exam.sequences.values()
        for one in chosen
        if one.problem
    ]
    sources, marked = Sources(found), _marks_by_exam(marks, exams, problems)
    cases = [case for exam in exams for case in _cases(exam, marked[exam], sources, dated, problems)]
    sheet = named_sheet(cases, "date" if dated else None, pd.DataFrame())
    for problem in problems:
        log.warning("%s", problem)
    if out is not None:
        with new_file(out, overwrite) as path:
            write_table(sheet.to_frame(Path(out).absolute().parent), path)
        log.info("Wrote %s: %d row(s) for %d patient(s).", out, len(cases), len({exam.patient_id for exam in exams}))
    table = sheet.to_frame(Path.cwd())
    table.attrs = {"exams": [_summary(one, marked[one]) for one in exams], "unplaced": left_out, "problems": problems}
    return table


def _find(root: Path, workers: Workers) -> list[Found]:
    files = {folder: own for folder, own in walk(root) if own}
    results = workers.map(survey, list(files.values()), "Reading headers")
    if strays := sum(count for _, count in results):
        log.info("Skipped %d file(s) that are not DICOM images or masks.", strays)
    by_series = defaultdict(list)
    for own, _ in results:
        for one in own:
            by_series[one.tag("SeriesInstanceUID") or one.folder].append(one)
    # Some archives deal a series' files out over several folders. Those are read again, together.
    spread = {
        uid: frozenset(one.folder for one in parts)
        for uid, parts in by_series.items()
        if len({one.folder for one in parts}) > 1 and parts[0].profile.kind != "structures"
    }
    groups = list(dict.fromkeys(spread.values()))
    again = workers.map(survey, [[f for one in sorted(group) for f in files[one]] for group in groups], "Joining")
    for group, (own, _) in zip(groups, again, strict=True):
        for uid in {one.tag("SeriesInstanceUID") for one in own}:
            if spread.get(uid) == group:
                by_series[uid] = [one for one in own if one.tag("SeriesInstanceUID") == uid]
    # A mask that was copied to a second folder is still one mask.
    return list({_identity(one): one for parts in by_series.values() for one in parts}.values())


def _identity(one: Found) -> object:
    return (one.profile.kind == "structures" and one.tag("SOPInstanceUID")) or one


def _top_folder(one: Found, root: Path) -> str:
    return (*min(one.folders).relative_to(root).parts, root.resolve().name)[0]


def _on_one_axis(exams: list[Exam], unplaced: list[tuple[Found, str]]) -> tuple[list[Exam], bool]:
    """The exams to keep, and whether the sheet is dated: it has a date in every row or in none."""
    if all(exam.day for exam in exams):
        return exams, True
    if len({exam.patient_id for exam in exams}) == len(exams):
        log.info("Some exams have no date, and no patient has two, so the sheet has no dates.")
        return exams, False
    undated = (chosen for exam in exams if not exam.day for chosen in exam.sequences.values())
    unplaced += [(one, "in an exam with no date, in a dated cohort") for chosen in undated for one in chosen]
    return [exam for exam in exams if exam.day], True


def _report_unplaced(unplaced: Sequence[tuple[Found, str]], patients: dict[Found, str]) -> list[dict[str, str]]:
    """Descriptions are free text that may hold a name, so they are shown and never saved."""
    by_reason = defaultdict(list)
    for one, reason in unplaced:
        by_reason[reason].append(one)
    for reason, series in by_reason.items():
        described = Counter(repr(one.tag("SeriesDescription")) for one in series).most_common()
        examples = some_of(text + (f" ×{count}" if count > 1 else "") for text, count in described)
        whose = some_of(dict.fromkeys(patients[one] or one.folder.name for one in series), 3)
        log.info("Left out %d series, %s: %s (%s).", len(series), reason, examples, whose)
    return [
        {"patient_id": patients[one], "series": one.profile.selectors[0], "folder": str(one.folder), "reason": reason}
        for one, reason in unplaced
    ]


def _days(exam: Exam) -> float | None:
    return (exam.day - date(1970, 1, 1)).days if exam.day else None


def _marks_by_exam(marks: Sequence[Mark], exams: Sequence[Exam], problems: list[str]) -> dict[Exam, list[Mark]]:
    by_patient = defaultdict(list)
    for exam in exams:
        by_patient[exam.patient_id].append(exam)
    if marks and not any(mark.patient_id in by_patient for mark in marks):
        raise BctError(
            f"No box belongs to a scanned patient. The table has {some_of(mark.patient_id for mark in marks)}; the "
            f"DICOM files have {some_of(by_patient)}. Make the ids agree, or try --ids folder."
        )
    marked: dict[Exam, list[Mark]] = {exam: [] for exam in exams}
    for mark in marks:
        own = by_patient.get(mark.patient_id, [])
        fitting = [exam for exam in own if mark.day is None or _days(exam) in {mark.day, None}]
        if len(fitting) == 1:
            marked[fitting[0]].append(mark)
        elif own:
            problems.append(
                f"{mark.patient_id}: The box in row {mark.row} fits {len(fitting)} exams. Give the table a `date` "
                f"column with one of {some_of(exam.day for exam in own)}."
            )
    if absent := {mark.patient_id for mark in marks} - by_patient.keys():
        log.info("%d patient(s) in the table of boxes have no exam here.", len(absent))
    if marks and (bare := [exam.patient_id for exam in exams if not marked[exam]]):
        log.warning("%d exam(s) have no box: %s.", len(bare), some_of(bare))
    return marked


def _cases(exam: Exam, marks: Sequence[Mark], sources: Sources, dated: bool, problems: list[str]) -> Iterator[Case]:
    files = {column: tuple(map(sources.of, chosen)) for column, chosen in exam.sequences.items()}
    lesions = exam.lesions
    if marks and lesions and len(marks) + len(lesions) > 2:
        log.warning("%s: its masks were left out, as there is no telling which box each belongs to.", exam.patient_id)
        lesions = []
    count = max(len(marks), len(lesions), 1)
    given = [mark.lesion_id for mark in marks]
    for at in range(count):
        masks = {"mask": lesions[at] if lesions else None, "mask_gland": exam.gland}
        case = Case(
            exam.patient_id,
            given[at] if all(given) and len(set(given)) == count else str(at + 1) if count > 1 else None,
            _days(exam) if dated else None,
            sources=files | {column: (sources.of(mask[0]),) for column, mask in masks.items() if mask},
            labels={column: mask[1] for column, mask in masks.items() if mask},
        )
        try:
            if marks:
                case = replace(case, line=marks[at].line, box=marks[at].indices(exam.sequences["image"][0].instances))
        except BctError as error:
            problems.append(f"{exam.patient_id}: {error}")
        yield case


def _summary(exam: Exam, marks: Sequence[Mark]) -> dict[str, object]:
    main = exam.sequences["image"]
    return {
        "patient_id": exam.patient_id,
        "date": exam.day and exam.day.isoformat(),
        "series": " ".join(one.profile.selectors[0] for one in main),
        "phases": exam.volumes,
        "size": f"{main[0].tag('Columns')}×{main[0].tag('Rows')}×{main[0].profile.slices}",
        "masks": len(exam.lesions),
        "boxes": len(marks),
        "also": " ".join(
            [column.removeprefix("image_") for column in exam.sequences][1:] + ["gland"] * bool(exam.gland)
        ),
    }
