"""Class labels as people write them: indices, names of their own, or ImageNet's names and WordNet ids."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from aetlab.data.records import field_name
from aetlab.support import places
from aetlab.support.errors import AetlabError, refuse_any
from aetlab.support.files import read_text

IMAGENET_CLASSES = 1000


@functools.cache
def _imagenet_classes() -> dict[str, set[int]]:
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    classes: dict[str, set[int]] = {}
    for index, wordnet_id in enumerate(info.label_names()):
        description = info.index_to_description(index)
        for name in (wordnet_id, description, *description.split(",")):
            classes.setdefault(field_name(name), set()).add(index)
    return classes


@functools.cache
def imagenet_index(name: str) -> int | None:
    """None unless it names just one class."""
    indices = _imagenet_classes().get(field_name(name), set())
    return next(iter(indices)) if len(indices) == 1 else None


def is_wordnet_id(name: str) -> bool:
    return bool(re.fullmatch(r"n\d{8}", name))


def as_index(text: str) -> int | None:
    # Spreadsheets write 70 as 70.0, 70,0 or 7.0E+01.
    if re.fullmatch(r"\d+([.,]0{1,2}|(\.\d+)?[eE]\+?0?\d)?", text):
        number = float(text.replace(",", "."))
        return int(number) if number.is_integer() else None
    return None


def plain_name(name: str) -> str:
    """`Ankle_boot` and `ankle boot` are one class."""
    return " ".join(re.split(r"[\s_-]+", name.casefold()))


def read_labels(texts: set[str]) -> dict[str, tuple[int | None, str]]:
    """Each label's number and, unless the set has indices, its name. Each model finds its own class by the name."""
    indices = {text: as_index(text) for text in texts}
    numbers = {text: imagenet_index(text) if index is None else index for text, index in indices.items()}
    numeric = sum(bool(re.fullmatch(r"[-+\d.,eE]*\d", text)) for text in texts)
    if numeric and (None not in numbers.values() or 2 * numeric >= len(texts)):
        return {text: (number, "") for text, number in numbers.items()}
    spelling = {plain_name(text): text for text in sorted(texts, reverse=True)}
    if None in numbers.values():
        places_in_order = {name: place for place, name in enumerate(sorted(spelling.values()))}
        numbers = {text: places_in_order[spelling[plain_name(text)]] for text in texts}
    return {text: (number, spelling[plain_name(text)]) for text, number in numbers.items()}


def given_classes(classes: str | Path | Sequence[str | int] | None) -> tuple[str, ...]:
    """Names in the order of their indices: a list, `a,b`, or a text file with one on each line."""
    if classes is None:
        return ()
    if isinstance(classes, Path) or (isinstance(classes, str) and "," not in classes):
        path = Path(classes).expanduser()
        classes = read_text(path if path.exists() else places.project() / path).split("\n")
    names = tuple(
        filter(None, (str(each).strip() for each in (classes.split(",") if isinstance(classes, str) else classes)))
    )
    if len(names) < 2:
        raise AetlabError(f"`classes` needs two or more names, in the order of their indices, not {list(names)}.")
    return names


def checked_templates(templates: str | Sequence[str] | None) -> tuple[str, ...]:
    listed = tuple(
        each.replace("{name}", "{}") for each in ([templates] if isinstance(templates, str) else templates or ())
    )
    refuse_any([f"'{each}' has no {{}} for the class's name" for each in listed if "{}" not in each], "templates")
    return listed
