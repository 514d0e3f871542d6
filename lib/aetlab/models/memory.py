"""Keeping passes within the device's memory, and that memory at hand."""

import ctypes
import functools
import platform
from collections.abc import Callable, Iterable


@functools.cache
def keep_freed_memory() -> None:
    """glibc would hand each pass's activations back to the system, and faulting them in again takes 5% longer."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_threshold, 32 * 2**20)


def is_out_of_memory(error: RuntimeError) -> bool:
    return "out of memory" in str(error)  # Apple's backend has no class for it.


def in_parts[Item, Result](run: Callable[[list[Item]], Iterable[Result]], items: list[Item], size: int) -> list[Result]:
    """A result for each item, from passes of `size` items, or of fewer once memory has run out."""
    results: list[Result] = []
    while part := items[len(results) : len(results) + size]:
        try:
            results += [result for _, result in zip(part, run(part), strict=True)]
        except RuntimeError as error:
            if not is_out_of_memory(error) or len(part) == 1:
                raise
            size = len(part) // 2
    return results
