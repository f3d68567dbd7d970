"""pyradiomics' parameter files, checked. Settings keep pyradiomics' spelling, which is what users know."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
)

from bctk.errors import BctError, suggest
from bctk.imaging.shape import OPTIONAL_SHAPE_FEATURES, SHAPE_FEATURES
from bctk.imaging.texture import FEATURES, OPTIONAL_FEATURES
from bctk.imaging.texture.levels import MOST_LEVELS
from bctk.imaging.texture.regions import Weighting

S = TypeVar("S", bound="ImageSettings")

DEFAULT_BINS = 32
IMAGE_TYPES = (
    "Original", "Wavelet", "LoG", "Square", "SquareRoot", "Logarithm", "Exponential", "Gradient", "LBP2D", "LBP3D",
)  # fmt: skip
CLASSES = SHAPE_FEATURES | FEATURES
_OPTIONAL = OPTIONAL_SHAPE_FEATURES | OPTIONAL_FEATURES
_SECTIONS = ("setting", "voxelSetting", "imageType", "featureClass")
_INTERPOLATORS = (
    "NearestNeighbor", "Linear", "BSpline", "Gaussian", "LabelGaussian", "HammingWindowedSinc", "CosineWindowedSinc",
    "WelchWindowedSinc", "LanczosWindowedSinc", "BlackmanWindowedSinc",
)  # fmt: skip
# Features that pyradiomics still accepts by name but no longer computes, and what equals each.
_WITHDRAWN = {
    ("glcm", "Dissimilarity"): "glcm's DifferenceAverage",
    ("glcm", "Homogeneity1"): "glcm's Id",
    ("glcm", "Homogeneity2"): "glcm's Idm",
    ("glcm", "SumVariance"): "glcm's ClusterTendency",
    ("gldm", "GrayLevelNonUniformityNormalized"): "firstorder's Uniformity",
    ("gldm", "DependencePercentage"): "1",
}


class ImageSettings(BaseModel):
    """The settings that may differ between image types."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    binWidth: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 25.0
    binCount: Annotated[int, Field(gt=0, le=MOST_LEVELS)] | None = None
    distances: Annotated[tuple[Annotated[int, Field(gt=0, le=15)], ...], Field(min_length=1)] = (1,)
    force2D: bool = False
    force2Ddimension: Literal[0, 1, 2] | None = None
    voxelArrayShift: float = 0
    symmetricalGLCM: bool = True
    weightingNorm: Weighting | None = None
    gldm_a: NonNegativeInt = 0
    sigma: tuple[PositiveInt | PositiveFloat, ...] = ()  # 1 and 1.0 give different feature names.
    wavelet: str = "coif1"
    start_level: NonNegativeInt = 0
    level: PositiveInt = 1
    gradientUseSpacing: bool = True
    lbp2DRadius: PositiveFloat = 1
    lbp2DSamples: PositiveInt = 8
    lbp2DMethod: Literal["default", "ror", "uniform", "var"] = "uniform"
    lbp3DLevels: PositiveInt = 2
    lbp3DIcosphereRadius: PositiveFloat = 1
    lbp3DIcosphereSubdivision: NonNegativeInt = 1

    @field_validator("wavelet")
    @classmethod
    def _known_wavelet(cls, name: str) -> str:
        import pywt

        if name not in pywt.wavelist(kind="discrete"):
            raise ValueError(f"No such wavelet. {suggest(name, pywt.wavelist(kind='discrete'))}")
        return name


class Settings(ImageSettings):
    """Those, and the settings that apply before any filter or to voxel maps."""

    minimumROIDimensions: Literal[1, 2, 3] = 2
    minimumROISize: PositiveInt | None = None
    normalize: bool = False
    normalizeScale: PositiveFloat = 1
    removeOutliers: PositiveFloat | None = None
    resampledPixelSpacing: Annotated[tuple[NonNegativeFloat, ...], Field(min_length=2, max_length=3)] | None = None
    interpolator: str | Annotated[int, Field(ge=1, le=10)] | None = "sitkBSpline"
    padDistance: NonNegativeInt = 5
    preCrop: bool = False
    resegmentRange: Annotated[tuple[float, ...], Field(min_length=1, max_length=2)] | None = None
    resegmentMode: Literal["absolute", "relative", "sigma"] = "absolute"
    resegmentShape: bool = False
    kernelRadius: Annotated[int, Field(gt=0, le=50)] = 1
    maskedKernel: bool = True
    initValue: float = 0
    label: PositiveInt | None = None
    label_channel: NonNegativeInt = 0
    # What these four ask for is always so: masks are matched in physical space, the manifest records
    # provenance, and windows are measured in small batches.
    correctMask: bool = True
    geometryTolerance: PositiveFloat | None = None
    additionalInfo: bool = True
    voxelBatch: int = -1

    @field_validator("interpolator")
    @classmethod
    def _known_interpolator(cls, name: str | int | None) -> str | int | None:
        known = [f"sitk{kind}" for kind in _INTERPOLATORS]
        if isinstance(name, str) and name not in known:
            raise ValueError(f"No such interpolator. {suggest(name, known)}")
        return name


@dataclass(frozen=True)
class Parameters:
    settings: Settings
    image_types: Mapping[str, ImageSettings]
    classes: Mapping[str, tuple[str, ...]]
    """Each enabled class's features; shape classes included."""

    @property
    def texture(self) -> dict[str, tuple[str, ...]]:
        return {name: features for name, features in self.classes.items() if name in FEATURES}


def read_document(params: str | Path | Mapping[str, Any] | None) -> dict[str, dict[str, Any]]:
    """The four sections of a YAML or JSON file or a mapping, without blank settings. None means 32 bins."""
    content: Any = {"setting": {"binCount": DEFAULT_BINS}} if params is None else params
    if isinstance(params, str | Path):
        import yaml

        try:
            text = Path(params).read_bytes()
            content = yaml.safe_load(text)
            _refuse_repeats(yaml.compose(text, yaml.SafeLoader))
        except (OSError, yaml.YAMLError) as error:
            raise BctError(f"The parameter file {params} cannot be read: {' '.join(str(error).split())}") from None
    if not isinstance(content, Mapping):
        raise BctError(f"A parameter file has the sections {', '.join(_SECTIONS)}; {params} has none.")
    for name, section in content.items():
        if name not in _SECTIONS:
            raise BctError(f"The parameters have a section {name!r}, which is unknown. {suggest(str(name), _SECTIONS)}")
        _require_mapping(section, name)
    return {name: dict(content.get(name) or {}) for name in _SECTIONS}


def _refuse_repeats(node: Any) -> None:
    """YAML would keep the last of two equal keys and say nothing."""
    seen = set()
    for key, value in node.value if node is not None and node.id == "mapping" else ():
        if key.value in seen:
            raise BctError(f"The parameter file has `{key.value}` again on line {key.start_mark.line + 1}. Keep one.")
        seen.add(key.value)
        _refuse_repeats(value)


def parse(document: Mapping[str, Mapping[str, Any]]) -> Parameters:
    settings = _checked(Settings, {**document["setting"], **document["voxelSetting"]}, "setting")
    image_types = {}
    for name, own in (document["imageType"] or {"Original": None}).items():
        if name not in IMAGE_TYPES:
            raise BctError(f"There is no imageType {name!r}. {suggest(str(name), IMAGE_TYPES)}")
        _require_mapping(own, name)
        for key in (own or {}).keys() & Settings.model_fields.keys() - ImageSettings.model_fields.keys():
            raise BctError(
                f"`{key}` applies before any filter and would do nothing under {name}. Move it to `setting`."
            )
        shared = {key: getattr(settings, key) for key in settings.model_fields_set & ImageSettings.model_fields.keys()}
        image_types[name] = _checked(ImageSettings, shared | dict(own), name) if own else settings
    if "LoG" in image_types and not image_types["LoG"].sigma:
        raise BctError("The imageType LoG needs its widths in millimetres, such as `sigma: [1.0, 2.0, 3.0]`.")
    listed = document["featureClass"] or dict.fromkeys(CLASSES)
    return Parameters(settings, image_types, {name: _features(name, names) for name, names in listed.items()})


def _require_mapping(section: Any, name: str) -> None:
    if section is not None and not isinstance(section, Mapping):
        raise BctError(f"In the parameters, `{name}` must hold `name: value` lines; got {section!r}.")


def _checked(model: type[S], given: Mapping[str, Any], place: str) -> S:
    # A blank means the default, except that a blank interpolator turns resampling off.
    filled = {
        key: value
        for key, value in given.items()
        if value is not None or key == "interpolator" or key not in model.model_fields
    }
    try:
        return model.model_validate(filled)
    except ValidationError as errors:
        error = errors.errors()[0]
        name = str(error["loc"][0])
        if error["type"] == "extra_forbidden":
            raise BctError(
                f"There is no setting {name!r} (under {place}). {suggest(name, model.model_fields)}"
            ) from None
        reason = error["msg"].removeprefix("Value error, ")
        raise BctError(f"The setting {name} (under {place}) is {given.get(name)!r}. {reason.rstrip('.')}.") from None


def _features(family: str, names: Any) -> tuple[str, ...]:
    if family not in CLASSES:
        raise BctError(f"There is no featureClass {family!r}. {suggest(str(family), CLASSES)}")
    if not names:
        return CLASSES[family]
    if not isinstance(names, list | tuple):
        raise BctError(f"The featureClass {family} takes a list of features, or nothing for all; got {names!r}.")
    known = (*CLASSES[family], *_OPTIONAL.get(family, ()))
    for name in map(str, names):
        if (family, name) in _WITHDRAWN:
            raise BctError(
                f"pyradiomics has withdrawn {family}'s {name}, as it equals {_WITHDRAWN[family, name]}. Remove it."
            )
        if name not in known:
            raise BctError(f"{family} has no feature {name!r}. {suggest(name, known)}")
    return tuple(dict.fromkeys(names))
