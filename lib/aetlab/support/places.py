"""Where things live, and the environment variables that move them."""

import os
from pathlib import Path

from platformdirs import user_cache_path

PACKAGE = Path(__file__).parents[1]
PROJECT_MARK = ".aetlab-project"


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


def project() -> Path:
    """The current folder, unless JupyterLab has started us inside a project's notebooks/."""
    inside = Path.cwd().name == "notebooks" and Path("../params").is_dir()
    return Path.cwd().parent if inside else Path()


def checkpoints() -> Path:
    return _from_environment("AETLAB_CHECKPOINTS", project() / "checkpoints")


def data() -> Path:
    return _from_environment("AETLAB_DATA", project() / "data")


def report() -> Path:
    """Where a running notebook saves its tables and figures."""
    return _from_environment("AETLAB_OUT", project() / "outputs/lab")


def profile() -> str | None:
    """The profile that `reproduce` or `validate` is running. In JupyterLab there is none."""
    return os.environ.get("AETLAB_PROFILE")


def renders(profile: str) -> Path:
    """Where a running notebook finds the rest of its profile's report."""
    return _from_environment("AETLAB_RENDERS", report().parent / profile)


def editable(name: str) -> Path:
    """`notebooks` or `params`: the user's own, in a folder that `aetlab init` made, or else the shipped ones."""
    return Path(name).absolute() if Path(PROJECT_MARK).is_file() else shipped(name)


def shipped(name: str) -> Path:
    """`notebooks`, `params` or `docs`: inside the package when installed from a wheel, else in the checkout."""
    return PACKAGE / name if (PACKAGE / name).is_dir() else PACKAGE.parents[1] / name
