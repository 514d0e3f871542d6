"""Digests of values, of files, and of this package's source."""

import ast
import functools
import hashlib
import json
import time
import uuid
from collections.abc import Iterable
from pathlib import Path

from aetlab.support import places

_started, _process = time.time(), uuid.uuid4().hex


def digest(*parts: object) -> str:
    """Digest of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def source_digest(modules: Iterable[str]) -> str:
    """Of these modules of ours and all that they import, for code that is too slow to import for a key's sake."""
    found: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        name = waiting.pop()
        path = places.PACKAGE.joinpath(*name.split(".")[1:]).with_suffix(".py")
        if name.startswith("aetlab.") and name not in found and path.is_file():
            found[name], imports = _source(path, path.stat().st_mtime)
            waiting += imports
    return digest(found)


@functools.cache
def _source(path: Path, modified: float) -> tuple[str, list[str]]:
    """A digest that is blind to comments, docstrings and layout, and the names that may be imported modules."""
    tree, imports = ast.parse(path.read_bytes()), []
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            node.body = node.body[1:]
        elif isinstance(node, ast.ImportFrom):
            imports += [str(node.module), *(f"{node.module}.{each.name}" for each in node.names)]
        elif isinstance(node, ast.Import):
            imports += [each.name for each in node.names]
    # After an edit, this process may run the old code or the new. Its results then get keys that no other uses.
    return digest(ast.dump(tree), _process if modified > _started else None), imports
