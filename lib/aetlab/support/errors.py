"""The one error that users are meant to see."""

import difflib
from collections.abc import Iterable, Sequence

MOST_PROBLEMS_SHOWN = 200


class AetlabError(Exception):
    """Bad input or a missing resource. The message names the cause and, where there is one, the fix."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of the traceback."""
        return [f"AetlabError: {self}"]


class NoGradient(AetlabError):
    """The source gives none, and the attack needs one."""


def unknown(kind: str, name: object, known: Iterable[str], hint: str = "") -> AetlabError:
    choices = sorted(known)
    close = difflib.get_close_matches(str(name).lower(), choices, n=1)
    guess = f" Did you mean '{close[0]}'?" if close else ""
    return AetlabError(f"Unknown {kind} '{name}'.{guess} Choose from: {', '.join(choices)}. {hint}".strip())


def refuse_any(problems: Sequence[str], where: object) -> None:
    """Raise one error that lists every problem, so that all can be fixed in one go."""
    if problems:
        lines = [f"  {problem}" for problem in problems[:MOST_PROBLEMS_SHOWN]]
        if len(problems) > len(lines):
            lines.append(f"  ... and {len(problems) - len(lines)} more")
        count = f"{len(problems)} problems" if len(problems) > 1 else "1 problem"
        raise AetlabError("\n".join([f"{where}: {count}", *lines]))
