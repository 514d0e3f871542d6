"""Digests of values, files and code: what the result store's keys are made of."""

import ast
import functools
import hashlib
import json
from pathlib import Path

from aetlab import places


def digest(*parts: object) -> str:
    """Digest of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def code_digest(*patterns: str) -> str:
    """Digest of this package's matching files, blind to comments, docstrings and layout."""
    paths = sorted(path for pattern in patterns for path in places.PACKAGE.glob(pattern))
    return digest([_bare_code(path) for path in paths])


def _bare_code(path: Path) -> str:
    tree = ast.parse(path.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            node.body = node.body[1:]
    return ast.unparse(tree)
