"""A folder with the user's own copy of the notebooks, the profiles and the manual."""

from pathlib import Path

from aetlab.support import places
from aetlab.support.errors import refuse_any
from aetlab.support.files import write_whole


def init(folder: str | Path) -> Path:
    """Nothing that is already there is replaced."""
    root = Path(folder).expanduser()
    copies = {
        root / name / file.name: file.read_bytes()
        for name, pattern in (("notebooks", "*.ipynb"), ("params", "*.yaml"), ("docs", "*.*"))
        for file in sorted(places.shipped(name).glob(pattern))
    }
    edited = [
        path for path, ours in copies.items() if path.exists() and not (path.is_file() and path.read_bytes() == ours)
    ]
    refuse_any([f"{path} exists, and differs" for path in edited], "Nothing was copied")
    for path, content in copies.items():
        write_whole(path, content)
    write_whole(root / places.PROJECT_MARK, "In this folder, aetlab runs notebooks/ and reads params/.\n")
    return root
