"""What a notebook found. It is worked out last, and shown first."""

import html
from collections.abc import Sequence
from dataclasses import dataclass

from IPython.display import display, update_display

from aetlab.report.tables import inert

_DISPLAY = "finding"


@dataclass(frozen=True)
class Finding:
    sentences: Sequence[str]
    settings: str = ""

    def __repr__(self) -> str:
        return "\n".join([*self.sentences, self.settings]).strip()

    def _repr_html_(self) -> str:
        lead, *rest = map(html.escape, self.sentences)
        more = f"<ul>{''.join(f'<li>{each}</li>' for each in rest)}</ul>" if rest else ""
        settings = f"<p><small>{html.escape(self.settings)}</small></p>" if self.settings else ""
        return inert(f'<div class="finding"><p><b>{lead}</b></p>{more}{settings}</div>')


def make_room() -> None:
    """In a notebook's first cell."""
    display(Finding(["The finding appears here once the notebook has run."]), display_id=_DISPLAY)


def show_at_the_top(finding: Finding) -> Finding:
    update_display(finding, display_id=_DISPLAY)
    return finding
