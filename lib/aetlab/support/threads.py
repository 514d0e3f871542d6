"""Work for each image that frees the interpreter as it runs. On one core, a GPU would mostly wait for it."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

MOST_THREADS = 8


def side_by_side[Result](work: Callable[..., Result], *arguments: Iterable[Any]) -> list[Result]:
    """As `map`, in threads."""
    with ThreadPoolExecutor(min(MOST_THREADS, os.cpu_count() or 1)) as pool:
        return list(pool.map(work, *arguments))
