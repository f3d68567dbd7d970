"""Patient and sample ids, written so that the same patient joins across files."""

import re
from collections.abc import Callable
from decimal import Decimal

import numpy as np
import pandas as pd

from bctk.errors import BctError
from bctk.readers.cells import as_text, from_series

_TCGA = re.compile(r"(TCGA[-._]\w\w[-._]\w{4})(?:[-._](\d\d)[A-Z]?(?:[-._][-.\w]*)?)?", re.I)
_IMPACT = re.compile(r"((?:GENIE[-.]MSK[-.])?P[-.]\d{7})[-.]([TN])\d\d[-.](\w+)")
_FORMAT = re.compile(r"([^{}%]*)(?:\{(?::0?(\d{0,2})(d?))?\}|%0?(\d{0,2})(d)|%s)([^{}%]*)")
_FIRST_NORMAL_TCGA_TYPE = 10
_LATER_TCGA_TYPES = ("02", "05", "06", "07")


def normalise_ids(series: pd.Series, id_format: str | None = None) -> pd.Series:
    """Patient ids as text; a blank stays None.

    A TCGA or MSK-IMPACT sample barcode becomes its patient's, and `100899.0` becomes `100899`; `001` and `1e5`
    stay as they are. `id_format` rewrites each id: `MB-{:04d}` turns `5` into `MB-0005`.
    """
    reformat = _formatter(id_format)
    return _map_distinct(series, lambda text: reformat(_patient_of(text)))


def normalise_samples(series: pd.Series) -> pd.Series:
    """Sample or lesion ids as text, with a barcode kept whole."""
    return _map_distinct(series, _tidy)


def is_normal_tissue(samples: pd.Series) -> pd.Series:
    """Whether each barcode says that its sample is normal tissue, blood or a control."""

    def is_normal(text: str) -> bool:
        if tcga := _TCGA.fullmatch(text):
            return int(tcga[2] or 1) >= _FIRST_NORMAL_TCGA_TYPE
        return bool((impact := _IMPACT.fullmatch(text)) and impact[2] == "N")

    return _map_distinct(samples, is_normal).eq(True)


def is_metastasis(samples: pd.Series) -> pd.Series:
    """Whether each barcode says that its sample is of a recurrence, a new primary or a metastasis."""
    return _map_distinct(samples, lambda text: (tcga := _TCGA.fullmatch(text)) and tcga[2] in _LATER_TCGA_TYPES).eq(
        True
    )


def ids_in_paths(ids: pd.Series) -> pd.Series:
    """Where a tool wrote files in place of ids, the first numbered folder or name that differs between them."""
    if not ids.str.fullmatch(r"(?i).*[/\\].*\.(nii|nrrd|mh[ad]|dcm)(\.gz)?|.*\.(bam|sam|cram)").eq(True).all():
        return ids
    bare = ids.str.replace(r"(?i)(_?aligned)?(\.(sorted[a-z]*|out|dedup|markdup))*\.\w+(\.gz)?$", "", regex=True)
    parts = bare.str.split(r"[/\\]", expand=True, regex=True)
    numbered = (part for _, part in parts.items() if part.nunique() > 1 and part.str.contains(r"\d").eq(True).all())
    return next(numbered, ids).rename(ids.name)


def impact_assay(sample: str) -> str | None:
    """The panel version that ends an MSK-IMPACT barcode, such as `IM5`."""
    return found[3] if (found := _IMPACT.fullmatch(sample)) else None


def _map_distinct(series: pd.Series, change: Callable[[str], object]) -> pd.Series:
    codes, distinct = pd.factorize(as_text(from_series(series)).to_numpy(zero_copy_only=False))
    changed = np.array([*map(change, distinct), None], dtype=object)
    return pd.Series(changed[codes], index=series.index, name=series.name, dtype=object)


def _tidy(text: str) -> str:
    if text.isalnum():
        return text
    if _TCGA.fullmatch(text) or _IMPACT.fullmatch(text):
        return re.sub(r"[._]", "-", text.upper())
    if whole := re.fullmatch(r"(\d+)\.0+", text):
        return whole[1]
    if re.fullmatch(r"\d(\.\d+)?e\+\d\d", text) and (number := Decimal(text)) == int(number):
        return str(int(number))  # R writes 100000 as 1e+05, and loses no digit.
    if re.fullmatch(r"\d[.,]\d+E\+\d\d", text):
        raise BctError(f"The id {text!r} was rounded by a spreadsheet. Format the column as text and export it again.")
    return text


def _patient_of(text: str) -> str:
    text = _tidy(text)
    return found[1] if (found := _TCGA.fullmatch(text) or _IMPACT.fullmatch(text)) else text


def _formatter(id_format: str | None) -> Callable[[str], str]:
    if id_format is None:
        return str
    parts = _FORMAT.fullmatch(id_format)
    if not parts:
        raise BctError(f"The id format {id_format!r} needs one {{}} for the id, or {{:04d}} for its padded number.")
    before, after, width = parts[1], parts[6], parts[2] or parts[4]

    def reformat(text: str) -> str:
        if not (width or parts[3] or parts[5]):
            return before + text + after
        number = re.fullmatch(r"\D*(\d+)\D*", text)
        if not number:
            raise BctError(f"The id format {id_format!r} needs ids that hold one number, but one id is {text!r}.")
        return before + str(int(number[1])).zfill(int(width or 0)) + after

    return reformat
