"""What an attack's settings may be. Light enough to check arguments with."""

import re
import textwrap
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from aetlab.data.defences import parse_defence
from aetlab.models.names import parse_model_name
from aetlab.support.errors import AetlabError, unknown


def _number(value: Any) -> float:
    try:
        numerator, divided, denominator = str(value).partition("/")
        return float(Fraction(numerator) / Fraction(denominator if divided else 1))
    except ValueError, ZeroDivisionError:
        raise ValueError("write a number with a decimal point, or a fraction such as 8/255") from None


def _pixel_scale(value: float) -> float:
    if value >= 1:
        raise ValueError(f"pixels run from 0 to 1, so write {value:g}/255 for {value:g} grey levels")
    return value


def _visible(eps: float) -> float:
    if 0 < eps * 255 < 0.99:
        raise ValueError("saved images have 8 bits, so anything below 1/255 is lost")
    # 0.0313 means 8/255, and must not round down to 7/255.
    return round(eps * 255) / 255 if abs(eps * 255 - round(eps * 255)) < 0.025 else eps


def _sum_to_one(weights: tuple[float, ...]) -> tuple[float, ...]:
    if abs(sum(weights) - 1) > 1e-6:
        raise ValueError("the weights (clean, previous, final) must sum to 1")
    return weights


def checked_by(check: Callable[[str], object]) -> AfterValidator:
    """Accepts the names that `check` does not refuse."""

    def validate(name: Any) -> Any:
        try:
            if isinstance(name, str):
                check(name)
        except AetlabError as error:
            raise ValueError(error) from None
        return name

    return AfterValidator(validate)


def listed(value: Any) -> Any:
    """`a,b` on a command line, or one bare value, as a list."""
    if isinstance(value, str):
        return [part.strip() for part in value.strip("[]()").split(",") if part.strip()]
    return (
        value if value is None or isinstance(value, list | tuple | range | set) or hasattr(value, "tolist") else [value]
    )


Listed = BeforeValidator(listed)
Number = Annotated[float, BeforeValidator(_number), Field(ge=0)]
Share = Annotated[Number, Field(gt=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Eps = Annotated[Number, AfterValidator(_pixel_scale), AfterValidator(_visible)]
StepSize = Annotated[Number, Field(gt=0), AfterValidator(_pixel_scale)]
TextWeights = Annotated[tuple[Number, Number, Number], Listed, AfterValidator(_sum_to_one)]
RegionWeights = Annotated[tuple[Number, Number], Listed]
Precision = Literal["auto", "float32", "bfloat16", "int8"]
Triangle = Literal["none", "A", "B", "C", "D", "E", "F", "whole", "dra"]
ModelName = Annotated[str, checked_by(parse_model_name)]


class SharedSettings(BaseModel):
    """Those that a notebook gives to every attack that takes them. None leaves each attack its own default."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    eps: Eps | None = None
    steps: Annotated[Count, Field(le=10_000)] | None = None
    step_size: StepSize | None = None
    samples: Annotated[Count, Field(le=100)] | None = None
    substitutes: Literal["aligned", "released", "masked"] | None = None
    masked_lm: ModelName | None = None
    sep_token: bool | None = None
    antialias: bool | None = None
    foreground_model: ModelName | None = None
    precision: Precision | None = None
    compile: bool | None = None


class Settings(SharedSettings):
    """Each is described in docs/parameters.md."""

    triangle: Triangle | None = None
    clip_trials: bool | None = None
    scales: Annotated[tuple[Annotated[Number, Field(ge=0.1, le=4)], ...], Listed] | None = None
    noise: Annotated[Number, AfterValidator(_pixel_scale)] | None = None
    projection: Literal["auto", "none", "released", "mean", "paper"] | None = None
    corpus_share: Share | None = None
    text_weights: TextWeights | None = None
    words_searched: Count | None = None
    text_term: Number | None = None
    momentum: Number | None = None
    copies: Annotated[Count, Field(le=20)] | None = None
    damping: Annotated[Number, Field(le=1)] | None = None
    feature_term: Number | None = None
    smoothness_term: Number | None = None
    patch_share: Share | None = None
    norm_term: Number | None = None
    region_weights: RegionWeights | None = None
    phases: Literal["schedule", "random"] | None = None
    scale_step: bool | None = None
    swap_regions: bool | None = None
    crops: Annotated[Count, Field(le=100)] | None = None
    crop_area: Annotated[tuple[Share, Share], Listed] | None = None
    image_term: Number | None = None
    rivals: Annotated[int, Field(ge=0, le=1000)] | None = None
    queries: Annotated[Count, Field(le=1_000_000)] | None = None
    repeats: Annotated[Count, Field(le=1000)] | None = None
    through: Annotated[str, checked_by(lambda name: name == "none" or parse_defence(name))] | None = None


def _brief(value: object) -> str:
    return textwrap.shorten(repr(value), 200)


def validated[Checked: BaseModel](schema: type[Checked], values: Mapping[str, Any], where: str) -> Checked:
    """Check values against a schema, with every problem and its fix in one message."""
    try:
        return schema.model_validate(dict(values))
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            key = problem["loc"][0] if problem["loc"] else ""
            if problem["type"] in ("extra_forbidden", "invalid_key"):
                lines.append(str(unknown("parameter", key, schema.model_fields)))
            else:
                given = re.sub(r"://\S+", "://…", _brief(problem["input"]))  # An address may hold a key.
                lines.append(f"{key} = {given}: {problem['msg'].removeprefix('Value error, ')}")
        raise AetlabError(f"{where}: " + "\n  ".join(lines)) from None
