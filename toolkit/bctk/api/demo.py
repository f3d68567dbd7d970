"""`bct demo`: a simulated cohort, from its files to compared models."""

import os
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any, NamedTuple

import bctk
from bctk.api.provenance import command_line
from bctk.api.simulate import write_cohort
from bctk.errors import BctError
from bctk.outputs import MARKER, new_folder

_DATA = "simulated"
_TRAINED_ON = "clinical,mutations,radiomics,kinetics"


class Step(NamedTuple):
    """One command, which is also one call of the function of the same name."""

    purpose: str
    command: str
    arguments: tuple[str, ...]
    options: dict[str, Any]

    @property
    def line(self) -> str:
        return command_line([*self.command.split(), *self.arguments], **self.options)


def call(step: Step) -> None:
    getattr(bctk, step.command.replace(" ", "_"))(*step.arguments, **step.options)


def demo(
    out: str | Path = "bct-demo",
    *,
    seed: int = 0,
    jobs: int | None = None,
    device: str = "auto",
    run: Callable[[Step], None] = call,
) -> list[Path]:
    """Simulate a cohort in `out`, then import, extract, fit and compare there. Returns the pages to open.

    Each step's command is printed, then given to `run`. The demo has a feature repo of its own.
    """
    out = Path(out)
    if out.exists() and not (out / _DATA / MARKER).exists() and (out.is_file() or _has_files(out)):
        raise BctError(f"{out} already holds other files. Choose a new or empty folder with --out.")
    with new_folder(out / _DATA, overwrite=True) as folder:
        write_cohort(folder, seed)
    print(f"# Wrote a simulated cohort to {out / _DATA}. No patient is real.\n# These commands run in {out}.")
    steps = list(_steps(seed, jobs, device))
    with chdir(out):
        for step in steps:
            print(f"\n# {step.purpose}\n$ {step.line}", flush=True)
            run(step)
    written = (out / step.options["out"] for step in steps if "out" in step.options)
    return [path / "report.html" if path.is_dir() else path for path in written]


def _has_files(folder: Path) -> bool:
    """What an interrupted run left half written does not count."""
    return any(not path.name.startswith(f"{MARKER}-") for path in folder.iterdir())


def _steps(seed: int, jobs: int | None, device: str) -> Iterator[Step]:
    # Simulated views must never reach the repo that the environment names.
    store = {"repo": "feature_repo"} if "BCT_REPO" in os.environ else {}
    imported = {"simulated": True, **store}
    work = {**({"jobs": jobs} if jobs else {}), **store}
    learning = {**({"seed": seed} if seed else {}), **({} if device == "auto" else {"device": device}), **work}

    def fit(purpose: str, modeller: str, out: str, target: str, features: str) -> Step:
        options = {"target": target, "features": features, "repeats": 1, "out": out, "overwrite": True}
        return Step(purpose, "fit", (modeller,), options | learning)

    yield Step(
        "Store the clinical table. Outcomes are recognised and kept from the models.",
        "import table",
        (f"{_DATA}/clinical.csv",),
        {"name": "clinical", **imported},
    )
    yield Step("Store the mutations.", "import mutations", (f"{_DATA}/mutations.maf",), imported)
    yield Step("Store the expression matrix.", "import expression", (f"{_DATA}/expression.tsv",), imported)
    yield Step("Measure each lesion's shape and texture.", "extract", ("radiomics", f"{_DATA}/cases.csv"), work)
    yield Step("Measure its enhancement over time.", "extract", ("kinetics", f"{_DATA}/cases.csv"), work)
    yield fit("Predict subtype from each patient's graph.", "rgcn", "runs/subtype-rgcn", "subtype", _TRAINED_ON)
    yield fit("Fit boosted trees on the same folds.", "gbdt", "runs/subtype-gbdt", "subtype", _TRAINED_ON)
    yield Step(
        "Test whether one is really better.",
        "compare",
        ("runs/subtype-rgcn", "runs/subtype-gbdt"),
        {"out": "comparison.html", "overwrite": True},
    )
    yield Step(
        "Learn a view: the genes that go with relapse.",
        "extract",
        ("wilcoxon-cox",),
        {"features": "expression", "target": "relapse", "duration": "relapse_free_months", **learning},
    )
    yield fit(
        "Predict relapse. The genes are chosen again inside every fold, so the score is honest.",
        "linear-svm",
        "runs/relapse-svm",
        "relapse",
        "wilcoxon_cox",
    )
