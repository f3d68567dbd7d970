"""The `radiomics` case extractor: which images, which regions, and which engine."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, FilePath, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from bctk.imaging.compiled import announce_compiling
from bctk.imaging.resample import describe_grid, resample, same_grid
from bctk.imaging.volume import bounding_region
from bctk.plugin import BctError, CaseExtractor, Lesion, Options, Runtime, Volume
from bctk_plugins.radiomics.engine import Engine
from bctk_plugins.radiomics.parameters import IMAGE_TYPES, parse, read_document
from bctk_plugins.radiomics.reference import Pyradiomics
from bctk_plugins.radiomics.summary import describe

EngineName = Literal["bct", "pyradiomics"]
Filter = Literal["wavelet", "log", "square", "squareroot", "logarithm", "exponential", "gradient", "lbp2d"]
_DEFAULT_SIGMAS_MM = (1.0, 2.0, 3.0)


class RadiomicsOptions(Options):
    params: FilePath | None = None
    """A pyradiomics parameter file. The flags below override it. Without one, there are 32 bins."""
    engine: EngineName = "bct"
    """What computes the features: the built-in engine, or the pyradiomics package."""
    phases: Annotated[tuple[str, ...], Field(min_length=1)] = ("auto",)
    """Phases of `image`: auto (the first after contrast), all, numbers from 0, or subtractions such as 1-0."""
    sequences: Annotated[tuple[str, ...], Field(min_length=1)] = ("image",)
    """Sheet columns to measure, such as image,t2,adc; or all."""
    bins: PositiveInt | None = None
    """A fixed number of grey levels between the lesion's extremes."""
    bin_width: PositiveFloat | None = None
    """A fixed width of grey level, for images with an absolute scale."""
    filters: tuple[Filter, ...] = ()
    """Filtered images to add: wavelet, log, square, squareroot, logarithm, exponential, gradient, lbp2d."""
    sigmas: tuple[PositiveFloat, ...] = ()
    """Widths of the Laplacian of Gaussian (log) in millimetres; 1, 2 and 3 if not given."""
    classes: tuple[str, ...] = ()
    """Only these of shape, firstorder, glcm, gldm, glrlm, glszm and ngtdm; or single features, as glcm_Contrast."""
    resample_mm: Annotated[tuple[NonNegativeFloat, ...], Field(max_length=3)] = ()
    """Voxel size to resample to: one value, or x,y,z, where 0 keeps an axis."""
    normalize: bool | None = None
    """Replace intensities by z-scores over the whole image."""
    force_2d: bool | None = None
    """Take neighbours only within slices."""
    rings_mm: tuple[PositiveFloat, ...] = ()
    """Also measure the tissue within each of these distances of the lesion."""
    map_radius: PositiveInt | None = None
    """For --maps, the voxels from a window's centre to its side; 1 if not given."""

    @model_validator(mode="after")
    def _one_binning(self) -> "RadiomicsOptions":
        if self.bins and self.bin_width:
            raise ValueError("Give --bins or --bin-width, not both")
        return self


class Radiomics(CaseExtractor):
    """Shape, intensity and texture features, with pyradiomics' names and values.

    By default: 107 features (102 for a 2D image) of the first image after contrast, at 32 grey levels.
    """

    options: RadiomicsOptions
    packages = ("numba", "SimpleITK", "PyWavelets", "scikit-image", "pyradiomics-bhklab", "pyradiomics")

    def __init__(self, runtime: Runtime | None = None, /, **options: Any) -> None:
        super().__init__(runtime, **options)
        self.engine = make_engine(self.options.engine, _with_flags(read_document(self.options.params), self.options))
        self.default_label = self.engine.parameters.settings.label

    def extract(self, lesion: Lesion) -> Mapping[str, float]:
        features: dict[str, float] = {}
        for number, (prefix, image, mask) in enumerate(self._regions(lesion)):
            # The lesion has one shape, however many images and rings are measured.
            for name, value in self.engine.features(image, mask, lesion, shape=not number).items():
                features[name if name.startswith("original_shape") else prefix + name] = value
        return features

    def maps(self, lesion: Lesion) -> Iterator[tuple[str, Volume]]:
        if not self.engine.parameters.texture:
            raise BctError("Shape has no voxel-wise maps. Enable another feature class, or leave out --maps.")
        for prefix, image, mask in self._regions(lesion):
            yield from ((prefix + name, found) for name, found in self.engine.maps(image, mask, lesion))

    def warm_up(self) -> None:
        if self.options.engine != "bct":
            return
        with announce_compiling("radiomics"):
            for dtype in (np.float32, np.float64):
                image = Volume(np.arange(64, dtype=dtype).reshape(4, 4, 4))
                make_engine("bct", read_document(None)).features(image, image.with_array(image.array > 0), Lesion({}))

    def method(self) -> str:
        return describe(self.engine, self.options.phases, self.options.sequences, self.options.rings_mm)

    def _regions(self, lesion: Lesion) -> Iterator[tuple[str, Volume, Volume]]:
        """A prefix for the features' names, an image and a mask, starting with the lesion's own."""
        masks = {"": lesion.mask}
        for width in self.options.rings_mm:
            from bctk.imaging.morphology import ring

            masks[f"ring{width:g}mm_"] = around = ring(lesion.mask, width)
            if not around.array.any():
                raise BctError(f"No voxel lies within {width:g} mm of the lesion. Widen the ring beyond one voxel.")
        for prefix, image in self._images(lesion):
            for part, mask in masks.items():
                if not same_grid(mask, image):
                    lesion.note(f"The mask was resampled onto the grid of {prefix.rstrip('_') or 'the sequence'}.")
                    mask = mask_on(image, mask, whole=not part)
                yield prefix + part, image, mask

    def _images(self, lesion: Lesion) -> Iterator[tuple[str, Volume]]:
        """Names depend on the options alone, so that every case of a cohort has the same ones."""
        sequences, phases = self.options.sequences, self.options.phases
        several = len(sequences) > 1 or "all" in sequences
        chosen = lesion.sequences if "all" in sequences else sequences
        for sequence in sorted(chosen, key=lambda name: name != "image"):  # The shape is taken on the first's grid.
            name = sequence.removeprefix("image_")
            if several and f"image_{name}" in lesion.lacks:
                lesion.note(f"The case has no image_{name}; its features are blank.")
                continue
            if several and name != "image":
                yield f"{name}_", lesion.image("auto", sequence)
                continue
            every = [str(number) for number in range(len(lesion.series(sequence).phases))]
            for phase in dict.fromkeys(one for asked in phases for one in (every if asked == "all" else [asked])):
                named = phase != "auto" and (len(phases) > 1 or "all" in phases)
                yield f"phase{phase.replace('-', 'minus')}_" * named, lesion.image(phase, sequence)


def make_engine(name: EngineName, document: Mapping[str, Mapping[str, Any]], strict: bool = True) -> Engine:
    if name not in ("bct", "pyradiomics"):
        raise BctError(f"The engine is bct or pyradiomics; got {name!r}.")
    engine = (Engine if name == "bct" else Pyradiomics)(parse(document), strict)
    if engine.parameters.settings.label_channel:
        raise BctError(
            "`label_channel` is not supported. Choose the segment by its name in the sheet's `label` column."
        )
    engine.check()
    return engine


def mask_on(image: Volume, mask: Volume, whole: bool = True) -> Volume:
    """A mask moved onto an image's grid, which must hold all of it if `whole`."""
    box = mask.crop(bounding_region(mask.array))
    covered = resample(image.with_array(np.broadcast_to(True, image.array.shape)), box).array[box.array]
    moved = resample(box, image)
    if (whole and not covered.all()) or not moved.array.any():
        raise BctError(
            f"The image holds {covered.mean():.0%} of the mask, in {np.count_nonzero(moved.array)} voxels. The image "
            f"has {describe_grid(image)}; the lesion has {describe_grid(box)}. Check that the two are aligned."
        )
    return moved


def _with_flags(document: dict[str, dict[str, Any]], options: RadiomicsOptions) -> dict[str, dict[str, Any]]:
    spacing = options.resample_mm * 3 if len(options.resample_mm) == 1 else options.resample_mm
    flags = {
        "binCount": options.bins,
        "binWidth": options.bin_width,
        "sigma": options.sigmas or None,
        "resampledPixelSpacing": spacing or None,
        "normalize": options.normalize,
        "force2D": options.force_2d,
        "kernelRadius": options.map_radius,
    }
    flags = {key: value for key, value in flags.items() if value is not None}
    replaced = {*flags, "binCount"} if options.bin_width else set(flags)
    kinds = document["imageType"] or {"Original": None}
    for section in (document["setting"], document["voxelSetting"], *kinds.values()):
        for key in replaced if isinstance(section, dict) else ():
            section.pop(key, None)
    document["setting"] |= flags

    for kind in IMAGE_TYPES:
        if kind.lower() in options.filters or (kind == "LoG" and options.sigmas):
            needs_sigma = kind == "LoG" and not document["setting"].get("sigma")
            kinds[kind] = kinds.get(kind) or ({"sigma": _DEFAULT_SIGMAS_MM} if needs_sigma else None)
    classes: dict[str, list[str]] = {}
    for entry in options.classes:
        family, _, feature = entry.partition("_")
        classes[family] = [] if family in options.classes else [*classes.get(family, []), feature]
    return document | {"imageType": kinds, "featureClass": classes or document["featureClass"]}
