"""A figure as its cell shows it, and rearranged for a phone."""

import copy
import io
import textwrap
from dataclasses import dataclass
from typing import Any

from matplotlib.figure import Figure
from PIL import Image

PHONE_INCHES = 4.4


def jpeg_bytes(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "JPEG", quality=85, subsampling=0)
    return buffer.getvalue()


def compressed(png: bytes, has_photos: bool) -> tuple[str, bytes]:
    """Its media type, and a fifth of its size, since reports are kept in git."""
    image, buffer = Image.open(io.BytesIO(png)).convert("RGB"), io.BytesIO()
    if has_photos:
        return "image/jpeg", jpeg_bytes(image)
    image.quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(buffer, "PNG")
    return "image/png", buffer.getvalue()


@dataclass(frozen=True)
class Picture:
    png: bytes
    name: str
    has_photos: bool

    def __repr__(self) -> str:
        return f"<Figure {self.name}>"

    def _repr_mimebundle_(self, **_: Any) -> dict[str, bytes]:
        return dict([compressed(self.png, self.has_photos)])


def _stack(figure: Figure, panels: list[Any]) -> None:
    """A row of charts becomes a column."""
    labels = [textwrap.fill(label.get_text(), 17) for label in panels[0].get_yticklabels()]
    has_names = any(character.isalpha() for character in "".join(labels))
    grid = figure.add_gridspec(len(panels))
    for row, axes in enumerate(panels):
        axes.set_subplotspec(grid[row])
        axes.tick_params(labelleft=True, labelsize=9)
        axes.set_xlabel(textwrap.fill(axes.get_xlabel(), 34))
        if has_names:
            axes.set_yticks(panels[0].get_yticks(), labels, rotation=0)
            axes.set_ylabel("")
    needed = 0.17 * len(labels) * max(label.count("\n") + 1 for label in labels) + 0.9 if has_names else 0
    figure.set_size_inches(PHONE_INCHES, len(panels) * max(figure.get_figheight() - 1.3, needed) + 1.4)


def _shrink(figure: Figure, panels: list[Any]) -> None:
    """A grid of pictures keeps its shape."""
    rows, columns = panels[0].get_subplotspec().get_geometry()[:2]
    for axes in panels:
        axes.set_title(textwrap.fill(axes.get_title(), max(7, 48 // columns)), size=9)
        axes.yaxis.label.set_size(8)
    figure.set_size_inches(PHONE_INCHES, rows * PHONE_INCHES / columns + 0.9)


def for_a_phone(original: Figure) -> bytes:
    """Narrow, with type of about the same size."""
    figure: Any = copy.deepcopy(original)
    (_shrink if any(axes.images for axes in figure.axes) else _stack)(figure, figure.axes)
    legends, figure.legends = figure.legends, []
    for legend in legends:
        names = [textwrap.fill(each.get_text(), 24) for each in legend.get_texts()]
        look = {"title": legend.get_title().get_text(), "ncols": 2, "frameon": False, "fontsize": 9}
        figure.legend(legend.legend_handles, names, loc="outside lower center", **look)
    if figure.get_suptitle():
        figure.suptitle(textwrap.fill(figure.get_suptitle(), 46), size=11)
    figure.set_layout_engine("constrained")
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=150, bbox_inches="tight")
    return buffer.getvalue()
