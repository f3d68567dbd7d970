from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import cumulative_trapezoid, quad
from scipy.optimize import curve_fit

from bctk.errors import BctError
from bctk.imaging.volume import Volume
from bctk_plugins.kinetics import Kinetics, models
from tests.mri.exams import from_curves

FINE = np.arange(0, 7, 1 / 1200)
PLASMA = models.parker_blood(FINE) / 0.58
TOFTS = models.Tofts(FINE[::5], PLASMA[::5])
SEQUENCE = {"flip_angle_deg": 15.0, "repetition_time_s": 0.004}


def numbers(text):
    return np.array(text.split(), dtype=float)


def tofts_curve(minutes, ktrans, kep, vp=0.0):
    tissue = ktrans * np.exp(-kep * FINE) * cumulative_trapezoid(PLASMA * np.exp(kep * FINE), FINE, initial=0)
    return np.interp(minutes, FINE, tissue + vp * PLASMA, left=0)


def brix_curve(minutes, amplitude, kep, kel):
    return amplitude * kep * (np.exp(-kel * minutes) - np.exp(-kep * minutes)) / (kep - kel)


def gradient_echo(millimolar, t10_s=1.4):
    decay = np.exp(-0.004 * (1 / t10_s + 4.5 * millimolar))
    return 1e4 * (1 - decay) / (1 - decay * np.cos(np.radians(15)))


def tofts_exam(seconds, arrival_s=12, t10_s=1.4, vp=0.0, **about):
    signal = gradient_echo(tofts_curve((seconds - arrival_s) / 60, 0.3, 0.75, vp), t10_s)
    return from_curves([signal] * 3, **{"times_s": tuple(seconds)} | SEQUENCE | about)


@pytest.mark.parametrize(("name", "count"), [("tofts", 25), ("extended_tofts", 15)])
def test_osipi_tofts_curves(data, name, count):
    table = pd.read_csv(data / f"osipi/dce_DRO_data_{name}.csv")
    assert len(table) == count
    for row in table.itertuples():
        model = models.Tofts(numbers(row.ta) / 60, numbers(row.ca))
        found = model.fit(numbers(row.t) / 60, numbers(row.C)[None], extended=name != "tofts").parameters
        assert abs(found["ktrans"][0] - row.Ktrans) <= 0.005 + 0.1 * row.Ktrans, row.label
        assert abs(found["ve"][0] - row.ve) <= 0.05, row.label
        if name != "tofts":
            assert abs(found["vp"][0] - row.vp) <= 0.025, row.label


def test_osipi_parker_function(data):
    table = pd.read_csv(data / "osipi/ParkerAIF_ref.csv")
    np.testing.assert_allclose(models.parker_blood(table.time.to_numpy()), table.Cb, rtol=1e-6)


def test_osipi_signal_conversion(data):
    for row in pd.read_csv(data / "osipi/SI2Conc_data.csv").itertuples():
        relative = models.relative_signal(numbers(row.s)[None], row.numbaselinepts)
        found = models.concentration(relative, np.array([row.T1base]), row.FA, row.TR, row.r1)
        np.testing.assert_allclose(found[0], numbers(row.conc), rtol=1e-5, atol=1e-5)


def test_a_signal_beyond_saturation_has_no_concentration():
    found = models.concentration(np.array([[1.0, 1e3]]), np.array([1.4]), 15, 0.004, 4.5)
    assert found[0, 0] == pytest.approx(0, abs=1e-9)
    assert np.isnan(found[0, 1])


def test_a_coarse_input_is_integrated_exactly():
    minutes, plasma = np.arange(9) / 2, np.array([0, 6, 2, 1.5, 1.4, 1.1, 1, 0.9, 0.9])
    curve = [
        0.4 * quad(lambda u, t=t: np.interp(u, minutes, plasma) * np.exp(-1.3 * (t - u)), 0, t, points=minutes)[0]
        for t in minutes
    ]
    found = models.Tofts(minutes, plasma).fit(minutes, np.array([curve]), extended=False).parameters
    assert (found["ktrans"][0], found["kep"][0]) == pytest.approx((0.4, 1.3), rel=2e-3)


@given(st.floats(0.03, 1.5), st.floats(0.15, 0.9), st.floats(0, 0.1))
def test_extended_tofts_recovers_its_parameters(ktrans, ve, vp):
    minutes = np.arange(1, 70) / 12
    found = TOFTS.fit(minutes, tofts_curve(minutes, ktrans, ktrans / ve, vp)[None], extended=True).parameters
    assert (found["ktrans"][0], found["ve"][0]) == pytest.approx((ktrans, ve), rel=0.01)
    assert found["vp"][0] == pytest.approx(vp, abs=2e-3)


def test_noisy_fits_are_as_close_as_scipys_and_within_bounds():
    random, minutes = np.random.default_rng(0), np.arange(1, 25) / 4
    curves = [tofts_curve(minutes, k, k / ve) for k, ve in random.uniform([0.05, 0.2], [0.8, 1.6], (20, 2))]
    curves += random.normal(0, 0.04, (20, len(minutes)))
    found, misfit = TOFTS.fit(minutes, curves, extended=True)

    def model(t, ktrans, ve, vp):
        return tofts_curve(t, ktrans, ktrans / ve, vp)

    for curve, ours in zip(curves, misfit, strict=True):
        best, _ = curve_fit(model, minutes, curve, (0.2, 0.5, 0.01), bounds=([0, 0.05, 0], [3, 1, 1]))
        assert ours == pytest.approx(np.sum((model(minutes, *best) - curve) ** 2), rel=0.01)
    assert found["vp"].min() == 0
    assert found["ve"].max() == 1


@given(st.floats(0.5, 3), st.floats(0.6, 5), st.floats(-0.08, 0.2))
def test_brix_recovers_its_parameters(amplitude, kep, kel):
    minutes = np.arange(1, 15) / 2
    found = models.fit_brix(minutes, brix_curve(minutes, amplitude, kep, kel)[None]).parameters
    assert [found[name][0] for name in ("amplitude", "kep", "kel")] == pytest.approx([amplitude, kep, kel], abs=2e-3)


def test_flat_falling_and_broken_curves_give_no_rate():
    minutes = np.arange(1, 15) / 4
    curves = np.array([0 * minutes, -minutes, np.where(minutes > 1, np.nan, 1)])
    for fit, size in ((TOFTS.fit(minutes, curves, True), "ktrans"), (models.fit_brix(minutes, curves), "amplitude")):
        np.testing.assert_array_equal(fit.parameters[size], [0, 0, np.nan])
        assert np.isnan(fit.parameters["kep"]).all()


@pytest.mark.parametrize("arrival_s", [0, 12, 33, -10])
def test_ktrans_from_signal_whenever_the_bolus_arrives(arrival_s):
    seconds = np.r_[-90, -70, np.arange(0, 300, 15.0)]
    features = Kinetics().extract(tofts_exam(seconds, arrival_s))
    for model in ("tofts", "extended_tofts"):
        assert features[f"{model}_ktrans_median"] == pytest.approx(0.3, rel=0.02)
        assert features[f"{model}_ve_median"] == pytest.approx(0.4, rel=0.02)
        assert features[f"{model}_r2_median"] > 0.999
    assert features["brix_r2_median"] > 0.95


@pytest.mark.parametrize("t10", [0.9, Volume(np.full((3, 3, 3), 0.9), (4.0, 4.0, 4.0), (-4.0, -4.0, -4.0))])
def test_t10_from_the_sheet(t10):
    lesion = replace(tofts_exam(np.arange(-10, 300, 5.0), t10_s=0.9, vp=0.04), t10_s=t10)
    features = Kinetics(models=["extended-tofts"]).extract(lesion)
    assert features["extended_tofts_ktrans_mean"] == pytest.approx(0.3, rel=0.02)
    assert features["extended_tofts_vp_mean"] == pytest.approx(0.04, abs=0.003)


@pytest.mark.parametrize("n_phases", [3, 6, 8])
def test_a_clinical_series_gets_no_ktrans(n_phases):
    lesion = tofts_exam(np.r_[-60, 60.0 * np.arange(1, n_phases)])
    features = Kinetics().extract(lesion)
    assert all(np.isnan(value) for name, value in features.items() if "tofts" in name)
    assert np.isfinite(features["brix_kep_mean"]) == (n_phases == 8)
    assert any(note.startswith("No ") for note in lesion.notes)
    assert not any("tofts" in name for name, _ in Kinetics().maps(lesion))


def test_sequence_settings_come_from_options_when_the_files_lack_them():
    lesion = tofts_exam(np.arange(-15, 300, 15.0), flip_angle_deg=None)
    assert np.isnan(Kinetics().extract(lesion)["tofts_ktrans_mean"])
    assert "--flip-angle-deg" in " ".join(lesion.notes)
    maps = dict(Kinetics(flip_angle_deg=15, arrival_s=12).maps(lesion))
    np.testing.assert_allclose(maps["tofts_ktrans"].array, 0.3, rtol=0.01)


def test_a_measured_input_function_replaces_parkers(tmp_path):
    lesion, path = tofts_exam(np.arange(-15, 300, 15.0)), tmp_path / "aif.csv"
    measured = pd.DataFrame({"Time (s)": 60 * FINE[::10], "plasma_mM": 2 * PLASMA[::10]})
    measured.to_csv(path, index=False, sep=";", decimal=",")
    assert Kinetics(aif=path).extract(lesion)["tofts_ktrans_mean"] == pytest.approx(0.15, rel=0.02)
    for table, message in ((measured / 60, "in seconds"), (measured.add_prefix("x"), "needs the columns")):
        table.to_csv(path, index=False)
        with pytest.raises(BctError, match=message):
            Kinetics(aif=path).extract(lesion)
