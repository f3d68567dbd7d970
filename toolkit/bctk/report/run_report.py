"""The report of a run, and of a learned view."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bctk.evaluation.findings import findings
from bctk.evaluation.held_out import HeldOut
from bctk.evaluation.results import Results
from bctk.plugin.contracts import Section
from bctk.report.checklists import checklist_part
from bctk.report.class_performance import class_parts
from bctk.report.cohort import cohort_part, feature_parts
from bctk.report.manuscript import commands_part, methods_part
from bctk.report.page import Part, write_page
from bctk.report.scrutiny import scrutiny_parts
from bctk.report.summary import cards, summary_part
from bctk.report.survival_performance import survival_part
from bctk.report.wording import shortened


def write_run(results: Results, folder: Path) -> dict[str, Any]:
    """Write `report.html`, `metrics.json`, `figures/*.svg` and `tables/*.csv`, and return the metrics."""
    record, metrics = results.record, findings(results)
    held_out = HeldOut.of(results.predictions, record.classes)
    features = list(feature_parts(results))
    parts = [
        summary_part(results, metrics),
        cohort_part(results),
        *([survival_part(record, held_out, metrics)] if held_out.survival else class_parts(record, held_out, metrics)),
        *scrutiny_parts(results, metrics),
        *features,
        *map(Part.of, results.sections),
        methods_part(results, metrics),
        commands_part(record),
        checklist_part(results, metrics, has_feature_statistics=bool(features)),
    ]
    write_page(
        folder / "report.html",
        f"Predicting {shortened(record.target, 90)} with {record.modeller.plugin}",
        parts,
        subtitle=f"Validation report, {record.created:%Y-%m-%d}",
        simulated=record.simulated,
        cards=cards(record, metrics),
    )
    (folder / "metrics.json").write_text(json.dumps(metrics, indent=2, allow_nan=False) + "\n", encoding="utf-8")
    return metrics


def write_sections(title: str, sections: Sequence[Section], folder: Path) -> None:
    """Write what a plugin's `describe` gave as `report.html`, `figures/*.svg` and `tables/*.csv`."""
    subtitle = "Fitted on the whole cohort: a description, not an estimate of how well it predicts."
    write_page(folder / "report.html", title, [Part.of(section) for section in sections], subtitle=subtitle)
