"""The radiomics engine beside pyradiomics, pictologics and flash-radiomics: warm, in memory, on one thread."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from benchmarks.radiomics_peers import measure
from benchmarks.timing import Row, public_data, ratio_row

PLAIN = {"setting": {"binCount": 48}}
BANK = PLAIN | {"imageType": {"Original": {}, "Wavelet": {}, "LoG": {"sigma": [1.0, 2.0, 3.0]}}}
MAPS = PLAIN | {"featureClass": {"firstorder": [], "glcm": ["JointEntropy"]}}
BREAST_MRI = (100, 512, 512)
SPACING = (2.0, 0.7, 0.7)
CT = "ibsi/ibsi_1_ct_radiomics_phantom/nifti"


def lesion(voxels, seed=0, shape=None, proportions=(0.8, 1.0, 1.25), smoothness=1.2):
    """A textured, irregular lesion of this many voxels; by default in an image only a little larger."""
    rng = np.random.default_rng(seed)
    box = [int(1.75 * voxels ** (1 / 3) * side) + 6 for side in proportions]

    def field(scale):
        values = ndimage.gaussian_filter(rng.standard_normal(box, np.float32), scale)
        return values / values.std()

    depth = np.sqrt(sum(axis**2 for axis in np.ix_(*[np.linspace(-1, 1, size) for size in box])))
    depth = depth + 0.06 * field(min(box) / 16)
    shape = shape or box
    image, mask = rng.integers(80, 200, shape, np.int16), np.zeros(shape, np.uint8)
    place = tuple(slice((size - part) // 3, (size - part) // 3 + part) for size, part in zip(shape, box, strict=True))
    image[place] = 600 + 140 * field(smoothness) + 20 * field(0)
    mask[place] = depth <= np.quantile(depth, voxels / depth.size)
    return image, mask, SPACING


def real_lesions():
    if data := public_data():
        for name, files in {
            "brain1": ("pyradiomics/brain1_image.nrrd", "pyradiomics/brain1_label.nrrd"),
            "breast1": ("pyradiomics/breast1_image.nrrd", "pyradiomics/breast1_label.nrrd"),
            "the IBSI lung CT": (f"{CT}/image/phantom.nii.gz", f"{CT}/mask/mask.nii.gz"),
        }.items():
            image, mask = (sitk.ReadImage(data / file) for file in files)
            inside = sitk.GetArrayFromImage(mask == 1)
            yield f"{name}, {inside.sum():,} voxels", (sitk.GetArrayFromImage(image), inside, image.GetSpacing()[::-1])


def work() -> Iterator[tuple[str, tuple, dict, dict]]:
    """A name, a lesion, the job, and the least speed-up that we aim for over each peer."""
    for voxels, target in ((5_000, 25), (50_000, 50), (500_000, 100)):
        targets = {"pictologics": 2, "pyradiomics": target}
        yield f"107 features, {voxels:,} voxels", lesion(voxels), {"params": PLAIN}, targets
    thin = lesion(30_000, 1, proportions=(0.3, 1.3, 2.6), smoothness=3)
    yield "107 features, 30,000 voxels, flat and smooth", thin, {"params": PLAIN}, {"pictologics": 2}
    # Our worst case: MCC, which pictologics does not give, is an eigenvalue of 13 matrices of levels × levels.
    fine = {"params": {"setting": {"binCount": 256}}}
    yield "107 features, 5,000 voxels, 256 grey levels", lesion(5_000), fine, {"pictologics": 2}
    for name, case in real_lesions():
        yield f"107 features, {name}", case, {"params": PLAIN}, {"pictologics": 2, "pyradiomics": 25}
    yield "12-image filter bank, 512×512×100", lesion(20_000, 2, BREAST_MRI), {"params": BANK}, {"pyradiomics": 100}
    for radius in (1, 2):
        job = {"params": MAPS | {"voxelSetting": {"kernelRadius": radius}}, "maps": True}
        yield f"19 maps, 5,000 voxels, radius {radius}", lesion(5_000), job, {"flash-radiomics": 5, "pyradiomics": 100}


def run() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        jobs, targets = {}, {}
        for name, (image, mask, spacing), job, peers in work():
            targets[name] = peers
            jobs[name] = job | {"file": str(Path(folder) / f"{len(jobs)}.npz")}
            np.savez(jobs[name]["file"], image=image, mask=mask, spacing=spacing)
        times = {}
        for package in ("bct", "pictologics", "flash-radiomics", "pyradiomics"):
            names = [name for name in jobs if package == "bct" or package in targets[name]]
            found = measure(package, [jobs[name] for name in names]) or [None] * len(names)
            times[package] = dict(zip(names, found, strict=True))
    for name, peers in targets.items():
        for peer, target in peers.items():
            if times[peer][name]:
                yield ratio_row(name, times["bct"][name], peer, times[peer][name], target)
