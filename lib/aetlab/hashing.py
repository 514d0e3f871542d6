"""Digests of values, files and code: what the result store's keys are made of."""

import ast
import functools
import hashlib
import json
import time
from pathlib import Path

from aetlab import places

_STARTED = time.time()


def digest(*parts: object) -> str:
    """Digest of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def code_digest(*patterns: str) -> str:
    """Digest of this package's matching files, blind to comments, docstrings and layout."""
    paths = sorted(path for pattern in patterns for path in places.PACKAGE.glob(pattern))
    return digest([_code(path, path.stat().st_mtime) for path in paths])


@functools.cache
def _code(path: Path, modified: float) -> str:
    # After an edit, this process may run the old code or the new. Its results then get keys that no other uses.
    return _bare_code(path) + str(modified) * (modified > _STARTED)


def _bare_code(path: Path) -> str:
    tree = ast.parse(path.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            node.body = node.body[1:]
    return ast.unparse(tree)
