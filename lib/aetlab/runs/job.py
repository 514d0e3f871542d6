"""What is to be attacked, and how. The command line, Python and the notebooks all hand one of these on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aetlab.attacks.recipes import Recipe
from aetlab.data.dataset import Dataset

DataLike = str | Path | Dataset


@dataclass(frozen=True)
class Job:
    data: DataLike
    source: Any  # A name, a module or a loaded model. A list of those is an ensemble.
    recipe: Recipe  # With its checked settings.
    limit: int | None = None
    offset: int = 0
    seed: int = 0
    images: str | Path | None = None
    classes: tuple[str, ...] = ()  # Names, in the order of their indices.
    templates: tuple[str, ...] = ()  # For a dual encoder that classifies.
    task: str | None = None  # Where the data and the source would suit either.
    against: Any = None  # The model under test, if the attack is to work on its square and its classes.
    only: tuple[int, ...] | None = None  # Of the images that `limit` and `offset` select, those at these places.
