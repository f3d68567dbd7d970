"""Signs that a cohort's views do not belong together, each as an error that says what to do."""

import logging
from collections.abc import Mapping, Sequence
from itertools import combinations

import pandas as pd

from bctk.errors import BctError, some_of
from bctk.extraction.facts import Found
from bctk.plugin.contracts import Learner
from bctk.store.manifest import Inputs, Manifest
from bctk.store.reading import Reader, Rows

log = logging.getLogger(__name__)

_SAME_AGE_YEARS = 5
_OLDEST = 120


def check_inputs(
    inputs: Inputs, views: Mapping[str, Manifest], learners: Sequence[Learner], left_out: Mapping[str, str]
) -> None:
    image_views = [label for label in inputs if views[label].kind == "images"]
    if len({learner.takes_images for learner in learners}) > 1:
        raise BctError(
            "Modellers of images and of tables have different inputs. Fit them apart, then use `bct compare`."
        )
    if any(learner.takes_images for learner in learners):
        if not image_views:
            raise BctError("This plugin needs a view of images. Extract one, and name it with --features.")
    elif image_views:
        raise BctError(f"{some_of(image_views)} holds images, which this plugin cannot use. Take it out of --features.")
    if not inputs:
        reasons = some_of((f"{name} ({reason})" for name, reason in left_out.items()), 8)
        raise BctError(f"There are no features to use. Left out: {reasons or 'nothing'}. Name some with --features.")


def check_overlap(reader: Reader, roots: Sequence[Manifest], labelled: Manifest | None, ids: pd.Index | None) -> None:
    other, ids = (labelled, ids) if labelled else (roots[0], reader.patients(roots[0]))
    for view in roots:
        if ids is not None and not reader.patients(view).isin(ids).any():
            raise BctError(
                f"{view.label} and {other.label} share no patient. The first has ids such as "
                f"{some_of(reader.patients(view), 3)} and the second {some_of(ids, 3)}. If they are the same "
                "people, import one again with --id-format."
            )


def check_one_cohort(reader: Reader, targets: Sequence[Found], rows: Mapping[str, Rows]) -> None:
    """Two cohorts with views of their own must not be pooled: which view a patient is in would predict her label."""
    studied = pd.Index(pd.concat([one.keys["patient_id"] for one in rows.values()]).unique())
    groups = {str(found): reader.patients(found.view).intersection(studied) for found in targets}
    for (first, ours), (second, theirs) in combinations(groups.items(), 2):
        if len(ours) and len(theirs) and len(ours.intersection(theirs)) < min(len(ours), len(theirs)) / 2:
            for label, one in rows.items():
                if one.keys["patient_id"].isin(ours).any() != one.keys["patient_id"].isin(theirs).any():
                    raise BctError(
                        f"{first} and {second} label different cohorts, and {label} covers only one of them. Choose "
                        f"one with --target {first}, or name --features that both have."
                    )


def check_same_people(rows: Mapping[str, Rows]) -> None:
    """Cohorts that are both numbered from 1 join without a murmur, but their ages do not agree."""
    ages = {}
    for one in rows.values():
        for place, name in enumerate(one.names if one.manifest.kind == "table" else ()):
            if one.manifest.column(name).concept == "age" and name not in one.manifest.levels:
                years = pd.Series(one.values[:, place]).groupby(one.keys["patient_id"].to_numpy()).first()
                if _SAME_AGE_YEARS * 4 < years.median() < _OLDEST:
                    ages[one.manifest.name] = years
    for (first, ours), (second, theirs) in combinations(ages.items(), 2):
        gaps = (ours - theirs).abs().dropna()
        if len(gaps) >= 10 and gaps.median() > _SAME_AGE_YEARS:
            raise BctError(
                f"{first} and {second} share ids, but give them other ages ({some_of(gaps.nlargest(3).index)}). "
                f"If they are different cohorts, import one with --id-format '{second}-{{}}', or leave it out with "
                f"--exclude {second}."
            )


def check_left_by_as_of(reader: Reader, rows: Rows, patients: pd.Index, as_of: str | None, named: bool) -> None:
    """A view whose rows all come after the as-of time adds nothing, and the user should not think that it does."""
    view = rows.manifest
    if named and not len(rows.keys):
        when = f" as of {as_of}" if as_of and view.time_axis else ""
        raise BctError(
            f"{view.label} has no values for these patients{when}. Check --where, and --as-of, which may be a column "
            "such as the start of treatment."
        )
    lost = int(reader.patients(view).isin(patients).sum()) - rows.keys["patient_id"].nunique()
    if lost and as_of and view.time_axis:
        log.warning("%d patients have values in %s, but none as of %s.", lost, view.label, as_of)
