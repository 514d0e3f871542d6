"""The ways of reading an image file as 8-bit RGB."""

import io

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

VIEWER = "viewer"  # Turned upright, over white, and in sRGB.
UNMANAGED = "unmanaged"  # The same, but with its colour profile ignored.
PLAIN = "plain"  # Pillow's `convert`, as the benchmarks' own code reads them.


def _profile(file: Image.Image) -> ImageCms.ImageCmsProfile | None:
    """None if its colours are sRGB already. Viewers ignore a profile that is damaged or of another kind."""
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(file.info.get("icc_profile") or b""))
    except OSError:
        return None
    space = {"RGB": "RGB", "RGBA": "RGB", "P": "RGB", "CMYK": "CMYK", "L": "GRAY", "LA": "GRAY"}.get(file.mode)
    is_srgb = "srgb" in (profile.profile.profile_description or "").lower().split()[:1]
    return profile if profile.profile.xcolor_space.strip() == space and not is_srgb else None


def _orientation(file: Image.Image) -> int:
    return 1 if file.format == "TIFF" else file.getexif().get(ExifTags.Base.Orientation, 1)  # Pillow turns a TIFF.


def size(file: Image.Image, reading: str) -> tuple[int, int]:
    return (file.height, file.width) if reading != PLAIN and _orientation(file) in (5, 6, 7, 8) else file.size


def _has_32_bits(file: Image.Image) -> bool:
    return file.mode == "I" and file.format == "TIFF"


def matters(file: Image.Image, reading: str) -> bool:
    """Whether that reading may differ from the unmanaged one."""
    if reading == PLAIN:
        return _orientation(file) != 1 or file.has_transparency_data or file.mode.startswith(("I", "F"))
    return reading == VIEWER and (_has_32_bits(file) or _profile(file) is not None)


def as_rgb(file: Image.Image, reading: str) -> Image.Image:
    if reading == PLAIN:
        return file.convert("RGB")
    image = ImageOps.exif_transpose(file)
    if image.mode.startswith(("I", "F")):  # `convert` would clip them.
        values = np.asarray(image, dtype=np.float32)
        whites = (
            [1, 255] if image.mode == "F" else [255, 65535] if reading == VIEWER and _has_32_bits(file) else [65535]
        )
        white = next((each for each in whites if values.max() <= each), whites[-1])
        return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8)).convert("RGB")
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    if reading == VIEWER and (profile := _profile(file)):
        colours = image.convert({"CMYK": "CMYK", "L": "L", "LA": "L"}.get(image.mode, "RGB"))
        image = ImageCms.profileToProfile(colours, profile, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
    if alpha:  # Or hidden pixels would show.
        image = image.convert("RGBA")
        image.putalpha(alpha)
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image.convert("RGB")
