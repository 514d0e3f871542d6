"""Photos as people have them, turned into the 8-bit RGB squares that models take."""

import functools
import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from aetlab.data import viewing
from aetlab.support.errors import AetlabError
from aetlab.support.hashing import digest, file_digest

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM")
SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif", ".ppm")
MOST_PIXELS = 250_000_000
WIDEST_ASPECT = 16
PHOTOS_REMEMBERED = 100_000

# Pillow's own limit would turn away the 200-megapixel photos of recent phones.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)


@dataclass(frozen=True)
class Frame:
    """How a model squares a photo: by a centre crop of `size`, or by squashing the whole."""

    size: int
    crop: bool = True
    resample: int = Image.Resampling.BICUBIC.value
    short_side: int | None = None  # What the short side is scaled to before the crop, if not `size`.

    def keeps(self, size: tuple[int, int]) -> bool:
        return size == (self.size, self.size) and self.short_side in (None, self.size)

    def __call__(self, image: Image.Image) -> Image.Image:
        if not self.crop:
            return image.resize((self.size, self.size), self.resample)
        # A thin strip would be blown up to gigabytes, only to be cropped.
        longest = WIDEST_ASPECT * min(image.size)
        image = _centre(image, min(image.width, longest), min(image.height, longest))
        width, height = ((self.short_side or self.size) * side // min(image.size) for side in image.size)
        return _centre(image.resize((width, height), self.resample), self.size, self.size)


@dataclass(frozen=True)
class Padded(Frame):
    """The whole photo, with borders of the colour `fill`."""

    fill: tuple[int, ...] = (0, 0, 0)

    def __call__(self, image: Image.Image) -> Image.Image:
        width, height = (max(1, round(side * self.size / max(image.size))) for side in image.size)
        square = Image.new("RGB", (self.size, self.size), self.fill)
        square.paste(
            image.resize((width, height), self.resample), ((self.size - width) // 2, (self.size - height) // 2)
        )
        return square


def saved_frame(fields: dict[str, Any]) -> Frame:
    return Padded(**{**fields, "fill": tuple(fields["fill"])}) if "fill" in fields else Frame(**fields)


def _centre(image: Image.Image, width: int, height: int) -> Image.Image:
    if image.size == (width, height):
        return image
    left, top = round((image.width - width) / 2), round((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))


@dataclass(frozen=True)
class Photo:
    """An image file that is known to decode, or a region or a changed version of one."""

    path: Path
    digest: str
    size: tuple[int, int]
    box: tuple[int, int, int, int] | None = None
    changes: tuple[Callable[[Image.Image], Image.Image], ...] = ()
    reading: str = viewing.UNMANAGED  # Any other only where it gives this file other pixels.

    @classmethod
    def checked(cls, path: Path, reading: str = viewing.VIEWER) -> Photo:
        try:
            now = path.stat()
        except OSError as error:
            raise AetlabError(f"cannot be read as an image: {error}") from None
        return cls._checked(path, reading, now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns)

    @classmethod
    @functools.lru_cache(PHOTOS_REMEMBERED)  # Every sweep reads its data afresh, and few photos will have changed.
    def _checked(cls, path: Path, reading: str, *_changes_with: int) -> Photo:
        try:
            with Image.open(path, formats=FORMATS) as image:
                width, height = image.size
                if width * height > MOST_PIXELS:
                    raise ValueError(f"{width}×{height} is past the limit of {MOST_PIXELS:,} pixels")
                size, matters = viewing.size(image, reading), viewing.matters(image, reading)
                image.draft(None, (1, 1))  # A JPEG decodes at an eighth of its size, and still shows damage.
                image.load()
            if matters:
                return cls(path, digest(file_digest(path), reading), size, reading=reading)
            return cls(path, file_digest(path), size)
        except Image.UnidentifiedImageError:
            raise AetlabError(f"not an image in a known format ({', '.join(FORMATS)})") from None
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise AetlabError(f"cannot be read as an image: {error}") from None

    def region(self, box: tuple[int, int, int, int]) -> Photo:
        return Photo(self.path, digest(self.digest, box), (box[2] - box[0], box[3] - box[1]), box, (), self.reading)

    def framed(self, frame: Frame) -> Photo:
        return self if frame.keeps(self.size) else replace(self.through(frame), size=(frame.size, frame.size))

    def through(self, change: Callable[[Image.Image], Image.Image]) -> Photo:
        """After a change that its attributes determine."""
        return replace(self, digest=digest(self.digest, vars(change)), changes=(*self.changes, change))

    def open(self) -> Image.Image:
        with Image.open(self.path, formats=FORMATS) as file:
            image = viewing.as_rgb(file, self.reading)
        if self.box:
            image = image.crop(self.box)
        for change in self.changes:
            image = change(image)
        return image


def stacked(images: Iterable[Image.Image]) -> np.ndarray:
    """Images of one size as a uint8 array of shape (n, 3, height, width)."""
    return np.stack([np.asarray(image).transpose(2, 0, 1) for image in images]).copy()


def pixels(photos: Sequence[Photo]) -> np.ndarray:
    return stacked(photo.open() for photo in photos)


def png_bytes(image: np.ndarray) -> bytes:
    """A uint8 array of shape (3, height, width) as a PNG. Noise hardly compresses, so don't try hard."""
    buffer = io.BytesIO()
    Image.fromarray(image.transpose(1, 2, 0)).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
