import tracemalloc
from collections import Counter
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bctk
from bctk.errors import BctError
from bctk.imaging.volume import Series, Volume
from bctk.store.repo import open_repo
from bctk_plugins.mprad import Mprad, tspm_features
from tests.images import build
from tests.mri.exams import ball, exam, from_curves, grey_levels, masked_cooccurrence, series, textured


def of_signatures(rows, **options):
    return Mprad(channels=["image"], **options).extract(from_curves(rows))


def entropy(*channels):
    return stats.entropy(list(Counter(zip(*channels, strict=True)).values()), base=2)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_identical_channels_have_the_entropy_of_one(count):
    features = of_signatures([[level] * count for level in (0, 0, 0, 0, 1, 1, 2, 3)])
    assert features["tspm_Entropy"] == features["tspm_MutualInformation"] == pytest.approx(1.75)
    assert features["tspm_Uniformity"] == pytest.approx(22 / 64)
    assert features["tspm_SingletonShare"] == 0.25


def test_independent_channels_share_nothing():
    features = of_signatures(list(product(range(4), range(8))))
    assert (features["tspm_Entropy"], features["tspm_MutualInformation"]) == pytest.approx((5, 0))


def test_an_xor_triple_has_minus_one_bit():
    features = of_signatures([(a, b, a ^ b) for a, b in product((0, 1), repeat=2)])
    assert features["tspm_MutualInformation"] == pytest.approx(-1)


@given(st.integers(0, 1000), st.integers(1, 5), st.sampled_from([2, 5, 256]))
def test_tspm_equals_counting_tuples(seed, count, bins):
    signatures = np.random.default_rng(seed).binomial(bins - 1, 0.9, (count, 150)).astype(np.uint16)
    subsets = [subset for size in range(1, count + 1) for subset in combinations(signatures, size)]
    features = tspm_features(signatures, bins)
    assert features["Entropy"] == pytest.approx(entropy(*signatures))
    assert features["MutualInformation"] == pytest.approx(
        sum((-1) ** (len(subset) - 1) * entropy(*subset) for subset in subsets), abs=1e-9
    )


@pytest.mark.parametrize("count", [1, 3])
def test_tscm_is_scikit_images_glcm_of_the_summed_counts(count):
    from skimage.feature import graycoprops

    phases, mask = textured(count), ball()
    counts = sum(masked_cooccurrence(grey_levels(phase, mask, 16), 16) for phase in phases)
    features = Mprad(channels=["image"], bins=16).extract(exam(phases, mask))
    for ours, theirs in (("Contrast", "contrast"), ("DifferenceAverage", "dissimilarity"), ("JointEnergy", "ASM")):
        assert features[f"tscm_{ours}"] == pytest.approx(graycoprops(counts, theirs).mean())


def test_tsfos_pools_the_channels():
    phases, mask = textured(), ball()
    features = Mprad().extract(exam(phases, mask))
    values = np.concatenate([phase[mask] for phase in phases]).astype(float)
    levels = np.concatenate([grey_levels(phase, mask, 64)[mask] for phase in phases])
    assert features["tsfos_raw_Minimum"] == values.min()
    assert features["tsfos_raw_Energy"] == pytest.approx(values @ values)
    assert features["tsfos_Entropy"] == pytest.approx(entropy(levels))
    assert features["tsfos_Kurtosis"] == pytest.approx(stats.kurtosis(levels, fisher=False))


def test_a_channels_unit_changes_only_the_raw_statistics():
    phases, mask = textured(), ball()
    plain = Mprad().extract(exam(phases, mask))
    scaled = Mprad().extract(exam([phases[0] / 1024, *phases[1:]], mask))
    assert {name.rpartition("_")[0] for name in plain if plain[name] != pytest.approx(scaled[name])} == {"tsfos_raw"}


def test_default_entropy_does_not_follow_the_lesions_size():
    phases = np.random.default_rng(0).uniform(size=(4, 30, 30, 30))
    small, large = (Mprad(channels=["image"]).extract(exam(phases, ball((30,) * 3, radius))) for radius in (7, 14))
    assert large["tspm_Entropy"] - small["tspm_Entropy"] < 0.2
    assert small["tspm_SingletonShare"] < 0.02


def test_memory_follows_the_voxels_not_the_cells():
    lesion, extractor = exam(textured(12), ball()), Mprad(channels=["image"], tspm_bins=256)
    extractor.extract(lesion)
    tracemalloc.start()
    features = extractor.extract(lesion)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6
    assert features["tspm_Entropy"] == pytest.approx(np.log2(ball().sum()))
    assert np.isnan(features["tspm_MutualInformation"])


def test_a_sequence_on_another_grid_is_resampled():
    mask = ball(radius=4)
    ramp = np.broadcast_to(np.arange(24.0) + 0.1 * np.arange(24)[:, None] ** 1, mask.shape)
    coarse = Volume(ramp[::2, ::2, ::2], (2.0, 2.0, 2.0))
    lesion = exam(textured(), mask)
    moved, aligned = (
        replace(lesion, sequences={**lesion.sequences, "image_t2": Series([t2])}, notes=[])
        for t2 in (coarse, Volume(ramp))
    )
    assert Mprad().extract(moved)["tsfos_raw_Mean"] == pytest.approx(Mprad().extract(aligned)["tsfos_raw_Mean"])
    assert {"The channels are s0, s1, s2, t2.", "t2 was resampled onto the mask's grid."} <= set(moved.notes)


def test_channels_can_be_phases_and_subtractions():
    phases, mask = textured(5), ball()
    named = Mprad(channels=["s2", "image:1-0"]).extract(exam(phases, mask))
    assert named == pytest.approx(Mprad(channels=["image"]).extract(exam([phases[4], phases[1] - phases[0]], mask)))


def test_missing_and_misplaced_channels_are_named():
    lesion = exam(textured(), ball())
    with pytest.raises(BctError, match="no image_t2, which others have"):
        Mprad().extract(replace(lesion, lacks=("image_t2",)))
    with pytest.raises(BctError, match="no `image_adc`"):
        Mprad(channels=["s1", "adc"]).extract(lesion)
    with pytest.raises(BctError, match="Write a channel as"):
        Mprad(channels=["image:early"])
    with pytest.raises(BctError, match="covers the lesion"):
        Mprad().extract(replace(lesion, sequences={**lesion.sequences, "image_t2": series([np.ones((2, 2, 2))])}))


def test_cases_with_other_channels_are_neither_stored_together_nor_predicted(repo, tmp_path):
    mask = build.save(build.blob(), tmp_path / "mask.nii")
    files = [str(build.save(build.voxels(n), tmp_path / f"{n}.nii")) for n in range(12)]
    images = [";".join(files[n : n + 3]) for n in range(8)] + [";".join(files[:2])]
    ids = list("abcdefghi")
    sheet = pd.DataFrame({"id": ids, "image": images, "image_t2": files[11], "mask": mask})
    sheet.to_csv("cases.csv", index=False)
    bctk.extract("mprad", "cases.csv", jobs=1)
    (failed,) = open_repo(None).manifest("mprad").failed
    assert failed.patient_id == "i"
    assert "2 of image, 1 of t2" in failed.text
    bctk.import_table(pd.DataFrame({"id": ids, "subtype": list("ABABABABA")}), name="labels")
    bctk.fit("logistic", features="mprad", folds=2, repeats=1, out="run", jobs=1)
    assert len(bctk.predict("run", cases=sheet[:2], jobs=1)) == 2
    with pytest.raises(BctError, match=r"3 of image\. In training: .* 3 of image, 1 of t2"):
        bctk.predict("run", cases=sheet[:2].drop(columns="image_t2"), jobs=1)
