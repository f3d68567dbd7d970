"""What a researcher would write with the usual libraries in place of each plugin. Nothing is stored or reported."""

import contextlib
import io
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import SimpleITK as sitk
from lifelines import CoxPHFitter
from lightgbm import LGBMClassifier
from neuroCombat import neuroCombat
from scipy import ndimage
from skimage import exposure, filters, measure, segmentation
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.feature_selection import RFECV
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import Isomap
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

FOLDS = 3
_COSTS = np.geomspace(1e-3, 10, 8)


def import_table(path: Path, out: Path, sep: str = ",") -> None:
    pd.read_csv(path, sep=sep).to_parquet(out)


def import_expression(path: Path, out: Path, sep: str = ",") -> None:
    pd.read_csv(path, sep=sep, index_col=0).T.astype(np.float32).to_parquet(out)


def import_mutations(path: Path, out: Path) -> None:
    variants = pd.read_csv(path, sep="\t").query("Variant_Classification != 'Silent'")
    variants.groupby(["Tumor_Sample_Barcode", "Hugo_Symbol"]).size().unstack(fill_value=0).to_parquet(out)


def import_cbioportal(study: Path, out: Path) -> None:
    import_table(study / "data_clinical_patient.txt", out, "\t")
    import_expression(study / "data_mrna_illumina_microarray.txt", out, "\t")
    import_mutations(study / "data_mutations.txt", out)


def _read(path: Path) -> np.ndarray:
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def _kinetics(case, folder: Path) -> object:
    before, early, late = _read(folder / case.image)[:, _read(folder / case.mask) > 0].astype(float)
    return pd.DataFrame({"early": early / before - 1, "ser": (early - before) / (late - before)}).describe()


def _diffusion(case, folder: Path) -> object:
    signal = _read(folder / case.image_dwi)[:, _read(folder / case.mask) > 0]
    return pd.Series(-np.polyfit(np.array(case.b_values.split(), float), np.log(signal), 1)[0]).describe()


def _patches(case, folder: Path) -> object:
    (box,) = ndimage.find_objects(_read(folder / case.mask))
    return [exposure.equalize_adapthist(plane) for plane in _read(folder / case.image)[1][box]]


def _otsu_grow(signal: np.ndarray, before: np.ndarray) -> np.ndarray:
    regions = measure.label(signal > filters.threshold_otsu(signal.ravel()), connectivity=1)
    return ndimage.binary_fill_holes(regions == regions[tuple(np.array(signal.shape) // 2)])


def _line_grow(signal: np.ndarray, before: np.ndarray) -> np.ndarray:
    centre = tuple(np.array(signal.shape) // 2)
    return segmentation.flood(signal, centre, tolerance=signal[centre] / 2)


def _ftv(signal: np.ndarray, before: np.ndarray) -> np.ndarray:
    enhancing = (before > 0.6 * np.percentile(before, 95)) & (signal > 0.7 * before)
    return enhancing & (ndimage.convolve(enhancing.astype(np.uint8), np.ones((3, 3, 3))) > 4)


def _segment(rule: Callable[[np.ndarray, np.ndarray], np.ndarray], case, folder: Path) -> None:
    phases, (x0, y0, z0, x1, y1, z1) = _read(folder / case.image), map(int, case.box.split())
    box, mask = np.s_[z0 : z1 + 1, y0 : y1 + 1, x0 : x1 + 1], np.zeros(phases.shape[1:], np.uint8)
    mask[box] = rule(phases[1][box].astype(float) - phases[0][box], phases[0][box])
    sitk.WriteImage(sitk.GetImageFromArray(mask), folder / "peer.nii.gz")


ON_CASES = {
    "kinetics": ("SimpleITK and NumPy, two maps only", _kinetics),
    "diffusion": ("SimpleITK and NumPy", _diffusion),
    "patches": ("SimpleITK and scikit-image", _patches),
    "otsu-grow": ("SimpleITK and scikit-image", partial(_segment, _otsu_grow)),
    "line-grow": ("SimpleITK and scikit-image's `flood`", partial(_segment, _line_grow)),
    "ftv": ("SimpleITK and SciPy", partial(_segment, _ftv)),
}


def each_case(work: Callable[..., object], sheet: Path) -> list[object]:
    return [work(case, sheet.parent) for case in pd.read_csv(sheet).itertuples()]


def _combat(measures: pd.DataFrame, labels: pd.DataFrame) -> object:
    with contextlib.redirect_stdout(io.StringIO()):
        return neuroCombat(measures.to_numpy().T, labels[["site"]], "site")


def _mmrfe(measures: pd.DataFrame, labels: pd.DataFrame) -> object:
    models = (LogisticRegression(), LinearSVC(), RandomForestClassifier(40), LGBMClassifier(verbose=-1, n_jobs=1))
    return [RFECV(model, step=0.2, cv=3, scoring="roc_auc").fit(measures, labels["relapse"]) for model in models]


LEARNED = {"combat": ("neuroCombat", _combat), "mmrfe": ("scikit-learn's `RFECV`, four models", _mmrfe)}


def _tuned(model, **grid) -> GridSearchCV:
    return GridSearchCV(model, grid, cv=3, scoring="roc_auc")


def _calibrated(search: GridSearchCV, x: np.ndarray, y: np.ndarray) -> object:
    return CalibratedClassifierCV(search.fit(x, y).best_estimator_, cv=3, ensemble=False).fit(x, y)


def _logistic() -> GridSearchCV:
    return _tuned(LogisticRegression(), C=_COSTS)


def _isosvm(x: np.ndarray, y: np.ndarray) -> object:
    search = _tuned(make_pipeline(Isomap(n_components=5), SVC()), isomap__n_neighbors=[10, 20], svc__C=[0.1, 1, 10])
    return _calibrated(search, x, y)


def _ensemble(x: np.ndarray, y: np.ndarray) -> object:
    members = [("logistic", _logistic()), ("trees", LGBMClassifier(verbose=-1, n_jobs=1))]
    return VotingClassifier(members, voting="soft").fit(x, y)


def _svm(x: np.ndarray, y: np.ndarray) -> object:
    return _calibrated(_tuned(SVC(), C=[0.1, 1, 10, 100], gamma=np.array([0.25, 1, 4]) / x.shape[1]), x, y)


CLASSIFIERS = {
    "logistic": lambda x, y: _logistic().fit(x, y),
    "linear-svm": lambda x, y: _calibrated(_tuned(LinearSVC(), C=_COSTS / 8), x, y),
    "svm": _svm,
    "isosvm": _isosvm,
    "forest": lambda x, y: CalibratedClassifierCV(
        RandomForestClassifier(150, min_samples_leaf=3), cv=3, ensemble=False
    ).fit(x, y),
    "mlp": lambda x, y: MLPClassifier(early_stopping=True).fit(x, y),
    "ensemble": _ensemble,
    "sklearn": lambda x, y: CalibratedClassifierCV(GaussianNB(), cv=3, ensemble=False).fit(x, y),
}


def _splits(labels: pd.DataFrame) -> list[tuple[np.ndarray, np.ndarray]]:
    """The folds, then everyone for the final model."""
    everyone = np.arange(len(labels))
    return [*StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(everyone, labels["relapse"]), (everyone,) * 2]


def classify(name: str, measures: pd.DataFrame, labels: pd.DataFrame) -> None:
    x, y = measures.to_numpy(), labels["relapse"].to_numpy()
    for training, held_out in _splits(labels):
        scaler = StandardScaler().fit(x[training])
        CLASSIFIERS[name](scaler.transform(x[training]), y[training]).predict_proba(scaler.transform(x[held_out]))


def cox(measures: pd.DataFrame, labels: pd.DataFrame) -> None:
    """With one given penalty, where `cox` tries a path of them on inner folds."""
    table = measures.join(labels[["months", "relapse"]])
    for training, held_out in _splits(labels):
        CoxPHFitter(penalizer=1.0).fit(table.iloc[training], "months", "relapse").predict_log_partial_hazard(
            table.iloc[held_out]
        )
