"""Holds Ctrl-C back until an import has finished, since a half-imported library stays broken until a restart."""

import _thread
import functools
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType

SECONDS_BETWEEN_TRIES = 0.05


def finishing_imports[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @functools.wraps(function)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        in_main_thread = threading.current_thread() is threading.main_thread()
        if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            return function(*args, **kwargs)
        start = sys._getframe()

        def interrupt(_: int, frame: FrameType | None) -> None:
            while frame and frame is not start:
                if frame.f_code.co_filename.startswith("<frozen importlib"):
                    return threading.Timer(SECONDS_BETWEEN_TRIES, _thread.interrupt_main).start()
                frame = frame.f_back
            raise KeyboardInterrupt

        signal.signal(signal.SIGINT, interrupt)
        try:
            return function(*args, **kwargs)
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    return guarded
