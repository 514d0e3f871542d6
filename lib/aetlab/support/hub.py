"""Files from the Hugging Face hub."""

from pathlib import Path

from aetlab.support import places
from aetlab.support.errors import AetlabError
from aetlab.support.hashing import digest


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


def _cap_timeout() -> int:
    """Some mirrors set HF_HUB_ETAG_TIMEOUT to decades. httpcore2 overflows at 25 days."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)
    return constants.HF_HUB_ETAG_TIMEOUT


def _destination(repo: str, file: str, kind: str) -> Path:
    return places.downloads() / kind / repo / file


def downloaded(repo: str, file: str, kind: str = "model") -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    in_hub_cache = try_to_load_from_cache(repo, file, repo_type=kind)
    path = Path(in_hub_cache) if isinstance(in_hub_cache, str) else _destination(repo, file, kind)
    return path if path.exists() else None


def hub_file(repo: str, file: str, kind: str = "model") -> Path:
    """Download one large file, once. `hf_hub_download` would start afresh after an interruption."""
    from filelock import FileLock
    from huggingface_hub import get_hf_file_metadata, hf_hub_url
    from huggingface_hub.file_download import http_get
    from huggingface_hub.utils import build_hf_headers

    if found := downloaded(repo, file, kind):
        return found
    path, url = _destination(repo, file, kind), hf_hub_url(repo, file, repo_type=kind)
    try:
        remote = get_hf_file_metadata(url, timeout=_cap_timeout())
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{file}.{digest(remote.etag)[:8]}.partial")
        with FileLock(f"{path}.lock"):
            if not path.exists():
                with partial.open("ab") as out:
                    http_get(url, out, resume_size=out.tell(), expected_size=remote.size, headers=build_hf_headers())
                partial.replace(path)
    except Exception as error:  # Its HTTP, offline and validation errors share no base class.
        raise AetlabError(first_line(error)) from None
    return path


def hub_folder(repo: str, weights: tuple[str, ...]) -> Path:
    """A model's settings, its tokenizer and the first kind of `weights` that it has. Never its code."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

    _cap_timeout()
    # Its bars would report on every check of a model that is already here.
    here = any(downloaded(repo, file) for file in ("config.json", "open_clip_config.json"))
    if hide_bars := here and not are_progress_bars_disabled():
        disable_progress_bars()
    try:
        for pattern in weights:
            wanted = ["*.json", "*.txt", "*.model", "*.jinja", pattern]
            folder = Path(snapshot_download(repo, allow_patterns=wanted, ignore_patterns=["*/*"]))
            if any(folder.glob(pattern)):
                return folder
    except Exception as error:
        raise AetlabError(first_line(error)) from None
    finally:
        if hide_bars:
            enable_progress_bars()
    raise AetlabError(f"it has no {' or '.join(weights)}")
