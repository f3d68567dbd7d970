import json
from dataclasses import replace

import numpy as np
import pytest

from bctk.errors import BctError
from bctk.imaging.lesion import Lesion
from bctk.imaging.volume import Series, Volume
from bctk_plugins.diffusion import Diffusion
from tests.mri.exams import ball, from_curves, series

B_VALUES = (0, 200, 600, 800)
TUMOUR = ball(radius=4)
ADC = np.where(TUMOUR, 1.1, 2.2)


def case(**sequences):
    return Lesion(sequences, {"mask": Volume(TUMOUR), "mask_gland": Volume(ball(radius=9))})


def dwi(b_values=B_VALUES):
    return series([900 * np.exp(-b * ADC / 1000) for b in b_values], b_values=b_values)


def test_osipi_tissues(data):
    tissues = json.loads((data / "osipi/ivim_generic.json").read_text())
    b_values = tuple(tissues.pop("config")["bvalues"])
    assert len(tissues) == 14
    for name, tissue in tissues.items():
        features = Diffusion().extract(from_curves([tissue["data"]], b_values=b_values))
        assert features["adc_high_b_mean"] == pytest.approx(1000 * tissue["D"], rel=0.025), name


def test_adc_is_the_log_linear_slope_and_high_b_escapes_perfusion():
    b = np.array([0, 50, 400, 400, 800])
    signal = 0.85 * np.exp(-b * 1e-3) + 0.15 * np.exp(-b * 0.05)
    lesion = from_curves([signal], b_values=tuple(b))
    features = Diffusion().extract(lesion)
    assert features["adc_mean"] == pytest.approx(-1000 * np.polyfit(b, np.log(signal), 1)[0])
    assert features["adc_high_b_mean"] == pytest.approx(1)
    assert "b = 0, 50, 400, 800" in lesion.notes[0]


@pytest.mark.parametrize("scale", [1e-9, 1e-3, 1, 1000])
def test_a_map_in_any_usual_unit_equals_the_fit(scale):
    fitted = Diffusion().extract(case(image_dwi=dwi((0, 800))))
    mapped = Diffusion().extract(case(image_adc=series([ADC * scale])))
    assert mapped == pytest.approx(fitted, nan_ok=True)
    assert (mapped["adc_mean"], mapped["gland_adc_mean"], mapped["adc_lesion_to_gland"]) == pytest.approx(
        (1.1, 2.2, 0.5)
    )


def test_an_unusual_unit_must_be_named():
    lesion = case(image_adc=series([ADC * 100]))
    with pytest.raises(BctError, match="--adc-unit"):
        Diffusion().extract(lesion)
    assert Diffusion(adc_unit=1e-5).extract(lesion)["adc_median"] == pytest.approx(1.1)


def test_a_coarser_flipped_map_is_matched_in_space():
    coarse = np.broadcast_to(np.where(np.arange(12) < 6, 1800, 900), (6, 12, 12))
    flipped = Volume(coarse, (2.0, 2.0, 2.0), (22.5, 0.5, 0.5), (-1.0, 0, 0, 0, 1.0, 0, 0, 0, 1.0))
    lesion = Lesion({"image_adc": Series([flipped])}, {"mask": Volume(TUMOUR & (np.arange(24) < 12))})
    features = Diffusion().extract(lesion)
    assert features["adc_min"] == features["adc_max"] == pytest.approx(0.9)
    assert np.isnan(features["adc_lesion_to_gland"])
    assert np.nanmean(dict(Diffusion().maps(lesion))["adc"].array) == pytest.approx(0.9)


def test_voxels_without_signal_are_counted_and_left_out():
    lesion = from_curves([(100, 50), (100, 50), (100, 0)], b_values=(0, 1000))
    assert Diffusion().extract(lesion)["adc_max"] == pytest.approx(np.log(2))
    assert any(note.startswith("1 of 3 voxels") for note in lesion.notes)


@pytest.mark.parametrize(
    ("sequences", "message"),
    [
        ({"image": series([ADC])}, "no `image_dwi` or `image_adc`"),
        ({"image_dwi": series([ADC * 500])}, "two or more different b-values"),
        ({"image_dwi": replace(dwi(), b_values=B_VALUES[::-1])}, "in the order"),
        ({"image_dwi": replace(dwi(), b_values=(0, 0.2, 0.6, 0.8))}, "s/mm²"),
        ({"image_adc": Series([Volume(ADC, origin=(0.0, 0.0, 50.0))])}, "covers the lesion"),
    ],
)
def test_unusable_input_is_named(sequences, message):
    with pytest.raises(BctError, match=message):
        Diffusion().extract(case(**sequences))
