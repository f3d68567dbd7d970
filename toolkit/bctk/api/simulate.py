"""The demo's invented cohort, written as the files that a researcher would have.

Subtype sets three hidden traits: hormone dependence, HER2 activity and aggressiveness. Each kind of data sees them
through noise of its own, so none gives the subtype away, and together they say more than any one.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import SimpleITK as sitk
from scipy.ndimage import gaussian_filter
from scipy.special import expit

from bctk.arrays import Array, Bools, Floats
from bctk.imaging.volume import Volume
from bctk.readers.images import write_volume

PATIENTS = 160
_SUBTYPES = {
    # Share, then hormone dependence, HER2 activity and aggressiveness.
    "Luminal A": (0.40, 1.0, -0.4, -0.9),
    "Luminal B": (0.25, 0.6, 0.0, 0.4),
    "HER2-enriched": (0.15, -0.6, 1.4, 0.5),
    "Basal-like": (0.20, -1.3, -0.6, 1.0),
}
# The log odds of a mutation, and its change with each trait.
_DRIVERS = {
    "TP53": (-0.7, -0.6, 0.3, 1.0),
    "PIK3CA": (-0.8, 0.8, 0.3, -0.3),
    "GATA3": (-2.3, 0.9, 0.0, 0.2),
    "CDH1": (-2.2, 0.5, 0.0, -0.6),
    "MAP3K1": (-2.5, 0.5, 0.0, -0.6),
    "ERBB2": (-2.8, 0.0, 1.0, 0.0),
    "PTEN": (-2.5, 0.0, 0.0, 0.0),
    "KMT2C": (-2.2, 0.0, 0.0, 0.0),
    "TTN": (-1.5, 0.0, 0.0, 0.0),
}
_MARKERS = (("ESR1", "PGR", "FOXA1", "BCL2"), ("ERBB2", "GRB7"), ("MKI67", "AURKA", "BIRC5", "CCNB1", "MYBL2", "TOP2A"))
_NOISE_GENES = 300
_SHAPE, _SPACING = (20, 44, 44), (0.9, 0.9, 1.8)
_PHASE_TIMES_S = (-60, 70, 150, 450)
_README = """SIMULATED DATA. `bct demo` drew every value here from a random generator.
No patient is real, and no result on these files says anything about breast cancer.
"""


def write_cohort(folder: Path, seed: int = 0) -> None:
    """Write clinical.csv, mutations.maf, expression.tsv, and cases.csv with its images, each marked as simulated."""
    random = np.random.default_rng(seed)
    patients = np.array([f"SIMULATED-{number:03}" for number in range(1, PATIENTS + 1)])
    table = np.array(list(_SUBTYPES.values()))
    subtypes = random.permutation(np.repeat(np.arange(len(table)), np.rint(table[:, 0] * PATIENTS).astype(int)))
    traits = table[subtypes, 1:] + random.normal(0, 0.4, (PATIENTS, 3))

    (folder / "mri").mkdir(parents=True)
    (folder / "README.txt").write_text(_README, encoding="utf-8")
    clinical = _clinical(random, patients, traits).assign(subtype=np.array(list(_SUBTYPES))[subtypes])
    clinical.to_csv(folder / "clinical.csv", index=False)
    _mutations(random, patients, traits).to_csv(folder / "mutations.maf", sep="\t", index=False)
    _expression(random, patients, traits).to_csv(folder / "expression.tsv", sep="\t", float_format="%.3f")

    cases = []
    # As in a real cohort, not everyone had an MRI.
    for row in np.flatnonzero(random.random(PATIENTS) < 0.85):
        phases, mask = _exam(random, traits[row])
        image_file, mask_file = (f"mri/{patients[row]}_{part}.nii.gz" for part in ("dce", "mask"))
        sitk.WriteImage(sitk.JoinSeries([Volume(phase, _SPACING).to_itk() for phase in phases]), folder / image_file)
        write_volume(Volume(mask, _SPACING), folder / mask_file)
        cases.append({"patient_id": patients[row], "image": image_file, "mask": mask_file})
    pd.DataFrame(cases).assign(phase_times=" ".join(map(str, _PHASE_TIMES_S))).to_csv(folder / "cases.csv", index=False)


def _clinical(random: np.random.Generator, patients: Array, traits: Floats) -> pd.DataFrame:
    hormone, her2, aggressiveness = traits.T

    def status(trait: Floats, untested: float) -> Array:
        result = np.where(trait + random.normal(0, 0.8, PATIENTS) > 0, "Positive", "Negative")
        return np.where(random.random(PATIENTS) < untested, "", result)

    to_relapse = random.exponential(220 * np.exp(-1.6 * aggressiveness))
    followed = random.uniform(48, 120, PATIENTS)
    return pd.DataFrame(
        {
            "patient_id": patients,
            "age": np.clip(random.normal(57 + 3 * hormone, 11), 25, 90).round().astype(int),
            "grade": 1 + np.digitize(aggressiveness + random.normal(0, 1, PATIENTS), [-0.8, 0.7]),
            "er_status": status(hormone + 0.4, untested=0.03),
            "pr_status": status(hormone, untested=0.03),
            "her2_status": status(her2 - 0.9, untested=0.1),
            "relapse": np.where(to_relapse < followed, "Yes", "No"),
            "relapse_free_months": np.ceil(np.minimum(to_relapse, followed)).astype(int),
        }
    )


def _mutations(random: np.random.Generator, patients: Array, traits: Floats) -> pd.DataFrame:
    odds = np.array(list(_DRIVERS.values()))
    mutated = random.random((PATIENTS, len(odds))) < expit(odds[:, 0] + traits @ odds[:, 1:].T)
    rows = []
    for patient, drivers in zip(patients, mutated, strict=True):
        passengers = random.choice(_NOISE_GENES, 1 + random.poisson(2), replace=False)
        rows += [(patient, gene) for gene in (*np.array(list(_DRIVERS))[drivers], *map(_invented_gene, passengers))]
    table = pd.DataFrame(rows, columns=["Tumor_Sample_Barcode", "Hugo_Symbol"])
    kinds = ["Missense_Mutation", "Nonsense_Mutation", "Splice_Site"]
    return table.assign(Variant_Classification=random.choice(kinds, len(table), p=[0.75, 0.15, 0.1]))


def _expression(random: np.random.Generator, patients: Array, traits: Floats) -> pd.DataFrame:
    genes = {gene: trait for trait, names in zip(traits.T, _MARKERS, strict=True) for gene in names}
    genes |= {_invented_gene(number): np.zeros(PATIENTS) for number in range(_NOISE_GENES)}
    log2 = np.array(list(genes.values())) + random.normal(
        random.uniform(6, 11, (len(genes), 1)), 1, (len(genes), PATIENTS)
    )
    return pd.DataFrame(log2, index=pd.Index(genes, name="Hugo_Symbol"), columns=patients)


def _invented_gene(number: int) -> str:
    return f"SIM{number + 1}"


def _exam(random: np.random.Generator, traits: Floats) -> tuple[list[Array], Bools]:
    """Aggressive lesions are larger and wash out; hormone-dependent ones are ragged; the others enhance at the rim."""
    hormone, her2, aggressiveness = traits + random.normal(0, 0.7, 3)

    def field(smoothness: float) -> Floats:
        smooth: Floats = gaussian_filter(random.normal(size=_SHAPE), (smoothness / 2, smoothness, smoothness))
        smooth /= smooth.std()
        return smooth

    offsets = (np.indices(_SHAPE).T - np.array(_SHAPE) / 2) * _SPACING[::-1]
    radii = np.clip(random.normal(8.5 + aggressiveness, 1.2, 3), 5, 13)
    depth = 1 - np.linalg.norm(offsets / radii, axis=-1).T + (0.05 + 0.1 * expit(hormone)) * field(2)
    tumour, core = expit(depth / 0.05), expit((depth - 0.5) / 0.08)
    peak = (1.5 + 0.15 * her2) * (1 + 0.12 * field(1.5)) * (1 - 0.7 * expit(-hormone) * core)
    uptake = 0.9 * np.exp(0.3 * aggressiveness + 0.2 * field(2))
    washout = 0.045 + 0.025 * aggressiveness

    before = 300 + 25 * field(2)
    phases = []
    for minutes in np.maximum(_PHASE_TIMES_S, 0) / 60:
        enhancement = peak * (1 - np.exp(-uptake * minutes)) * np.exp(-washout * minutes)
        signal = before * (1 + tumour * enhancement + (1 - tumour) * 0.04 * minutes)
        phases.append(np.abs(random.normal(signal, 10)).astype(np.int16))
    return phases, depth > 0
