"""Adversarial pairs, with the gallery that they came from and the record of how they were made."""

import functools
import os
import platform
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

lazy import torch

from aetlab.data.dataset import Dataset
from aetlab.data.images import Frame, Photo
from aetlab.support.libraries import versions
lazy from aetlab.models.fast.hardware import default_device

FORMAT = 1
COSTS = ("gradient_passes", "forward_passes", "seconds")


@dataclass(frozen=True)
class Pair:
    index: int  # Of its clean example in the gallery.
    photo: Photo
    captions: tuple[str, ...]
    cost: dict[str, float] = field(default_factory=dict)
    made_by: dict[str, Any] = field(default_factory=dict)  # The versions and hardware.


@dataclass(frozen=True)
class Run:
    dataset: Dataset
    frame: Frame | None  # How the clean photos were squared before the attack. None if they were not.
    pairs: list[Pair]
    record: dict[str, Any]  # The content of run.json.
    folder: Path | None = None

    def __repr__(self) -> str:
        what = f"{self.record['attack']} on {self.record['source']}"
        return f"<Run {what}: {len(self.pairs)} of {len(self.dataset)} images of {self.dataset.name}>"

    def clean_photo(self, pair: Pair) -> Photo:
        """The image that the attack started from."""
        photo = self.dataset.examples[pair.index].photo
        return photo.framed(self.frame) if self.frame else photo


@functools.cache
def environment() -> dict[str, Any]:
    """This process's versions and hardware."""
    device = torch.device(default_device())
    hardware = {
        "system": platform.platform(),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
    }
    ours = {"python": platform.python_version(), "aetlab": version("aetlab")}
    return {"versions": ours | versions(), "hardware": hardware}
