"""How large a plan's downloads are. The hub is asked for their listings alone."""

from collections.abc import Sequence
from fnmatch import fnmatch

from huggingface_hub import RepoFile, list_repo_tree

from aetlab.models.names import FAMILIES

_WEIGHTS = list(dict.fromkeys(pattern for family in FAMILIES.values() for pattern in family.weights))


def size_of(download: str) -> int | None:
    """In bytes, of `[datasets/]OWNER/NAME/FILE`, or of the weights in `OWNER/NAME`. None if the hub does not say."""
    kind, parts = (
        ("dataset" if download.startswith("datasets/") else "model"),
        download.removeprefix("datasets/").split("/"),
    )
    try:
        files = [each for each in list_repo_tree("/".join(parts[:2]), repo_type=kind) if isinstance(each, RepoFile)]
    except Exception:  # Its HTTP, offline and validation errors share no base class.
        return None
    totals = (sum(file.size for file in files if fnmatch(file.path, each)) for each in parts[2:] or _WEIGHTS)
    return next(filter(None, totals), None)


def described(downloads: Sequence[str]) -> list[str]:
    if not downloads:
        return ["Nothing to download."]
    sizes = {each: size_of(each) for each in downloads}
    known = [size for size in sizes.values() if size]
    total = f" ({'' if len(known) == len(sizes) else 'over '}{sum(known) / 1e9:.1f} GB)" if known else ""
    lines = [f"  {each}: {f'{size / 1e6:,.0f} MB' if size else 'size unknown'}" for each, size in sizes.items()]
    return [f"To download from the Hugging Face hub{total}:", *lines]
