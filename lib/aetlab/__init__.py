"""Reproduce the SA-AET and FAPA studies of adversarial transfer, or run them on your own models.

run = aetlab.attack("demo", "clip-vit-b32", "sa-aet", limit=4)
aetlab.evaluate(run, ["clip-vit-b16", "siglip-b16"])
"""

import importlib
from typing import Any

# Imported on first use, so that the command line can answer without loading torch.
_PUBLIC = {
    "attack": "api",
    "evaluate": "api",
    "compare": "api",
    "cluster": "compute.executor",
    "reproduce": "lab.reproduce",
    "load_data": "data.loading",
    "load_model": "models.loading",
    "Frame": "data.images",
    "Study": "lab.study",
    "AetlabError": "support.errors",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'aetlab' has no attribute '{name}'")
    return getattr(importlib.import_module(f"aetlab.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return __all__
