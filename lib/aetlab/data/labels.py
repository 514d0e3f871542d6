"""Class labels: indices as they are, and ImageNet's WordNet ids and names as their index."""

import functools
import re

from aetlab.data.records import field_name
from aetlab.support.errors import AetlabError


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


def class_index(label: object) -> int:
    text = str("" if label is None else label).strip()
    if not text:
        raise AetlabError("has neither a caption nor a label")
    # Spreadsheets write 70 as 70.0, 70,0 or 7.0E+01.
    if (
        re.fullmatch(r"\d+([.,]0{1,2}|(\.\d+)?[eE]\+?0?\d)?", text)
        and (number := float(text.replace(",", "."))).is_integer()
    ):
        return int(number)
    indices = _imagenet_classes().get(field_name(text), set())
    if len(indices) != 1:
        raise AetlabError(f"has the label '{text}', which is no class index and names no one ImageNet class")
    return next(iter(indices))
