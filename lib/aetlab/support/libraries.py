"""Tells installed libraries, which a version identifies, from code that someone may be editing."""

import functools
import importlib.util
import re
import sys
from importlib import metadata

from aetlab.support.hashing import digest

_distributions = functools.cache(metadata.packages_distributions)


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == "aetlab"


def is_library(module: str) -> bool:
    """It need not have been imported."""
    package = module.partition(".")[0]
    if package in ("", "__main__", "aetlab"):
        return False
    if package in sys.stdlib_module_names:
        return True
    spec = (
        getattr(sys.modules[package], "__spec__", None) if package in sys.modules else importlib.util.find_spec(package)
    )
    place = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    return bool(place and re.search("(site|dist)-packages", place))


@functools.cache
def release(package: str) -> str:
    """Of an imported library. By its files if possible, since a user's own may be installed anew under one version."""
    if package in sys.stdlib_module_names:
        return ""
    try:
        found = [metadata.distribution(package)]
    except metadata.PackageNotFoundError:
        if version := getattr(sys.modules.get(package), "__version__", None):
            return str(version)
        found = [metadata.distribution(name) for name in _distributions().get(package, ())]
    lines = (line for each in found for line in (each.read_text("RECORD") or each.version).splitlines())
    return digest([line for line in lines if not line.startswith("..") and ".dist-info/" not in line])


@functools.cache
def versions() -> dict[str, str]:
    """Of those that shape results."""
    names = ("torch", "transformers", "open_clip_torch", "timm", "pillow", "numpy", "scikit-learn")
    return {name: metadata.version(name) for name in names}
