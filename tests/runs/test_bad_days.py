"""Kills, rivals, full disks and Ctrl-C leave a whole store."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import bctk
from tests.cohorts import BCT, install_probes, labels_of, measured_cohort, write_cases
from tests.runs.children import run_commands
from tests.runs.test_extract import rewrite

# Children fork from a server that has done the slow imports, so a kill lands in the work and not before it.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        "bctk.store.registry",
        "bctk.store.offline",
        "bctk.api.fit",
        "bctk.api.extract",
        "bctk.api.import_files",
        "bctk.report.run_report",
        "matplotlib.figure",
    ]
)


@pytest.fixture(autouse=True)
def _probes(repo, site):
    install_probes(site)


def start(*lines, largest_file=None):
    process = PROCESSES.Process(target=run_commands, args=(lines, largest_file))
    process.start()
    return process


def finish(process):
    process.join(300)
    return process.exitcode


def table(value, rows=300):
    path = f"table{value}.csv"
    pd.DataFrame({"patient_id": [f"T{row}" for row in range(rows)], "size": value, "age": np.arange(rows)}).to_csv(
        path, index=False
    )
    return path


def assert_whole():
    assert bctk.verify()["problem"].isna().all()
    assert len(bctk.feast_store().list_feature_views()) == len(labels_of())


@pytest.mark.parametrize(("command", "kills"), [("import", 50), ("extract", 25), ("fit", 25)])
def test_kill_at_random_moments(command, kills):
    measures, _ = measured_cohort()
    bctk.extract("best", features="measures", target="outcome")
    write_cases(".")
    random = np.random.default_rng(0)

    def line(number):
        return {
            "import": lambda: f"import table {table(number)} --name sizes",
            "extract": lambda: f"extract mean --jobs 1 --log log{number}",
            "fit": lambda: f"fit centroid --features best --folds 2 --repeats 1 --jobs 1 --out run{number}",
        }[command]()

    assert finish(start(line(1000))) == 0
    begun = time.perf_counter()
    assert finish(start(line(1001))) == 0
    usual = time.perf_counter() - begun
    killed = 0
    for number in range(kills):
        process = start(line(number))
        process.join(random.uniform(0, usual * 1.1))
        process.kill()
        killed += finish(process) == -signal.SIGKILL
        assert_whole()
    assert killed > 0

    pd.testing.assert_frame_equal(bctk.export("measures")[measures.columns], measures)
    for label in labels_of():
        assert len(bctk.export(label)) == {"sizes": 300, "mean": 6, "cases_labels": 6}.get(label.partition("@")[0], 90)
    for run in Path().glob("run*"):
        assert len(bctk.predict(run)) == 90
        assert (run / "report.html").read_text().rstrip().endswith("</html>")
    assert finish(start(line(1002))) == 0


@pytest.mark.parametrize("interruption", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_extraction_resumes(interruption, repo):
    write_cases(".", n=12)
    # The last case hangs, so that the command cannot finish before it is interrupted.
    rewrite("11.nrrd", np.negative)
    line = ["extract", "mean", "--jobs", "1", "--trouble", "hang", "--log", "computed"]
    # A shell's background jobs ignore Ctrl-C, and so would their children.
    heed_interrupts = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = subprocess.Popen([*BCT, *line], stderr=subprocess.PIPE, text=True, preexec_fn=heed_interrupts)
    while len(list(repo.glob("data/cache/cases/*/*"))) < 3:
        assert process.poll() is None
        time.sleep(0.02)
    workers = psutil.Process(process.pid).children()
    process.send_signal(interruption)
    messages = process.communicate(timeout=60)[1]
    if interruption == signal.SIGINT:
        assert (process.returncode, "Interrupted" in messages, "Traceback" in messages) == (2, True, False)
    psutil.wait_procs(workers, timeout=20)
    assert all(not one.is_running() or one.status() == psutil.STATUS_ZOMBIE for one in workers)

    cached = len([path for path in repo.glob("data/cache/cases/*/*") if not path.suffix])
    Path("computed").write_text("")
    rewrite("11.nrrd", np.negative)
    assert len(bctk.extract("mean", trouble="hang", log="computed")) == 12
    assert len(Path("computed").read_text().splitlines()) == 12 - cached < 11


def test_four_writers_and_a_reader_lose_nothing():
    bctk.import_table(table(0), name="shared")
    writers = [
        start(*(f"import table {table(10 * w + n)} --name {'shared' if n % 2 else f'own{w}'}" for n in range(10)))
        for w in range(1, 5)
    ]
    while any(writer.is_alive() for writer in writers):
        assert len(bctk.export("shared")) == 300
    assert [finish(writer) for writer in writers] == [0] * 4
    assert sorted(bctk.export(label)["size"][0] for label in labels_of()) == [0, *range(10, 50)]
    assert_whole()


@pytest.mark.parametrize(
    "line", ["import table table7.csv --name sizes", "fit centroid --folds 2 --repeats 1 --jobs 1"]
)
def test_a_full_disk_gives_a_message_and_a_whole_store(line):
    measured_cohort()
    table(7, rows=20_000)
    before = labels_of()
    assert finish(start(line, largest_file=30_000)) == 2
    assert "disk is full" in Path("messages").read_text()
    assert labels_of() == before
    assert not list(Path().glob("runs/*"))
    assert_whole()
    assert finish(start(line)) == 0


def test_no_port_is_opened_and_nothing_is_sent():
    """Python's audit events show every use of a network socket by the product or the libraries under it."""
    write_cases(".", n=12)
    program = """
import socket, sys
from tests.runs.children import run_commands
uses = []
watched = ("socket.bind", "socket.connect", "socket.sendto", "socket.getaddrinfo")
sys.addaudithook(lambda event, details: event in watched and uses.append((event, details[1:])))
run_commands(["extract mean", "fit logistic --folds 2 --repeats 1 --affirm mean --out run", "predict run"])
# On import, urllib3 binds a loopback socket and closes it, to learn whether there is IPv6.
uses = [use for use in uses if use != ("socket.bind", (("::1", 0),))]
print("uses:", uses)
with socket.socket() as control:
    control.bind(("127.0.0.1", 0))
print("control:", len(uses))
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert result.stdout.splitlines()[-2:] == ["uses: []", "control: 1"], result.stderr
