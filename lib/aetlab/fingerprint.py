"""The digest of a user's function or module: its code, and all of the user's own that it reaches.

Reading source text would miss a helper or a constant in another notebook cell, so this follows references.
"""

import functools
import hashlib
import logging
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from aetlab import places
from aetlab.hashing import digest, file_digest

_distributions = functools.cache(metadata.packages_distributions)
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), str(places.PACKAGE))
_MODULE_STATE = set(vars(torch.nn.Module())) - {"_parameters", "_buffers", "_modules"}
_MODULE_STATE -= {"_forward_hooks", "_forward_pre_hooks", "_backward_hooks"}


def fingerprint(thing: object) -> str:
    return digest(_describe(thing, {}))


def _is_library(module_name: str | None) -> bool:
    module = sys.modules.get(module_name or "")
    if module is None or module_name == "__main__":
        return False
    file = getattr(module, "__file__", None) or ""
    return not file or file.startswith(_LIBRARY_FOLDERS) or bool(re.search("(site|dist)-packages", file))


@functools.cache
def _installed_files(package: str) -> str:
    """A digest of an installed package's record, which lists the hash of each of its files."""
    return digest([metadata.distribution(name).read_text("RECORD") for name in _distributions().get(package, ())])


def _names_used(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_used(constant)


def _describe(thing: Any, seen: dict[int, object]) -> Any:
    def describe(*parts: object) -> list[Any]:
        return [_describe(part, seen) for part in parts]

    if thing is None or isinstance(thing, str | int | float | bytes | Path):
        return repr(thing)
    if isinstance(thing, torch.Tensor):
        raw = thing.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
        return [str(thing.dtype), list(thing.shape), hashlib.sha256(raw.data).hexdigest()]
    if isinstance(thing, np.ndarray | np.generic):
        return describe(thing.tolist())
    if isinstance(thing, tuple):
        return describe(*thing)
    if isinstance(thing, set | frozenset):
        return sorted(map(str, describe(*thing)))
    if id(thing) in seen:
        return "seen"
    seen[id(thing)] = thing  # Holding it keeps its id from being reused.
    if isinstance(thing, Mapping):
        return describe(*thing.items())
    if isinstance(thing, list):
        return describe(*thing)
    if isinstance(thing, CodeType):
        return describe(thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames)
    if isinstance(thing, functools.partial):
        return describe(thing.func, thing.args, thing.keywords)
    if isinstance(thing, MethodType):
        return describe(thing.__func__, thing.__self__)
    if isinstance(thing, property):
        return describe(thing.fget)
    if isinstance(thing, ModuleType):
        if _is_library(thing.__name__) or not getattr(thing, "__file__", None):
            return thing.__name__
        code = [v for v in vars(thing).values() if isinstance(v, ModuleType | FunctionType | type)]
        return [file_digest(Path(str(thing.__file__))), *describe(*code)]
    if hasattr(thing, "__wrapped__") and not isinstance(thing, FunctionType | type):
        return describe(thing.__wrapped__)
    if isinstance(thing, FunctionType):
        if _is_library(module := thing.__globals__.get("__name__", "")):
            # With its package's files, in case that is the user's own and has been installed anew.
            named = (thing.__module__, thing.__qualname__, _installed_files(module.partition(".")[0]))
            return describe(*named, thing.__code__, getattr(thing, "__wrapped__", None))
        used = {name: thing.__globals__.get(name) for name in _names_used(thing.__code__)}
        imported = [sys.modules.get(name) for name in used if not _is_library(name)]
        cells = [cell.cell_contents for cell in thing.__closure__ or ()]
        return describe(thing.__code__, thing.__defaults__, thing.__kwdefaults__, used, imported, cells)
    if isinstance(thing, type):
        if _is_library(thing.__module__):
            return f"{thing.__module__}.{thing.__qualname__}"
        own = {k: v for k, v in vars(thing).items() if callable(v) or not k.startswith(("__", "_abc_"))}
        return describe(own, thing.__bases__)
    return describe(type(thing), _state(thing))


def _state(thing: object) -> object:
    if isinstance(thing, torch.nn.Module):
        return {key: value for key, value in vars(thing).items() if key not in _MODULE_STATE}
    if hasattr(thing, "get_vocab"):  # Tokenizers fill caches as they are used.
        return sorted(thing.get_vocab().items())
    if isinstance(thing, logging.Logger) or not hasattr(thing, "__dict__"):
        return re.sub(" at 0x[0-9a-f]+", "", repr(thing))
    return {key: value for key, value in vars(thing).items() if key != "cache"}
