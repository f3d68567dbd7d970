"""A real Dask scheduler and two worker processes on the loopback address."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

import bctk
from tests.cohorts import install_probes, measured_cohort, write_cases

DASK = [sys.executable, "-m", "dask"]
LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def cluster(*sites):
    """A worker for each folder of packages. Yields the scheduler's address and the workers."""
    from distributed import Client

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    processes = [
        subprocess.Popen([*DASK, "scheduler", *LOCAL, "--port", "0", "--scheduler-file", "dask.json"], **quiet)
    ]
    try:
        while not (Path("dask.json").exists() and Path("dask.json").read_text().endswith("}")):
            assert processes[0].poll() is None
            time.sleep(0.1)
        address = json.loads(Path("dask.json").read_text())["address"]
        for site in sites:
            # Another working folder, as on another machine.
            command = [*DASK, "worker", address, *LOCAL, "--nthreads", "1", "--no-nanny"]
            processes.append(subprocess.Popen(command, cwd=site, env=os.environ | {"PYTHONPATH": str(site)}, **quiet))
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(len(sites), timeout=120)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_same_results_as_local_though_a_worker_dies(repo, site, tmp_path):
    install_probes(site)
    write_cases(".", n=16)
    image = sitk.ReadImage("5.nrrd")
    sitk.WriteImage(sitk.GetImageFromArray(np.negative(sitk.GetArrayFromImage(image))), "5.nrrd")
    Path("offset.txt").write_text("3")
    measured_cohort()
    log = tmp_path / "computed"
    log.touch()
    extraction = {"pause": 0.2, "trouble": "crash", "offset_file": "offset.txt"}
    fitting = {"features": "best", "target": "outcome", "folds": 3, "repeats": 1, "tune": 2, "permutations": 2}

    with cluster(site, site) as (address, workers):
        bctk.extract("best", features="measures", target="outcome", scheduler=address)
        remote_run = bctk.fit("centroid", scheduler=address, **fitting)

        def kill_midway():
            while len(log.read_text().splitlines()) < 4:
                time.sleep(0.02)
            workers[0].kill()

        threading.Thread(target=kill_midway, daemon=True).start()
        remote = bctk.extract("mean", scheduler=address, log=str(log), **extraction)
        assert workers[0].poll() is not None

    local = bctk.extract("mean", **extraction)
    pd.testing.assert_frame_equal(remote, local)
    assert remote.attrs["failed"] == local.attrs["failed"] != {}
    local_run = bctk.fit("centroid", **fitting)
    pd.testing.assert_frame_equal(remote_run.predictions, local_run.predictions)
    assert remote_run.metrics == local_run.metrics


@pytest.mark.parametrize(("version", "message"), [(None, "no plugin named 'mean'"), ("2.0", "probes 2.0.*probes 1.0")])
def test_a_worker_with_other_plugins_is_named(repo, site, tmp_path, version, message):
    write_cases(".")
    other = tmp_path / "other"
    other.mkdir()
    if version:
        install_probes(other, version)
    install_probes(site)
    with cluster(other) as (address, _), pytest.raises(bctk.BctError, match=rf"worker tcp://127.0.0.1:\d+ .*{message}"):
        bctk.extract("mean", scheduler=address)
