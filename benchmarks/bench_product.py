"""Every importer and plugin on two simulated inputs: the command, the warm Python API, and the usual library.

Each figure is one run with default options and cores. Ours includes checking, storing and, where there is one,
the report; the peer only computes. So these rows show fixed costs, and the other benchmarks show the kernels.
`python -m benchmarks.bench_product NAME...` times only those plugins.
"""

import shutil
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import bctk
from bctk.errors import BctError
from benchmarks import product_peers as peers
from benchmarks.product_inputs import (
    CLINICAL_COLUMNS,
    LARGER,
    SMALL,
    VARIANTS_EACH,
    Size,
    store_cohort,
    write_exams,
    write_study,
)
from benchmarks.timing import Row, best_time, print_table, seconds

_ELSEWHERE = {
    "radiomics": "radiomics_batch",
    "mprad": "mri",
    "phenotype": "mri",
    "wilcoxon-cox": "wilcoxon_cox",
    "iris": "iris",
    "gbdt": "gbdt",
    "rgcn": "rgcn",
    "cnn": "image_models",
    "rescnn": "image_models",
}
_IMAGE_OPTIONS = {"cnn": {"views": 0}, "rescnn": {"epochs": 2, "calibration": "none"}}
_OPTIONS = _IMAGE_OPTIONS | {"iris": {"max_features": 15}, "ensemble": {"members": "logistic,gbdt"}}


class Job(NamedTuple):
    """`bct VERB NAME [SOURCE] --OPTION VALUE...`, which starts from a copy of the repo `start`."""

    verb: str
    name: str
    about: str
    source: Path | None
    options: dict[str, Any]
    peer: tuple[str, Callable[[], object]] | None = None
    start: Path | None = None

    def settings(self, folder: Path) -> dict[str, Any]:
        """Fresh folders, so that nothing is found in a cache."""
        if self.start:
            shutil.copytree(self.start, folder / "repo")
        repo = {} if self.verb == "segment" else {"repo": folder / "repo"}
        return self.options | repo | ({"out": folder / "out"} if self.verb in ("segment", "fit") else {})

    def call(self, settings: dict[str, Any]) -> None:
        if self.verb == "import":
            getattr(bctk, f"import_{self.name}")(self.source, **settings)
        else:
            getattr(bctk, self.verb)(self.name, *filter(None, [self.source]), **settings)

    def command(self, settings: dict[str, Any]) -> None:
        flags = [f"--{option.replace('_', '-')}={value}" for option, value in settings.items()]
        words = [sys.executable, "-m", "bctk", self.verb, self.name, *filter(None, [self.source]), *flags]
        subprocess.run(words, check=True, capture_output=True)

    def time(self, way: Callable[[dict[str, Any]], None]) -> float:
        with TemporaryDirectory() as folder:
            return best_time(partial(way, self.settings(Path(folder))), 1)


def importers(folder: Path, size: Size) -> Iterator[Job]:
    write_study(folder, size)
    for name, file, width in (
        ("table", "clinical.csv", f"{CLINICAL_COLUMNS} columns"),
        ("expression", "expression.csv", f"{size.genes:,} genes"),
        ("mutations", "study/data_mutations.txt", f"{VARIANTS_EACH} variants"),
        ("cbioportal", "study", "all three"),
    ):
        peer = partial(getattr(peers, f"import_{name}"), folder / file, folder / "peer.parquet")
        about = f"{size.imported:,} × {width}"
        yield Job("import", name, about, folder / file, {"name": "view"}, ("pandas to Parquet", peer))


def on_cases(folder: Path, size: Size) -> Iterator[Job]:
    sheet = write_exams(folder, size.exams, size.shape)
    about = f"{size.exams} exams of {'×'.join(map(str, size.shape[::-1]))}"
    for verb, names in (
        ("extract", ("radiomics", "mprad", "phenotype", "kinetics", "diffusion", "patches")),
        ("segment", ("otsu-grow", "line-grow", "ftv")),
    ):
        for name in names:
            label, work = peers.ON_CASES.get(name, ("", None))
            yield Job(verb, name, about, sheet, {}, work and (label, partial(peers.each_case, work, sheet)))


def on_views(folder: Path, size: Size) -> Iterator[Job]:
    tables = store_cohort(folder, size)

    def job(verb: str, name: str, peer: Any, **options: Any) -> Job:
        view, about = "measures", f"{size.patients} × {size.features}"
        if name in _IMAGE_OPTIONS:
            view, about = "patches", f"{size.patches} lesions"
        elif name == "variant-ae":
            view, about = "mutations", f"{size.patients} × 10 variants"
        about += f", {peers.FOLDS} folds" * (verb == "fit")
        about += "".join(f", {option} {value}" for option, value in _OPTIONS.get(name, {}).items())
        options |= {"features": view} | _OPTIONS.get(name, {})
        return Job(verb, name, about, None, options, peer, folder / "repo")

    for name in ("wilcoxon-cox", "variant-ae", "cnn", "mmrfe", "iris", "combat"):
        label, work = peers.LEARNED.get(name, ("", None))
        target = {} if name in ("variant-ae", "combat") else {"target": "relapse"}
        target |= {"duration": "months"} if name == "wilcoxon-cox" else {}
        yield job("extract", name, work and (label, partial(work, *tables)), **target)
    folds = {"target": "relapse", "folds": peers.FOLDS, "repeats": 1}
    for name in (*peers.CLASSIFIERS, "gbdt", "rgcn", "cnn1d", "rescnn"):
        peer = ("scikit-learn", partial(peers.classify, name, *tables)) if name in peers.CLASSIFIERS else None
        yield job("fit", name, peer, **folds)
    yield job("fit", "cox", ("lifelines, untuned", partial(peers.cox, *tables)), duration="months", **folds)


def row(job: Job) -> Row:
    work = f"`{job.verb} {job.name}`, {job.about}"
    api = job.time(job.call)
    ours = f"command {seconds(job.time(job.command))}, API {seconds(api)}"
    if not job.peer:
        return Row(work, ours, f"see {_ELSEWHERE[job.name]}" if job.name in _ELSEWHERE else "")
    peer = best_time(job.peer[1], 1)
    return Row(work, ours, f"{job.peer[0]} {seconds(peer)}", f"API {peer / api:.2g}×")


def run(names: Sequence[str] = ()) -> Iterator[Row]:
    warnings.simplefilter("ignore")
    for jobs in (importers, on_cases, on_views):
        with TemporaryDirectory() as folder:
            sized = (jobs(Path(folder, "small"), SMALL), jobs(Path(folder, "larger"), LARGER))
            for small, larger in zip(*sized, strict=True):
                if names and small.name not in names:
                    continue
                try:
                    small.time(small.call)
                except BctError as error:
                    if small.name != "cnn":
                        raise
                    yield Row("`extract cnn`", f"skipped: {str(error).splitlines()[0]}")
                    continue
                yield from (row(small), row(larger))


if __name__ == "__main__":
    print_table(run(sys.argv[1:]))
