"""Where things live, and the environment variables that move them."""

import os
from pathlib import Path

from platformdirs import user_cache_path

PACKAGE = Path(__file__).parent


def _from_environment(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()


def cache() -> Path:
    return _from_environment("AETLAB_CACHE", user_cache_path("aetlab"))


def paid_replies() -> Path:
    """Apart from the store, so that emptying that to validate a report costs no request."""
    return _from_environment("AETLAB_REPLIES", cache() / "paid-replies")


def downloads() -> Path:
    """Beside the hub's own cache, so that clearing or moving the store costs no download."""
    from huggingface_hub.constants import HF_ASSETS_CACHE

    return Path(HF_ASSETS_CACHE, "aetlab")


def checkpoints() -> Path:
    return _from_environment("AETLAB_CHECKPOINTS", Path("checkpoints"))


def data() -> Path:
    return _from_environment("AETLAB_DATA", Path("data"))


def report() -> Path:
    """Where a running notebook saves its tables and figures."""
    return _from_environment("AETLAB_OUT", Path("outputs/lab"))


def shipped(name: str) -> Path:
    """`notebooks` or `params`: inside the package when installed from a wheel, else in the checkout."""
    return PACKAGE / name if (PACKAGE / name).is_dir() else PACKAGE.parents[1] / name
