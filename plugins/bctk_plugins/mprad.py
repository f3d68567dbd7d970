"""Multiparametric radiomics: the joint texture of a lesion's tissue signatures, its values in N channels."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
from pydantic import Field, field_validator

from bctk.arrays import Array, Ints
from bctk.errors import BctError
from bctk.imaging.compiled import announce_compiling
from bctk.imaging.dce import PhaseRule, choose_phases
from bctk.imaging.lesion import Lesion
from bctk.imaging.resample import same_grid
from bctk.imaging.roi import Roi, finite_voxels, sample_lesion
from bctk.imaging.texture import cooccurrence, directions, discretise, first_order_features, glcm_features
from bctk.imaging.volume import Volume
from bctk.plugin import CaseExtractor, Options

_KEY_PHASES = ("s0", "s1", "s2")
# A small lesion still has several voxels to each of this many cells, so entropy is not merely log(size).
_SIGNATURE_CELLS = 256
_MOST_CHANNELS_FOR_INFORMATION = 10
# Every channel's levels run from 1 to G, and a pooled voxel has no one volume.
_CONSTANT_OF_LEVELS = {"Minimum", "Maximum", "Range", "TotalEnergy"}


class MpradOptions(PhaseRule, Options):
    channels: tuple[str, ...] = ()
    """Sequences (t2, adc; image for every phase), phases (s0, s1, s2, image:3, dwi:1) or subtractions (image:1-0).
    By default s0, s1, s2 and every other sequence; of one with several volumes, the first and the last."""
    bins: int = Field(default=64, ge=2, le=256)
    """Each channel's grey levels for TSFOS and TSCM."""
    tspm_bins: int | None = Field(default=None, ge=2, le=256)
    """Each channel's grey levels for the TSPM. By default as many as keep it within 256 cells."""

    @field_validator("channels")
    @classmethod
    def _well_formed(cls, channels: tuple[str, ...]) -> tuple[str, ...]:
        if not all(re.fullmatch(r"[^:]+(:\d+(-\d+)?)?", channel) for channel in channels):
            raise ValueError("Write a channel as t2, s1, image:3 or image:1-0")
        return tuple(channel.lower() for channel in channels)


class Mprad(CaseExtractor):
    """Joint texture of several sequences or phases: TSPM entropy, uniformity and information, TSFOS and TSCM.

    Channels on other grids are resampled onto the mask's. They must already be aligned in the patient's space.
    """

    options: MpradOptions
    packages = ("numba", "numpy", "SimpleITK")
    basis_note = "The channels number"

    def extract(self, lesion: Lesion) -> dict[str, float]:
        roi, options = Roi.around(lesion.mask), self.options
        images = [roi.upright(roi.crop(volume)) for volume in self._channels(lesion)]
        inside = finite_voxels(lesion, roi.upright(roi.inside), images)
        values = np.array([image[inside] for image in images])
        levels = np.array([discretise(channel, options.bins) for channel in values])

        tspm_bins = options.tspm_bins or max(2, min(options.bins, int(_SIGNATURE_CELLS ** (1 / len(values)) + 1e-9)))
        signatures = np.array([discretise(channel, tspm_bins) - 1 for channel in values])
        if len(values) > _MOST_CHANNELS_FOR_INFORMATION:
            lesion.note(f"Mutual information is limited to {_MOST_CHANNELS_FOR_INFORMATION} channels.")

        grid, pairs = np.zeros(inside.shape, dtype=np.uint16), np.zeros((4, options.bins, options.bins), dtype=np.int64)
        for channel in levels:
            grid[inside] = channel
            pairs += cooccurrence(grid, options.bins, directions(axes=(1, 2)))

        of_levels = first_order_features(levels, levels)
        of_values = first_order_features(values, discretise(values, options.bins))
        return {
            **{f"tspm_{name}": value for name, value in tspm_features(signatures, tspm_bins).items()},
            **{f"tsfos_{name}": value for name, value in of_levels.items() if name not in _CONSTANT_OF_LEVELS},
            **{f"tsfos_raw_{name}": value for name, value in of_values.items() if name != "TotalEnergy"},
            **{f"tscm_{name}": value for name, value in glcm_features(pairs).items()},
        }

    def _channels(self, lesion: Lesion) -> Iterator[Volume]:
        channels = self.options.channels or tuple(self._default_channels(lesion))
        lesion.note(f"The channels are {', '.join(channels)}.")
        counts: Counter[str] = Counter()
        for channel in channels:
            sequence, _, phase = channel.partition(":")
            if channel in _KEY_PHASES:
                if (number := choose_phases(lesion, self.options)[_KEY_PHASES.index(channel)]) is None:
                    raise BctError("The exam has one phase after contrast, so no s2. Name the others in --channels.")
                sequence, phase = "image", str(number)
            for volume in [lesion.image(phase, sequence)] if phase else lesion.series(sequence).phases:
                if not same_grid(volume, lesion.mask):
                    lesion.note(f"{channel} was resampled onto the mask's grid.")
                counts[sequence] += 1
                yield volume
        lesion.note(f"{self.basis_note} {', '.join(f'{count} of {name}' for name, count in counts.items())}.")

    def _default_channels(self, lesion: Lesion) -> Iterator[str]:
        if lesion.lacks:
            raise BctError(
                f"The case has no {' or '.join(lesion.lacks)}, which others have, so its signatures would not be "
                "comparable with theirs. Fill the sheet, or name the channels that all cases have in --channels."
            )
        for column in sorted(lesion.sequences):
            series, name = lesion.series(column), column.removeprefix("image_")
            if len(series.phases) == 1:
                yield name
            elif column == "image" and not series.b_values:
                yield from _KEY_PHASES[: 2 if choose_phases(lesion, self.options).late is None else 3]
            else:
                yield from (f"{name}:0", f"{name}:{len(series.phases) - 1}")

    def warm_up(self) -> None:
        with announce_compiling("mprad"):
            for dtype in (np.float32, np.float64):
                Mprad().extract(sample_lesion(dtype))

    def method(self) -> str:
        options = self.options
        channels = ", ".join(options.channels) or "the pre-contrast, early and late phases and all other sequences"
        return (
            f"Tissue signatures were formed from {channels}, each quantised to {options.bins} levels in the lesion. "
            "Their pooled first-order statistics, summed in-plane co-occurrence matrices and joint histogram "
            f"({f'{options.tspm_bins} levels a channel' if options.tspm_bins else 'coarsened to about 256 cells'}) "
            "gave the multiparametric radiomic features."
        )


def tspm_features(signatures: Array, bins: int) -> dict[str, float]:
    """The features of the joint histogram of channels × voxels levels, which count from 0."""
    cells: Ints = np.zeros(signatures.shape[1], dtype=np.intp)
    for channel in signatures:
        cells = _split_cells(cells, channel, bins)
    counts = np.bincount(cells)
    distinct = np.zeros((len(signatures), len(counts)), dtype=signatures.dtype)
    distinct[:, cells] = signatures
    distinct, counts = distinct[:, counts > 0], counts[counts > 0]
    shares = counts / counts.sum()

    def information(cells: Ints, first: int) -> float:
        """The alternating sum of the entropies of every subset that adds channels, from `first` on, to `cells`."""
        total = 0.0
        for channel in range(first, len(distinct)):
            finer = _split_cells(cells, distinct[channel], bins)
            total += _entropy(np.bincount(finer, shares)) - information(finer, channel + 1)
        return total

    few = len(signatures) <= _MOST_CHANNELS_FOR_INFORMATION
    return {
        "Entropy": _entropy(shares),
        "Uniformity": float(shares @ shares),
        "MutualInformation": information(np.zeros(len(shares), dtype=np.intp), 0) if few else np.nan,
        "SingletonShare": float(np.sum(counts == 1) / counts.sum()),
    }


def _split_cells(cells: Ints, channel: Array, bins: int) -> Ints:
    """Divide cells by one more channel. They are renumbered before their numbers can outgrow the voxels."""
    finer: Ints = cells * bins + channel
    return np.unique(finer, return_inverse=True)[1] if finer.max() > max(len(finer), _SIGNATURE_CELLS) else finer


def _entropy(shares: Array) -> float:
    present = shares[shares > 0]
    return float(present @ np.log2(1 / present))
