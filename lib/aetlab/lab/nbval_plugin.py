"""A pytest plugin that gives nbval a numeric tolerance, and keeps it from passing a notebook that was never run."""

import contextlib
import functools
import re
from decimal import Decimal
from typing import Any

import pytest
from nbval import kernel, plugin

from aetlab.lab.kernels import own_sockets

RELATIVE_TOLERANCE = Decimal("0.01")
_PICTURE = re.compile(r"data:image/[^\"]+")
_DECIMAL = re.compile(r"[-+]?\d+\.\d+(?:e[-+]?\d+)?")


def forgiven(new: str, stored: str) -> str:
    """`new`, with each decimal that is within 1% and one last digit of the stored one replaced by it."""
    expected = iter(_DECIMAL.findall(stored))

    def nearest(found: re.Match[str]) -> str:
        wanted = next(expected, found[0])
        value = Decimal(wanted)
        last_digit = Decimal(10) ** int(value.as_tuple().exponent)
        return wanted if abs(Decimal(found[0]) - value) <= last_digit + RELATIVE_TOLERANCE * abs(value) else found[0]

    return _DECIMAL.sub(nearest, new)


def _texts(outputs: list[Any]) -> list[Any]:
    """Outputs that can be compared: no progress bars or pictures, and no padding that depends on a number's width."""
    kept = [output for output in outputs if output.get("name") != "stderr"]
    for holder, key in _places(kept):
        holder[key] = " ".join(_PICTURE.sub("", holder[key]).split())
    return kept


def _places(outputs: list[Any]) -> list[tuple[Any, str]]:
    holders = [output.get("data", output) for output in outputs]
    return [(holder, key) for holder in holders for key in sorted(holder) if key.startswith("text")]


class _Cell(plugin.IPyNbCell):
    def runtest(self) -> None:
        if self.cell.execution_count is None:
            pytest.fail("This cell was never run, so it has nothing to check. Validate an executed notebook.")
        super().runtest()

    def compare_outputs(self, test: list[Any], ref: list[Any], skip_compare: Any = None) -> bool:
        test, ref = _texts(test), _texts(ref)
        for (new, key), (stored, stored_key) in zip(_places(test), _places(ref), strict=False):
            new[key] = forgiven(new[key], stored[stored_key])
        return super().compare_outputs(test, ref, skip_compare)


def pytest_itemcollected(item: pytest.Item) -> None:
    if type(item) is plugin.IPyNbCell:
        item.__class__ = _Cell


def pytest_configure(config: pytest.Config) -> None:
    # Relative paths in parameters mean what they meant to `aetlab reproduce`.
    start = functools.partial(plugin.RunningKernel, cwd=str(config.invocation_params.dir))
    plugin.RunningKernel = lambda name, cwd, **options: start(name, **options)
    undo = contextlib.ExitStack()
    config.add_cleanup(undo.close)
    kernel.KernelManager = functools.partial(kernel.KernelManager, **undo.enter_context(own_sockets()))
