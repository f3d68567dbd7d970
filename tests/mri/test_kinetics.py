from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bctk.errors import BctError
from bctk.imaging.dce import FtvRule, PhaseRule, choose_phases, functional_tumour_mask
from bctk.imaging.volume import Volume
from bctk_plugins.kinetics import Kinetics
from tests.mri.exams import ball, exam, from_curves, textured


@pytest.mark.parametrize(
    ("times", "expected", "basis"),
    [
        ((-230, 177, 531), (0, 1, 2), "from injection"),
        ((0, 60, 140, 220, 300, 440, 600), (0, 2, 5), "from injection"),
        ((-40, -20, 90, 160, 430), (1, 3, 4), "from injection"),
        ((-60, 60, 140), (0, 1, 2), "from injection"),
        ((-60, 400, 800), (0, 1, 2), "from injection"),
        ((-60, 90), (0, 1, None), "from injection"),
        ((-1380, 0, 130, 260, 390), (0, 2, 4), "first post-contrast"),
        ((0, 1380, 1510, 1640, 1770), (0, 2, 4), "first post-contrast"),
    ],
)
def test_key_phases_follow_the_clock(times, expected, basis):
    lesion = from_curves([np.ones(len(times))], times_s=times)
    assert choose_phases(lesion, PhaseRule()) == expected
    assert basis in lesion.notes[0]


@pytest.mark.parametrize(("count", "expected"), [(2, (0, 1, None)), (3, (0, 1, 2)), (5, (0, 1, 4)), (16, (0, 5, 15))])
def test_key_phases_without_times(count, expected):
    lesion = from_curves([np.ones(count)])
    assert choose_phases(lesion, PhaseRule()) == expected
    assert "no times" in lesion.notes[0]


@given(st.integers(0, 1000), st.integers(0, 12), st.sampled_from([0, 0.9]))
def test_functional_tumour_equals_a_voxel_loop(seed, neighbours, min_ser):
    random, shape = np.random.default_rng(seed), (4, 6, 5)
    s0 = random.uniform(50, 130, shape)
    s1, s2 = s0 * random.uniform(1.2, 2.6, shape), s0 * random.uniform(0.8, 2.6, shape)
    passed = (s0 >= 0.6 * np.percentile(s0, 95)) & (s1 >= 1.7 * s0)
    expected = np.zeros(shape, dtype=bool)
    for at in product(*map(range, shape)):
        around = passed[tuple(slice(max(i - 1, 0), i + 2) for i in at)].sum() - 1
        expected[at] = passed[at] and around >= neighbours and (s1[at] - s0[at]) / (s2[at] - s0[at]) >= min_ser
    rule = FtvRule(min_neighbours=neighbours, min_ser=min_ser)
    np.testing.assert_array_equal(
        functional_tumour_mask(exam([s0, s1, s2], passed), (slice(None),) * 3, rule), expected
    )


def test_bi_rads_grades_and_their_borders():
    curves = [(100, 140, 180), (100, 150, 165), (100, 200, 180), (100, 250, 200)]
    features = Kinetics().extract(from_curves(curves, times_s=(-30, 120, 480)))
    expected = {
        "fraction_slow": 0.25,
        "fraction_medium": 0.5,
        "fraction_fast": 0.25,
        "fraction_persistent": 0.25,
        "fraction_plateau": 0.5,
        "fraction_washout": 0.25,
        "early_enhancement_mean": 85,
        "ser_median": (50 / 65 + 100 / 80) / 2,
        "curve_ser": 85 / 81.25,
        "curve_type": 2,
        "curve_initial_rise": 2,
        "curve_peak_enhancement": 85,
        "curve_time_to_peak_s": 120,
        "curve_wash_in_per_min": 42.5,
        "curve_wash_out_per_min": 3.75 / 6,
        "curve_average_enhancement": (85 + 6 * 83.125) / 8,
    }
    assert {name: features[name] for name in expected} == pytest.approx(expected)


def test_the_worst_curve_is_a_washout_patch_not_a_noisy_voxel():
    s0, s1, s2 = (np.full((9, 12, 12), value) for value in (100.0, 180.0, 220.0))
    s1[1:4, 1:4, 1:4], s2[1:4, 1:4, 1:4] = 240, 180
    s2[7, 9, 9] = 1
    features = Kinetics().extract(exam([s0, s1, s2], s0 > 0))
    assert features["curve_type"] == 1
    assert features["worst_curve_type"] == 3
    assert features["worst_curve_delayed_change"] == pytest.approx(-25)
    assert features["worst_curve_enhancement"] == features["hot_spot_enhancement"] == pytest.approx(140)


def test_functional_volume_from_a_box_a_mask_or_both():
    tumour, spacing = ball(radius=4), (0.5, 0.5, 2.0)
    phases = [np.full(tumour.shape, 100, np.uint16) + gain * tumour.astype(np.uint16) for gain in (0, 150, 100)]
    half = tumour & (np.arange(24) < 12)
    masked = exam(phases, half, spacing)
    assert Kinetics().extract(masked)["ftv_voxels"] == half.sum()
    for masks in ({}, masked.masks):
        features = Kinetics().extract(replace(masked, masks=masks, box=(2, 3, 1, 20, 21, 10)))
        assert features["ftv_cm3"] == features["ftv_washout_cm3"] == pytest.approx(tumour.sum() * 0.5 / 1000)
        assert features["early_enhancement_mean"] == 150
    with pytest.raises(BctError, match="No voxel in the box enhances"):
        Kinetics().extract(replace(masked, masks={}, box=(0, 0, 0, 3, 3, 3)))


def test_gland_enhancement_leaves_the_tumour_out():
    tumour = ball(radius=4)
    lesion = exam([100 + 0 * tumour, 120 + 100 * tumour], tumour)
    lesion = replace(lesion, masks={**lesion.masks, "mask_gland": Volume(ball(radius=9))})
    assert Kinetics().extract(lesion)["gland_early_enhancement"] == pytest.approx(20)


def test_every_exam_gives_the_same_names():
    two, nine = (Kinetics().extract(exam(textured(count), ball())) for count in (2, 9))
    assert list(two) == list(nine)
    assert np.isfinite([two["ftv_cm3"], two["worst_curve_enhancement"], nine["ser_median"]]).all()
    assert np.isnan(
        [two[name] for name in ("ser_median", "fraction_washout", "worst_curve_type", "ftv_washout_cm3")]
    ).all()


def test_voxels_that_are_not_finite_are_counted_and_left_out():
    lesion = from_curves([(100, 200, 150)] * 2 + [(100, np.inf, 150), (np.nan, 200, 150)])
    features = Kinetics().extract(lesion)
    assert features["curve_early_enhancement"] == features["early_enhancement_mean"] == 100
    assert any(note.startswith("2 of 4 voxels") for note in lesion.notes)


@pytest.mark.parametrize(
    ("curves", "message"),
    [([(100,)], "needs a phase before contrast and one after"), ([(0, 80, 60)], "not subtractions")],
)
def test_what_is_no_dce_series_is_refused(curves, message):
    with pytest.raises(BctError, match=message):
        Kinetics().extract(from_curves(curves))


def test_maps_lie_where_the_lesion_is():
    phases, mask = textured(), ball(radius=4)
    early = dict(Kinetics().maps(exam(phases, mask, (0.5, 1.0, 2.0))))["early_enhancement"]
    assert early.origin == (4.0, 8.0, 4.0)
    expected = np.where(mask, 100 * (phases[1] / phases[0] - 1), np.nan)
    np.testing.assert_allclose(early.array, expected[2:10, 8:16, 8:16], rtol=1e-5)


@pytest.mark.parametrize("times", [(0, 1.5, 3, 7.5), (-60_000, 90_000, 450_000), (36_000, 36_090, 36_450)])
def test_times_that_are_not_seconds_after_injection_are_refused(times):
    with pytest.raises(BctError, match="in seconds"):
        choose_phases(from_curves([np.ones(len(times))], times_s=times), PhaseRule())
