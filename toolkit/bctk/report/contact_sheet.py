"""One page with every lesion of a cohort: its outline, its enhancement curve and what was found."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bctk.imaging.quality import Findings
from bctk.report.html import data_url, render

_WIDTH, _HEIGHT, _MARGIN = 190, 150, 26


@dataclass(frozen=True)
class Entry:
    """One lesion on the page. `picture` is a JPEG."""

    name: str
    findings: Findings
    picture: bytes | None = None
    dice: float | None = None


def contact_sheet(title: str, legend: str, entries: Sequence[Entry]) -> str:
    """The page's HTML, with failures first, then warnings, then the least Dice."""
    rank = {"failed": 0, "warning": 1, "ok": 2}
    ordered = sorted(entries, key=lambda entry: (rank[entry.findings.status], entry.dice or 0))
    dice = [entry.dice for entry in entries if entry.dice is not None]
    return render(
        "contact_sheet.html",
        title=title,
        legend=legend,
        counts=Counter(entry.findings.status for entry in entries),
        median_dice=float(np.median(dice)) if dice else None,
        entries=[
            (entry, _facts(entry), entry.picture and data_url(entry.picture, "image/jpeg"), _curve(entry.findings))
            for entry in ordered
        ],
    )


def _facts(entry: Entry) -> list[str]:
    found, facts = entry.findings, []
    if entry.dice is not None:
        facts.append(f"Dice {entry.dice:.2f}")
    if found.size and found.spacing:
        axes = 2 if found.size[2] == 1 else 3
        steps = "×".join(f"{step:.3g}" for step in found.spacing[:axes])
        facts.append(f"{'×'.join(map(str, found.size[:axes]))} at {steps} mm")
        if found.voxels and found.volume_mm3:
            area = found.volume_mm3 / found.spacing[2]
            size = f"{area:,.0f} mm²" if axes == 2 else f"{found.volume_mm3 / 1000:.3g} cm³"
            facts.append(f"lesion of {found.voxels:,} voxels, {size}")
    if found.grey_levels:
        facts.append(f"{found.grey_levels:,} grey levels")
    return facts + ([f"{found.phases} phases"] if (found.phases or 0) > 1 else [])


def _curve(found: Findings) -> dict[str, object] | None:
    """Percent enhancement in the page's own SVG coordinates."""
    signal = np.array(found.curve)
    if len(signal) < 2 or not signal[0] > 0 or not np.isfinite(signal).all():
        return None
    percent = 100 * (signal / signal[0] - 1)
    times = np.array(found.times_s or range(len(signal)), float)
    # A pre-contrast scan from long before would squeeze the rest into a corner.
    places = np.maximum(times, -max(times[-1] / 3, 1)) if np.count_nonzero(times < 0) == 1 else times
    low, high = percent.min(), max(percent.max(), 10)
    x = _MARGIN + 14 + (places - places[0]) / np.ptp(places) * (_WIDTH - 2 * _MARGIN - 8)
    y = _HEIGHT - _MARGIN - (percent - low) / (high - low) * (_HEIGHT - _MARGIN - 22)
    label = "{:.0f} s" if found.times_s else "phase {:.0f}"
    return {
        "points": list(zip(x.round(1).tolist(), y.round(1).tolist(), strict=True)),
        "levels": {f"{percent[at]:.0f}%": round(y[at], 1) for at in (0, int(np.abs(percent).argmax()))},
        "times": {label.format(times[at]): round(x[at], 1) for at in (0, -1)},
    }
