"""Reading text and writing files whole."""

import json
import uuid
from pathlib import Path
from typing import Any

from aetlab.support.errors import AetlabError


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise AetlabError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None
    except OSError as error:
        raise AetlabError(f"Cannot read {path}: {error.strerror}.") from None


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise AetlabError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise AetlabError(f"{path} is nested too deeply to be read.") from None


def write_whole(path: Path, content: bytes | str) -> None:
    """Write by renaming, so that readers see all of the file or none, and no link is written through."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content.encode() if isinstance(content, str) else content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise AetlabError(f"Cannot write {path}: {error.strerror}.") from None
