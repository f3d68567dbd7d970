"""Runs each radiomics package on the same saved lesions, in its own environment and on one thread.

As a script, this file is the peer's side; it imports nothing from this project.
"""

import json
import logging
import os
import subprocess
import sys
import time
from functools import cache, partial
from pathlib import Path

import numpy as np

ONE_THREAD = {
    f"{name}_THREADS": "1"
    for name in ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "NUMBA_NUM", "PICTOLOGICS_NUM", "ITK_GLOBAL_DEFAULT_NUMBER_OF")
}
_PACKAGES = {
    "pictologics": "pictologics==0.9.0",
    # It declares none of its dependencies.
    "flash-radiomics": "flash-radiomics==1.0.0 numpy h5py SimpleITK pykwalify PyWavelets scipy scikit-image "
    "scikit-learn trimesh",
}


def measure(package, jobs):
    """CPU seconds for each job, or None if the package cannot be installed.

    A job names a file of `image`, `mask` and `spacing`, pyradiomics `params`, and whether `maps` are wanted.
    """
    python = _environment(package) if package in _PACKAGES else sys.executable
    if python is None:
        return None
    command = [python, "-P", __file__, package, json.dumps(jobs)]
    output = subprocess.run(command, env=os.environ | ONE_THREAD, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1])


@cache
def _environment(package):
    folder = Path(__file__).parent / ".peers" / package
    python, uv = str(folder / "bin" / "python"), [sys.executable, "-m", "uv", "--quiet"]
    try:
        if not Path(python).exists():
            print(f"Installing {package}; pictologics then compiles for several minutes.", file=sys.stderr)
            subprocess.run([*uv, "venv", "--python", "3.12", str(folder)], check=True)
        subprocess.run([*uv, "pip", "install", "--python", python, *_PACKAGES[package].split()], check=True)
    except subprocess.CalledProcessError:
        print(f"Skipping {package}, which needs Python 3.12 and a package index.", file=sys.stderr)
        return None
    return python


def _itk(array, spacing):
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(array)
    image.SetSpacing(spacing[::-1][: array.ndim])
    return image


def _bct(image, mask, spacing, params, maps, folder):
    from bctk_plugins.radiomics import extract_features, extract_maps

    inputs = _itk(image, spacing), _itk(mask, spacing), params
    return (lambda: dict(extract_maps(*inputs))) if maps else partial(extract_features, *inputs)


def _pyradiomics(image, mask, spacing, params, maps, folder):
    from radiomics.featureextractor import RadiomicsFeatureExtractor

    extractor = RadiomicsFeatureExtractor(params, additionalInfo=False)
    return partial(extractor.execute, _itk(image, spacing), _itk(mask, spacing), voxelBased=maps)


def _flash(image, mask, spacing, params, maps, folder):
    from flash_radiomics import RadiomicsFeatureExtractor

    extractor = RadiomicsFeatureExtractor(params, backend="cpu", num_threads=1, additionalInfo=False)

    def work():
        # New images each time: it remembers its work on ones that it has seen.
        inputs = _itk(image, spacing), _itk(mask, spacing)
        (folder / "flash.h5").unlink(missing_ok=True)
        return extractor.execute(*inputs, spatialMode=maps, output_hdf5_path=folder / "flash.h5")

    return work


def _pictologics(image, mask, spacing, params, maps, folder):
    from pictologics import Image, RadiomicsPipeline

    def volume(array):
        return Image(np.ascontiguousarray(np.atleast_3d(array.T)), (*spacing[::-1], 1.0)[:3], (0.0, 0.0, 0.0))

    families = ["intensity", "morphology", "glcm", "glrlm", "glszm", "ngldm", "ngtdm"]
    steps = [
        {"step": "discretise", "params": {"method": "FBN", "n_bins": params["setting"]["binCount"]}},
        {"step": "extract_features", "params": {"families": families}},
    ]
    pipeline = RadiomicsPipeline(load_standard=False).add_config("same", steps)
    return partial(pipeline.run, volume(image.astype(float)), volume(mask), config_names=["same"])


def _time(package, file, params, maps=False):
    """The best of the calls that fit in a second and a half. The first counts only if it is too slow to repeat."""
    prepare = {"bct": _bct, "pyradiomics": _pyradiomics, "flash-radiomics": _flash, "pictologics": _pictologics}
    saved = np.load(file)
    work = prepare[package](saved["image"], saved["mask"], saved["spacing"].tolist(), params, maps, Path(file).parent)
    if package != "pyradiomics":
        work()
    times = []
    while sum(times) < 1.5 and len(times) < 40:
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    print(json.dumps([_time(sys.argv[1], **job) for job in json.loads(sys.argv[2])]))
