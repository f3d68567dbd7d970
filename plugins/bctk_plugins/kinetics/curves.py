"""Model-free kinetics: enhancement, the signal enhancement ratio and BI-RADS curve types."""

import numpy as np
from scipy.ndimage import uniform_filter

from bctk.arrays import Array, Bools, Floats
from bctk.imaging.roi import ratio

INITIAL_RISES = ("slow", "medium", "fast")
CURVE_TYPES = ("persistent", "plateau", "washout")
_SLOW_BELOW, _FAST_ABOVE, _PLATEAU_WITHIN = 50, 100, 10
# A worst curve must average this many voxels, or it would only find the noisiest one.
_SPOT_VOXELS = 9


def percent_change(before: Floats, after: Floats) -> Floats:
    return 100 * ratio(after - before, before)


def signal_enhancement_ratio(s0: Floats, s1: Floats, s2: Floats) -> Floats:
    return ratio(s1 - s0, s2 - s0)


def initial_rise(early_percent: Floats) -> Floats:
    """1 slow, 2 medium, 3 fast."""
    return _three_grades(early_percent, _SLOW_BELOW, _FAST_ABOVE)


def curve_type(delayed_percent: Floats) -> Floats:
    """1 persistent, 2 plateau, 3 washout."""
    return _three_grades(-delayed_percent, -_PLATEAU_WITHIN, _PLATEAU_WITHIN)


def _three_grades(values: Floats, low: float, high: float) -> Floats:
    return np.where(np.isnan(values), np.nan, 1.0 + (values >= low) + (values > high))


def fractions(grades: Floats, names: tuple[str, ...]) -> dict[str, float]:
    """The share of each grade among the voxels that have one."""
    known = grades[np.isfinite(grades)]
    return {name: float(np.mean(known == n)) if len(known) else np.nan for n, name in enumerate(names, start=1)}


def hot_spots(inside: Bools, s0: Floats, s1: Floats, s2: Floats) -> dict[str, float]:
    """The peak and the most suspicious of the curves averaged over each voxel's 3 × 3 × 3 part of the lesion."""

    def total(values: Array) -> Floats:
        image = np.zeros(inside.shape)
        image[inside] = values
        summed: Floats = 27 * uniform_filter(image, 3, mode="constant")[inside]
        return summed

    has_late = np.isfinite(s2).any()
    usable = (s0 > 0) & np.isfinite(s0 + s1) & (np.isfinite(s2) | ~has_late)
    size = np.rint(total(usable))
    spots = usable & (size >= min(_SPOT_VOXELS, size.max()))
    pre, early, late = (total(np.where(usable, np.nan_to_num(signal), 0))[spots] for signal in (s0, s1, s2))
    rise, delayed = percent_change(pre, early), percent_change(early, late if has_late else late * np.nan)
    worst_rise = worst_delayed = peak = np.float64(np.nan)
    if spots.any():
        peak, suspicious = rise.max(), (rise >= _SLOW_BELOW) & has_late
        worst = np.where(suspicious, delayed, np.inf).argmin() if suspicious.any() else rise.argmax()
        worst_rise, worst_delayed = rise[worst], delayed[worst]
    return {
        "hot_spot_enhancement": float(peak),
        "worst_curve_enhancement": float(worst_rise),
        "worst_curve_delayed_change": float(worst_delayed),
        "worst_curve_type": float(curve_type(np.asarray(worst_delayed))),
    }


def mean_curve(s0: Floats, s1: Floats, s2: Floats) -> dict[str, float]:
    """The features of the whole lesion's three mean signals."""
    early, delayed = percent_change(s0, s1), percent_change(s1, s2)
    return {
        "curve_early_enhancement": float(early),
        "curve_late_enhancement": float(percent_change(s0, s2)),
        "curve_delayed_change": float(delayed),
        "curve_ser": float(signal_enhancement_ratio(s0, s1, s2)),
        "curve_initial_rise": float(initial_rise(early)),
        "curve_type": float(curve_type(delayed)),
    }


def curve_timing(percent: Floats, seconds: Floats | None) -> dict[str, float]:
    """Peak, slopes and area of the mean enhancement, which starts with the 0 of the last pre-contrast phase."""
    peak = int(percent[1:].argmax()) + 1
    time_to_peak = wash_in = wash_out = area = np.nan
    if seconds is not None and np.isfinite(percent).all():
        minutes = np.maximum(seconds, 0) / 60
        time_to_peak = seconds[peak]
        # Without an injection time the first rise took an unknown time.
        wash_in = ratio(np.diff(percent), np.diff(minutes)).max()
        wash_out = (percent[peak] - percent[-1]) / (minutes[-1] - minutes[peak]) if peak + 1 < len(percent) else 0
        area = float(ratio(np.asarray(np.trapezoid(percent, minutes)), minutes[-1] - minutes[0]))
    return {
        "curve_peak_enhancement": float(percent[peak]),
        "curve_time_to_peak_s": float(time_to_peak),
        "curve_wash_in_per_min": float(wash_in),
        "curve_wash_out_per_min": float(wash_out),
        "curve_average_enhancement": float(area),
    }
