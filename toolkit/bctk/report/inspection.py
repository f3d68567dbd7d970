"""A worker's part of `bct check` and `bct segment`: one case in, its entry on the contact sheet out."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bctk.errors import BctError
from bctk.imaging.lesion import Lesion
from bctk.imaging.quality import inspect, inspect_mask, marked_box, marked_line
from bctk.imaging.resample import same_grid
from bctk.imaging.volume import Volume
from bctk.readers.case import Case
from bctk.readers.images import write_volume
from bctk.readers.lesions import open_lesion
from bctk.report.contact_sheet import Entry
from bctk.report.overlay import BLUE, CYAN, YELLOW, draw_overlay, encode

if TYPE_CHECKING:
    from bctk.plugin import Segmenter


class Segmented(NamedTuple):
    """Files travel as bytes, so that a cluster's workers need not write to shared storage."""

    entry: Entry
    mask_file: bytes
    overlay_file: bytes


def check_case(case: Case) -> Entry:
    lesion = open_lesion(case)
    found, outline = inspect(lesion)
    picture = None
    with found.collecting():
        outlines = [(outline, YELLOW if found.voxels else BLUE)] if outline else []
        picture = encode(draw_overlay(lesion.image(), outlines), "jpeg")
    return Entry(case.name, found, picture)


def segment_case(segmenter: "Segmenter", case: Case) -> Segmented:
    lesion = open_lesion(case)
    # The reference is kept from the segmenter, or its Dice would mean nothing.
    others = {column: case.sources[column] for column in case.sources if column != "mask"}
    blind = replace(open_lesion(replace(case, sources=others)), sequences=lesion.sequences, notes=lesion.notes)
    mask = segmenter.segment(blind)
    if not (isinstance(mask, Volume) and mask.array.dtype == bool and same_grid(mask, lesion.series().grid)):
        raise BctError("The segmenter did not return a boolean volume on the image's grid. Tell its author.")
    if not mask.array.any():
        raise BctError("The segmenter found nothing. Check the box or line and the phases, or loosen its options.")
    found = inspect_mask(Lesion(lesion.sequences, {"mask": mask}, notes=lesion.notes))
    outlines, dice = [(mask, YELLOW)], None
    try:
        if "mask" in lesion.masks:
            reference = lesion.mask.array
            both = np.count_nonzero(reference & mask.array)
            dice = float(2 * both / (np.count_nonzero(reference) + np.count_nonzero(mask.array)))
            outlines.append((lesion.mask, CYAN))
        outlines += [
            (mark(lesion), BLUE) for mark, given in ((marked_box, case.box), (marked_line, case.line)) if given
        ]
    except BctError as error:
        found.warnings.append(str(error))
    picture = draw_overlay(lesion.image(), outlines)
    with tempfile.TemporaryDirectory() as folder:
        write_volume(mask, path := Path(folder, "mask.nii.gz"))
        return Segmented(
            Entry(case.name, found, encode(picture, "jpeg"), dice), path.read_bytes(), encode(picture, "png")
        )
