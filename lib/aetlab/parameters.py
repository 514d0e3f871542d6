"""The notebooks' parameters, checked before a kernel starts and again inside it."""

import itertools
import re
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from aetlab.data.defences import parse_defence
from aetlab.models.names import is_hosted, member_names, parse_hosted_name, parse_model_name
from aetlab.recipes import recipe
from aetlab.settings import (
    Count,
    Eps,
    Listed,
    ModelName,
    Number,
    RegionWeights,
    Share,
    SharedSettings,
    SourceName,
    StepSize,
    TextWeights,
    Triangle,
    checked_by,
    validated,
)


def _describer_name(name: str) -> object:
    return parse_hosted_name(name) if is_hosted(name) else parse_model_name(name)


def _distinct(values: list[Any]) -> list[Any]:
    if not values or len(set(values)) < len(values):
        raise ValueError("list one or more, each once")
    return values


Distinct = AfterValidator(_distinct)
AttackName = Annotated[str, checked_by(recipe)]
Describer = Annotated[str, checked_by(_describer_name)]


class Common(SharedSettings):
    """What every notebook understands, whether or not its parameters cell names it."""

    profile: str = "demo"
    data: str = "demo"
    images: str | None = None
    sources: Annotated[list[SourceName], Listed, Distinct] = ["clip-vit-b32"]
    targets: Annotated[list[ModelName], Listed, Distinct] = ["clip-vit-b32", "clip-vit-b16", "siglip-b16"]
    limit: Count | None = None
    source_limits: dict[SourceName, Count] = {}
    offset: Annotated[int, Field(ge=0)] = 0
    seeds: Annotated[list[int], Listed, Distinct] = [0]
    baseline: Literal["framed", "original"] = "framed"
    workers: Count | None = None
    scheduler: str | None = None
    verdicts: bool = False
    check_counts: bool = False

    @field_validator("targets")
    @classmethod
    def _has_a_black_box(cls, targets: list[str], info: ValidationInfo) -> list[str]:
        if (sources := info.data.get("sources")) and all(set(targets) <= set(member_names(s)) for s in sources):
            raise ValueError("the notebooks study transfer, so add a target that is not the source")
        return targets


class Parameters(Common):
    """Also those of particular notebooks, whose defaults are in their parameters cells."""

    attacks: Annotated[list[AttackName], Listed] = []
    more_data: Annotated[list[str], Listed] = []
    example_data: str | None = "demo"
    examples: Annotated[Count, Field(le=20)] = 3
    ablation_sources: Annotated[list[SourceName], Listed] = []
    ablation_limit: Count | None = None
    ablation_steps: Count | None = None
    ablation_step_size: StepSize | None = None
    triangles: Annotated[list[Triangle], Listed] = []
    beta: Annotated[Number, Field(le=1)] = 0
    gamma: Annotated[Number, Field(le=1)] = 0
    curvature: Annotated[Number, Field(gt=0)] = 1
    corpus_shares: Annotated[list[Share], Listed] = []
    projections: Annotated[list[Literal["mean", "paper"]], Listed] = []
    text_weightings: list[TextWeights] = []
    region_weightings: list[RegionWeights] = []
    captioner: Describer = ""
    caption_data: str = "demo"
    require_metrics: bool = False
    grounder: ModelName = ""
    grounding_data: str = "demo"
    llms: Annotated[list[Describer], Listed, Distinct] = []
    judge: ModelName = ""
    sample_counts: Annotated[list[Count], Listed] = []
    model: ModelName = ""
    surrogate: SourceName | None = None
    main_attack: AttackName = "swift"
    budgets: Annotated[list[Eps], Listed, Distinct] = []
    step_counts: Annotated[list[Count], Listed] = []
    defences: Annotated[list[Annotated[str, checked_by(parse_defence)]], Listed] = []


def _is_plain(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float)


def _just_assigned(history: Sequence[str]) -> set[str]:
    """The names that the cells from the parameters cell up to this one have set, if it has just run."""
    names: set[str] = set()
    for cell in itertools.takewhile(lambda cell: "Study(" not in cell, reversed(history[:-1])):
        names.update(re.findall(r"^(\w+) *=", cell, re.MULTILINE))
        if "profile" in names:
            return names
    return set()


def from_notebook(namespace: MutableMapping[str, Any], first_time: bool) -> Parameters:
    """Check a notebook's variables, and put the checked values back, so that "8/255" becomes a number.

    A plain variable above the set-up cell must be a parameter. Once the cells below it have run and left
    variables of their own, only IPython's history tells which those are.
    """
    known = Parameters.model_fields
    above = namespace if first_time else _just_assigned(namespace.get("In", ()))
    strays = [
        name
        for name, value in namespace.items()
        if name in above and name not in (*known, "In", "Out") and name[0] != "_" and _is_plain(value)
        if not name.isupper() or name.lower() in known
    ]
    values: Mapping[str, Any] = {name: namespace[name] for name in known if name in namespace}
    # Strays are dropped, or the corrected cell would be refused for what the wrong one left behind.
    parameters = validated(Parameters, {**values, **{name: namespace.pop(name) for name in strays}}, "Parameters")
    namespace.update({name: getattr(parameters, name) for name in values})
    return parameters
