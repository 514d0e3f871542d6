"""The parameters that all notebooks share. Any other variable is the notebook's own affair."""

import contextlib
import difflib
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictInt, ValidationInfo, field_validator

from aetlab.attacks.settings import Count, Listed, SharedSettings, checked_by, validated
from aetlab.models.names import is_hosted, member_names, parse_hosted_name, parse_model_name
from aetlab.runs.job import DataLike
from aetlab.support.errors import AetlabError

LIKENESS = 0.8
_OTHER_NAMES = {"epsilon": "eps", "num_steps": "steps", "dataset": "data"}


def _distinct(values: list[Any]) -> list[Any]:
    if not values or any(values.count(value) > 1 for value in values):
        raise ValueError("list one or more, each once")
    return values


def _target_name(name: str) -> object:
    return parse_hosted_name(name) if is_hosted(name) else parse_model_name(name)


Distinct = AfterValidator(_distinct)


class Scope(BaseModel):
    """What a sweep runs on. Models may be names, modules or loaded models, and a variant may choose its own."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    data: Any = "demo"
    images: Any = None
    sources: Annotated[list[Annotated[Any, checked_by(member_names)]], Listed, Distinct] = ["clip-vit-b32"]
    targets: Annotated[list[Annotated[Any, checked_by(_target_name)]], Listed, Distinct] = [
        "clip-vit-b32",
        "clip-vit-b16",
        "siglip-b16",
    ]
    limit: Count | None = None
    offset: Annotated[int, Field(ge=0)] = 0
    seeds: Annotated[list[int], Listed, Distinct] = [0]
    baseline: Literal["framed", "original"] = "framed"
    judge: Annotated[Any, checked_by(parse_model_name)] = "clip-vit-b16"
    classes: str | Path | list[str | StrictInt] | None = None
    templates: str | list[str] | None = None

    @field_validator("data", "images")
    @classmethod
    def _is_a_place(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, DataLike) and (value is not None or info.field_name == "data"):
            raise ValueError("give a name or a path, or rename this variable")
        return value


class Shared(Scope, SharedSettings):
    """What every notebook understands, whether or not its parameters cell names it."""

    source_limits: dict[Annotated[str, checked_by(member_names)], Count] = {}
    workers: Count | None = None
    scheduler: str | None = None
    verdicts: bool = False
    check_counts: bool = False
    require_metrics: bool = False

    @field_validator("targets")
    @classmethod
    def _has_a_black_box(cls, targets: list[Any], info: ValidationInfo) -> list[Any]:
        members = [member_names(each) if isinstance(each, str) else [each] for each in info.data.get("sources", ())]
        if members and all(target in its for its in members for target in targets):
            raise ValueError("the notebooks study transfer, so add a target that is not the source")
        return targets


def shared_in(variables: Mapping[str, Any], where: str = "Parameters") -> Shared:
    return validated(Shared, {name: variables[name] for name in Shared.model_fields if name in variables}, where)


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(isinstance(each, str | int | float) for each in value)
    return value is None or isinstance(value, str | int | float)


def _meant_as(name: str, value: object) -> str | None:
    """The shared parameter that this variable is nearly called, if its value would suit that parameter."""
    if name in Shared.model_fields or name.startswith("_") or not _is_plain(value):
        return None
    plain = _OTHER_NAMES.get(name, name.lower())
    alike = [each for each in Shared.model_fields if each[0] == plain[0]]  # `examples` is no slip for `samples`.
    shuffled = [each for each in alike if sorted(each) == sorted(plain)]
    close = shuffled or difflib.get_close_matches(plain, alike, 1, LIKENESS)
    if close and not re.match(rf"{close[0]}[\d_]", name):  # `eps2` and `limit_b` are second values, and no slips.
        with contextlib.suppress(AetlabError):
            validated(Scope if close[0] in Scope.model_fields else Shared, {close[0]: value}, name)
            return close[0]
    return None


def refuse_near_misses(variables: Mapping[str, Any], singular_of: Collection[str]) -> None:
    """`limt = 2` would leave `limit` as it was, with no sign.

    A singular such as `seed` is as likely to be a loop's variable. It is refused only for the parameters in
    `singular_of`, and then only if its value is not among theirs.
    """
    for name, value in variables.items():
        meant = _meant_as(name, value)
        if meant == f"{name}s" and (meant not in singular_of or _is_among(value, getattr(shared_in(variables), meant))):
            continue
        if meant:
            raise AetlabError(
                f"'{name}' is not a parameter. Did you mean '{meant}'? Correct or rename it, and run `del {name}`."
            )


def _is_among(value: object, values: object) -> bool:
    return isinstance(values, list) and value in values
