"""The settings in words, for a manuscript's methods."""

from collections.abc import Iterable, Iterator, Sequence

from bctk_plugins.radiomics.engine import Engine
from bctk_plugins.radiomics.parameters import ImageSettings, Parameters
from bctk_plugins.radiomics.reference import Pyradiomics


def describe(engine: Engine, phases: Sequence[str], sequences: Sequence[str], rings_mm: Sequence[float]) -> str:
    parameters = engine.parameters
    software = "pyradiomics" if isinstance(engine, Pyradiomics) else "bct, following the definitions of pyradiomics"
    classes = _listed(dict.fromkeys(name.removesuffix("2D") for name in parameters.classes))
    sentences = [f"Radiomic features ({classes}) were computed with {software}."]
    if tuple(sequences) != ("image",):
        sentences.append(f"Sequences: {_listed(sequences)}.")
    named = ["the first after contrast, or the only one" if phase == "auto" else phase for phase in phases]
    sentences.append(f"Phases: {'; '.join(named)}.")
    if steps := list(_preparation(parameters)):
        sentences.append(f"Images were {_listed(steps)}.")
    if parameters.texture:
        images = [f"{kind} ({', '.join(_details(kind, own))})" for kind, own in parameters.image_types.items()]
        sentences.append(f"Image types: {_listed(images)}.")
    if rings_mm:
        sentences.append(
            f"Rings of {_listed(f'{width:g}' for width in rings_mm)} mm around the lesion were also measured."
        )
    return " ".join(sentences)


def _preparation(parameters: Parameters) -> Iterator[str]:
    settings = parameters.settings
    if settings.normalize:
        clipped = f", clipped at {settings.removeOutliers:g} SD" if settings.removeOutliers else ""
        yield f"normalised to z-scores (scale {settings.normalizeScale:g}{clipped})"
    if settings.resampledPixelSpacing and settings.interpolator:
        size = " × ".join(f"{step:g}" if step else "native" for step in settings.resampledPixelSpacing)
        yield f"resampled to {size} mm (interpolator {str(settings.interpolator).removeprefix('sitk')})"
    if settings.resegmentRange:
        yield f"resegmented to the {settings.resegmentMode} range {list(settings.resegmentRange)}"


def _details(kind: str, settings: ImageSettings) -> Iterator[str]:
    if kind == "Wavelet":
        yield f"{settings.wavelet}, {settings.level} level{'s' * (settings.level > 1)}"
    if kind == "LoG":
        yield f"σ = {_listed(f'{sigma:g}' for sigma in settings.sigma)} mm"
    yield f"{settings.binCount} bins" if settings.binCount else f"bin width {settings.binWidth:g}"
    if settings.force2D:
        yield "within slices"
    if settings.distances != (1,):
        yield f"distances {_listed(map(str, settings.distances))}"
    if settings.weightingNorm:
        yield f"directions merged with weighting {settings.weightingNorm}"


def _listed(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last
