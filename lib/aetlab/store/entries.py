"""The result store: one small file for each unit of work, named by a digest of all that determines it."""

import contextlib
import hashlib
import io
import json
import os
import shutil
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from aetlab.support import places
from aetlab.support.errors import AetlabError
from aetlab.support.files import write_whole
from aetlab.support.hashing import file_digest

FORMAT = 1
Entry = dict[str, Any]  # Arrays and JSON values.


class Store:
    def __init__(self, root: Path | None = None) -> None:
        self.root = root or places.cache() / f"store-v{FORMAT}"

    def _path(self, kind: str, key: str, suffix: str) -> Path:
        return self.root / kind / key[:2] / f"{key}{suffix}"

    def get(self, kind: str, key: str) -> Entry | None:
        """None if it is absent or damaged: the archive's checksums tell, and the work is done again."""
        try:
            with np.load(io.BytesIO(self._path(kind, key, ".npz").read_bytes()), allow_pickle=False) as file:
                arrays = dict(file)
            return {**json.loads(arrays.pop("json").tobytes()), **arrays}
        except FileNotFoundError, zipfile.BadZipFile, EOFError, ValueError, KeyError, NotImplementedError:
            return None

    def refresh(self, *kinds: str) -> None:
        """Call after other machines have written. NFS remembers that a file was absent until its folder is opened."""
        for folder in (self.root, *(self.root / kind for kind in kinds)):
            for place in (folder, *folder.glob("*/")):
                with contextlib.suppress(FileNotFoundError), os.scandir(place):
                    pass

    def need(self, kind: str, key: str) -> Entry:
        """An entry that was just put there, perhaps by another machine."""
        if (entry := self.get(kind, key)) is None:
            self.refresh(kind)
            entry = self.get(kind, key)
        if entry is None:
            raise AetlabError(f"Results vanished from {self.root} during the run. Run it again.")
        return entry

    def put(self, kind: str, key: str, entry: Mapping[str, Any]) -> None:
        arrays: Entry = {name: value for name, value in entry.items() if isinstance(value, np.ndarray)}
        plain = json.dumps({name: value for name, value in entry.items() if name not in arrays})
        buffer = io.BytesIO()
        np.savez(buffer, json=np.frombuffer(plain.encode(), np.uint8), **arrays)
        write_whole(self._path(kind, key, ".npz"), buffer.getvalue())

    def remember(self, kind: str, key: str, compute: Callable[[], Entry]) -> Entry:
        if (entry := self.get(kind, key)) is None:
            self.put(kind, key, entry := compute())
        return entry

    def put_png(self, content: bytes) -> str:
        key = hashlib.sha256(content).hexdigest()
        write_whole(self.png_path(key), content)
        return key

    def png_path(self, key: str) -> Path:
        return self._path("images", key, ".png")

    def has_png(self, key: str) -> bool:
        return self.png_path(key).exists() and file_digest(self.png_path(key)) == key

    def sizes(self) -> dict[str, tuple[int, int]]:
        """Files and bytes of each kind."""
        kinds = {
            folder.name: [file.stat().st_size for file in folder.glob("*/*")] for folder in sorted(self.root.glob("*/"))
        }
        return {kind: (len(sizes), sum(sizes)) for kind, sizes in kinds.items()}

    def clear(self) -> None:
        try:
            if self.root.exists():
                shutil.rmtree(self.root)
        except OSError as error:
            raise AetlabError(f"Cannot clear {self.root}: {error.strerror}.") from None
