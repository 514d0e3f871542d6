"""What a model's name means. Light enough to check arguments with."""

import re
from pathlib import Path
from typing import NamedTuple

from aetlab.support.errors import AetlabError, unknown

NAMED = {
    "clip-vit-b16": "open_clip:hf-hub:timm/vit_base_patch16_clip_224.openai",
    "clip-vit-b32": "open_clip:hf-hub:timm/vit_base_patch32_clip_224.openai",
    "clip-rn50": "open_clip:hf-hub:timm/resnet50_clip.openai",
    "clip-rn101": "open_clip:hf-hub:timm/resnet101_clip.openai",
    "siglip-b16": "hf:google/siglip-base-patch16-224",
    "albef": "albef:albef_flickr.pth",
    "albef-coco": "albef:albef_mscoco.pth",
    "albef-refcoco": "albef:albef_refcoco.pth",
    "tcl": "tcl:tcl_flickr.pth",
    "tcl-coco": "tcl:tcl_mscoco.pth",
}
TINY = (
    "tiny-clip",
    "tiny-siglip",
    "tiny-albef",
    "tiny-bert",
    "tiny-vit",
    "tiny-resnet",
    "tiny-dino",
    "tiny-smolvlm",
    "random-clip-vit-b16",
    "random-albef",
)


class Family(NamedTuple):
    """How the models with one prefix are found and built."""

    loader: str  # The module beside this one whose `build` takes what was found.
    task: str | None  # None if only the model itself can tell.
    form: str  # What follows the prefix.
    weights: tuple[str, ...] = ()  # The files that a folder or a hub repository may hold them in, the best first.
    config: str = "config.json"


FAMILIES = {
    "open_clip": Family(
        "clip", "retrieval", "ARCH/TAG", ("open_clip_*.safetensors", "open_clip_*.bin"), "open_clip_config.json"
    ),
    "hf": Family("hf", None, "REPO_OR_FOLDER", ("model*.safetensors", "pytorch_model*.bin")),
    "timm": Family("classifier", "classification", "NAME", ("model.safetensors", "pytorch_model.bin")),
    "albef": Family("albef", "retrieval", "FILE"),
    "tcl": Family("albef", "retrieval", "FILE"),
}
OTHER_NAMES = ", ".join(f"{prefix}:{family.form}" for prefix, family in FAMILIES.items())


def base_and_tuned(name: str) -> tuple[str, str | None]:
    """`clip-vit-b32+tower.pt` is an open_clip model, with the weights of that file over its own."""
    base, _, file = name.partition("+")
    is_clip = NAMED.get(base, base).startswith("open_clip:") and not Path(name.partition("/")[2]).expanduser().is_file()
    return (base, file) if is_clip and file.endswith((".pt", ".pth", ".bin", ".safetensors")) else (name, None)


def parse_model_name(name: str) -> tuple[str, str]:
    """The loader's scheme and what it is to load."""
    name = base_and_tuned(name)[0]
    if name in TINY:
        return "tiny", name
    scheme, _, what = NAMED.get(name, name).partition(":")
    if scheme not in FAMILIES or not what:
        raise unknown("model", name, NAMED, f"Any other is one of {OTHER_NAMES}.")
    return scheme, what


def _split(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()] or [names]


def member_names(names: str) -> list[str]:
    """`a,b` as checked names. As a source, that is an ensemble."""
    for name in (members := _split(names)):
        parse_model_name(name)
    return members


def task_by_name(names: str) -> str | None:
    """None for a transformers model, whose name does not tell."""
    scheme, what = parse_model_name(member_names(names)[0])
    if scheme == "tiny":
        return "classification" if what in ("tiny-vit", "tiny-resnet") else "retrieval"
    return FAMILIES[scheme].task


def tuned_for(names: str, data: str) -> str:
    """ALBEF and TCL have a checkpoint for each of the paper's sets."""
    return ",".join(f"{name}-coco" if data == "coco" and f"{name}-coco" in NAMED else name for name in _split(names))


def is_hosted(name: str) -> bool:
    return name.startswith(("openai:", "anthropic:"))


def parse_hosted_name(name: str) -> tuple[str, str, str | None]:
    """The provider, its model, and another server's address if one is given."""
    parts = re.fullmatch(r"(openai|anthropic):([^@\s]+)(?:@(https?://[^@?#\s]+))?", name)
    if not parts:  # Not quoted, in case it holds a key.
        raise AetlabError("A hosted model is openai:MODEL or anthropic:MODEL, with @URL (and no key in it) if needed.")
    return parts[1], parts[2], parts[3]
