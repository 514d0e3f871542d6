"""What a service might do to an upload before its model sees it. Each keeps the image's size."""

import io
from dataclasses import dataclass

from PIL import Image, ImageFilter

from aetlab.support.errors import AetlabError

# The least and the most of JPEG's quality, the scale to shrink to and back from, and the blur's sigma in pixels.
STRENGTHS = {"jpeg": (1, 100), "resize": (0.05, 1), "blur": (0, 20)}


@dataclass(frozen=True)
class Defence:
    kind: str
    strength: float

    def __call__(self, image: Image.Image) -> Image.Image:
        if self.kind == "jpeg":
            image.save(buffer := io.BytesIO(), "JPEG", quality=round(self.strength))
            return Image.open(buffer).convert("RGB")
        if self.kind == "blur":
            return image.filter(ImageFilter.GaussianBlur(self.strength))
        width, height = (max(1, round(self.strength * side)) for side in image.size)
        return image.resize((width, height), Image.Resampling.BICUBIC).resize(image.size, Image.Resampling.BICUBIC)


def parse_defence(name: str) -> Defence:
    kind, _, strength = name.lower().partition(":")
    try:
        least, most = STRENGTHS[kind.strip()]
        if least <= float(strength) <= most:
            return Defence(kind.strip(), float(strength))
    except KeyError, ValueError:
        pass
    known = ", ".join(f"{kind}:{least:g} to {most:g}" for kind, (least, most) in STRENGTHS.items())
    raise AetlabError(f"Unknown defence '{name}'. Choose from {known}, as in jpeg:75.")
