"""Progress bars with time left: plain HTML in JupyterLab, text everywhere else. A sweep has one for all its work."""

import contextlib
import html
import os
import sys
import uuid
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

TEXT_ONLY = "AETLAB_TEXT_PROGRESS"  # Set for kernels that nobody watches through a browser.
_FORMAT = "{percentage:3.0f}%|{bar:20}| {elapsed}<{remaining} {desc}"

# Other libraries' bars then fall back on text, as they should: a saved widget reopens as an error.
warnings.filterwarnings("ignore", "IProgress not found")


class _Browser:
    """A file for tqdm to write to. A subclass of tqdm would gain a lock, and work that reaches one has no key."""

    def __init__(self) -> None:
        self._id: str | None = None

    def write(self, line: str) -> None:
        from IPython.display import display

        percent, _, rest = line.strip().partition("%")
        markup = f'<progress max="100" value="{percent}"></progress> <small>{html.escape(rest)}</small>' if rest else ""
        is_shown, self._id = self._id is not None, self._id or uuid.uuid4().hex
        display({"text/html": markup}, raw=True, display_id=self._id, update=is_shown)

    def flush(self) -> None:
        pass


def _meter(delay: float, start: float = 0) -> tqdm:
    """From 0 to 1. It clears itself, and appears only after `delay` seconds."""
    in_kernel = "ipykernel" in sys.modules
    look: dict[str, Any] = {"bar_format": _FORMAT, "leave": False, "smoothing": 0.02, "miniters": 0}
    if in_kernel and not os.environ.get(TEXT_ONLY):
        look |= {"file": _Browser(), "bar_format": _FORMAT.replace("|{bar:20}|", ""), "position": 0}
    pause = 1 if in_kernel or sys.stderr.isatty() else 10  # A log file keeps every update.
    return tqdm(total=1, initial=start, delay=delay, mininterval=pause, **look)


def _move(meter: tqdm, share: float, text: str) -> None:
    meter.set_description_str(text, refresh=False)
    meter.update(max(0, min(share, 1) - meter.n))


class Bar:
    def __init__(self, report: Callable[[float, str], None], description: str, total: int, unit: str, done: int):
        self._report, self._words, self._total, self._done = report, (description, unit), total, done
        self._under_way = 0.0

    def update(self, count: int = 1) -> None:
        self._done, self._under_way = self._done + count, 0
        self.advance(0)

    def advance(self, units: float) -> None:
        """Work within units that are not finished yet."""
        self._under_way += units
        text = f"{self._words[0]}, {self._done} of {self._total} {self._words[1]}s"
        self._report((self._done + self._under_way) / max(self._total, 1), text)


class Whole:
    """One bar for several parts, whose own bars move it."""

    def __init__(self, meter: tqdm, total: float) -> None:
        self._meter, self._total, self._end = meter, max(total, 1e-9), 0.0

    def begin(self, work: float) -> None:
        _move(self._meter, self._end, self._meter.desc)
        self._end += work / self._total

    def reporter(self, is_main: bool) -> Callable[[float, str], None]:
        """A part has an unknown number of bars. Unless one is its main work, each takes a third of what is left."""
        start = self._meter.n
        span = (self._end - start) * (1 if is_main else 1 / 3)
        return lambda share, text: _move(self._meter, start + min(share, 1) * span, text)


_whole: ContextVar[Whole | None] = ContextVar("whole", default=None)


@contextlib.contextmanager
def one_bar(total: float) -> Iterator[Whole]:
    with _meter(delay=1) as meter:
        token = _whole.set(whole := Whole(meter, total))
        try:
            yield whole
        finally:
            _whole.reset(token)


@contextlib.contextmanager
def progress(description: str, total: int, unit: str, done: int = 0, is_main: bool = False) -> Iterator[Bar]:
    with contextlib.ExitStack() as stack:
        if whole := _whole.get():
            report = whole.reporter(is_main)
        else:
            meter = stack.enter_context(_meter(0.5 if is_main else 2, done / max(total, 1)))

            def report(share: float, text: str) -> None:
                _move(meter, share, text)

        yield Bar(report, description, total, unit, done)
