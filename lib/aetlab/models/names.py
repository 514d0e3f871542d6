"""What a model's name means. Light enough to check arguments with."""

from aetlab.errors import unknown

NAMED = {
    "clip-vit-b16": "open_clip:hf-hub:timm/vit_base_patch16_clip_224.openai",
    "clip-vit-b32": "open_clip:hf-hub:timm/vit_base_patch32_clip_224.openai",
    "clip-rn101": "open_clip:hf-hub:timm/resnet101_clip.openai",
    "siglip-b16": "hf:google/siglip-base-patch16-224",
    "albef": "albef:albef_flickr.pth",
    "albef-coco": "albef:albef_mscoco.pth",
    "tcl": "tcl:tcl_flickr.pth",
    "tcl-coco": "tcl:tcl_mscoco.pth",
}
TINY = ("tiny-clip", "tiny-siglip", "tiny-albef", "tiny-bert", "tiny-vit", "tiny-resnet", "tiny-dino")
SCHEMES = ("open_clip", "hf", "timm", "albef", "tcl")


def parse_model_name(name: str) -> tuple[str, str]:
    """The loader's scheme and what it is to load."""
    if name in TINY:
        return "tiny", name
    scheme, _, what = NAMED.get(name, name).partition(":")
    if scheme not in SCHEMES or not what:
        hint = "Any other is open_clip:ARCH/TAG, hf:REPO_OR_FOLDER, timm:NAME, albef:FILE or tcl:FILE."
        raise unknown("model", name, NAMED, hint)
    return scheme, what


def tuned_for(name: str, data: str) -> str:
    """ALBEF and TCL have a checkpoint for each of the paper's sets."""
    return f"{name}-coco" if data == "coco" and f"{name}-coco" in NAMED else name
