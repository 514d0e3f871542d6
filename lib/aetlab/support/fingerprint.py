"""The digest of functions and objects as they are loaded, with all the code and values that they reach.

Source files would miss a helper in another notebook cell, and may have been edited since they were imported.
"""

import ast
import contextlib
import copyreg
import dis
import functools
import hashlib
import inspect
import textwrap
import uuid
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, GetSetDescriptorType, LazyImportType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from aetlab.support.hashing import digest
from aetlab.support.libraries import is_library, is_ours, release

_ABOUT_A_CLASS = ("__fingerprint__", "__annotate_func__")  # Functions that are no part of how it acts.


def fingerprint(*things: object) -> str:
    """What cannot be described gets a digest that nothing else has, so that its work is done again."""
    try:
        return digest(_Walk().describe(things))
    except Exception:  # Locks, open files and the like each refuse in their own way.
        return uuid.uuid4().hex


def portable_fingerprint(thing: object) -> str:
    """Of a user's own code and values alone. It outlasts an upgrade of Python, aetlab or a library."""
    try:
        return digest(_PortableWalk().describe(thing))
    except Exception:
        return uuid.uuid4().hex


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _imported_within(function: FunctionType) -> Iterator[ModuleType]:
    for code in _nested(function.__code__):
        steps = list(dis.get_instructions(code)) if dis.opmap["IMPORT_NAME"] in code.co_code[::2] else []
        steps = [step for step in steps if step.opname != "EXTENDED_ARG"]
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME" and (level.argval or not is_library(step.argval)):
                with contextlib.suppress(ImportError):
                    yield __import__(step.argval, function.__globals__, None, names.argval, level.argval)


def _members(space: Mapping[str, Any], wanted: list[str], within: tuple[Any, ...] = ()) -> dict[str, Any]:
    """The wanted names of a namespace. In aetlab, lower-case variables are caches and counters, and are left out."""
    found, ours = {}, is_ours(space.get("__name__", ""))
    for name in wanted:
        if name not in space or name.startswith("__"):
            continue
        if isinstance(value := space[name], LazyImportType):
            value = value.resolve()
        if isinstance(value, ModuleType) and is_ours(value.__name__):
            if value not in within:
                found[name] = _members(vars(value), wanted, (*within, value))
        elif not ours or name.isupper() or callable(value) or isinstance(value, ModuleType):
            found[name] = value
    return found


class _Walk:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[int, object]] = {}

    def describe(self, thing: Any) -> Any:
        if thing is None or type(thing) in (str, int, float, bool, complex):
            return repr(thing)
        if type(thing) is bytes:
            return hashlib.sha256(thing).hexdigest()
        if type(thing) is tuple:
            return [self.describe(part) for part in thing]
        if isinstance(thing, set | frozenset):  # Each on its own, since their order differs between processes.
            return sorted(str(_Walk().describe(part)) for part in thing)
        if id(thing) in self._seen:
            return self._seen[id(thing)][0]
        self._seen[id(thing)] = len(self._seen), thing  # Holding it keeps its id from being reused.
        return self.describe(_parts(thing))


class _PortableWalk(_Walk):
    """Takes the user's code by its text, since bytecode differs between Pythons, and all other code by its name."""

    def describe(self, thing: Any) -> Any:
        if isinstance(thing, CodeType) and thing.co_name != "<lambda>":  # A lambda's line may hold other lambdas.
            with contextlib.suppress(OSError, SyntaxError):
                thing = ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(thing))))
        elif isinstance(thing, ModuleType) and _is_installed(thing.__name__):
            thing = thing.__name__
        elif isinstance(thing, type | FunctionType) and _is_installed(thing.__module__ or ""):
            cells = [cell.cell_contents for cell in getattr(thing, "__closure__", None) or ()]
            thing = thing.__module__, thing.__qualname__, cells
        return super().describe(thing)


def _is_installed(module: str) -> bool:
    return is_ours(module) or is_library(module)


def _parts(thing: Any) -> Any:
    """What determines how it acts."""
    if isinstance(thing, torch.Tensor):
        raw = thing.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
        return str(thing.dtype), tuple(thing.shape), hashlib.sha256(raw.data).hexdigest()
    if isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
        return str(thing.dtype), thing.shape, thing.tobytes()
    if type(thing) is dict:
        return "dict", *thing.items()
    if type(thing) is list:
        return "list", *thing
    if isinstance(thing, CodeType):
        return thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames, thing.co_exceptiontable
    if isinstance(thing, FunctionType):
        return _parts_of_function(thing)
    if isinstance(thing, MethodType):
        return thing.__func__, thing.__self__
    if isinstance(thing, property):
        return thing.fget, thing.fset
    if isinstance(thing, GetSetDescriptorType):
        return thing.__qualname__
    if isinstance(thing, functools.cached_property):
        return thing.func
    if isinstance(thing, ModuleType):
        if is_library(thing.__name__):
            return thing.__name__, release(thing.__name__.partition(".")[0])
        return _members(vars(thing), list(vars(thing)))
    if isinstance(thing, type):
        if is_library(thing.__module__):
            return thing.__module__, thing.__qualname__, release(thing.__module__.partition(".")[0])
        own = {k: v for k, v in vars(thing).items() if callable(v) or not k.startswith(("__", "_abc_"))}
        return {k: v for k, v in own.items() if k not in _ABOUT_A_CLASS}, thing.__bases__
    return _parts_of_instance(thing)


def _parts_of_function(function: FunctionType) -> Any:
    code, module = function.__code__, function.__globals__.get("__name__", "")
    if is_library(module) and hasattr(function, "__wrapped__"):  # A library's decorator.
        return code.co_qualname, function.__wrapped__
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    if is_library(module):
        return module, code.co_qualname, release(module.partition(".")[0]), cells
    if function.__doc__ and code.co_consts[:1] == (function.__doc__,):
        code = code.replace(co_consts=(None, *code.co_consts[1:]))
    names = list(dict.fromkeys(name for each in _nested(code) for name in each.co_names))
    imported = [_members(vars(each), names) if is_ours(each.__name__) else each for each in _imported_within(function)]
    return code, function.__defaults__, function.__kwdefaults__, cells, _members(function.__globals__, names), imported


def _parts_of_instance(thing: Any) -> Any:
    if hasattr(type(thing), "__fingerprint__"):
        return thing.__fingerprint__()
    if isinstance(thing, torch.nn.Module):  # Hooks are numbered as they are made, in any module.
        state = {k: list(v.values()) if "_hooks" in k and isinstance(v, dict) else v for k, v in vars(thing).items()}
        return type(thing), state
    if hasattr(type(thing), "get_vocab"):  # Tokenizers keep the options of their last call.
        return type(thing), tuple(sorted(thing.get_vocab().items()))
    if isinstance(thing, classmethod | staticmethod) or (callable(thing) and hasattr(thing, "cache_info")):
        return thing.__wrapped__
    # Whatever pickle would save of it. Nothing is pickled or unpickled.
    reduce: Any = copyreg.dispatch_table.get(type(thing))
    saved = reduce(thing) if reduce else thing.__reduce_ex__(4)
    if isinstance(saved, str):
        return getattr(thing, "__module__", None), saved
    return tuple(tuple(part) if isinstance(part, Iterator) else part for part in saved)
