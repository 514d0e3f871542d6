"""A checked set of photos with captions, class labels or both."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

from aetlab.data.images import Photo
from aetlab.data.viewing import VIEWER
from aetlab.support.errors import AetlabError
from aetlab.support.hashing import digest

MOST_WORDS = 30
_PUNCTUATION = str.maketrans("-/\0", "   ", ",.'!?\"()*#:;~")


def clean_caption(caption: str) -> str:
    """The benchmark's normal form, in which every caption is attacked and scored."""
    words = caption.lower().translate(_PUNCTUATION).replace("<person>", "person").split()
    return " ".join(words[:MOST_WORDS])


@dataclass(frozen=True)
class Example:
    name: str
    photo: Photo
    captions: tuple[str, ...] = ()
    label: int | None = None
    written: tuple[str, ...] = ()  # The captions before cleaning, as references for captioning.
    class_name: str = ""  # The label as it was written, in a set that names its classes.


@dataclass(frozen=True)
class Dataset:
    name: str  # What tables call it.
    origin: dict[str, str | None]  # The arguments that make `load_data` find it again.
    examples: tuple[Example, ...]
    reading: str = VIEWER

    def __len__(self) -> int:
        return len(self.examples)

    def __repr__(self) -> str:
        return f"<Dataset {self.name}: {len(self)} images>"

    @cached_property
    def digest(self) -> str:
        return digest([(each.photo.digest, each.captions, each.label) for each in self.examples])

    @cached_property
    def captions(self) -> list[str]:
        return [caption for example in self.examples for caption in example.captions]

    def for_task(self, task: str) -> Dataset:
        """The examples that the task can use. Only the embedded set may label some and not others."""
        retrieval = task == "retrieval"
        usable = tuple(e for e in self.examples if (e.captions if retrieval else e.label is not None))
        if len(usable) < len(self) and self.origin["data"] != "demo":
            needed = "captions" if retrieval else "class labels"
            raise AetlabError(
                f"{self.name} has no {needed} for {len(self) - len(usable)} images. A {task} attack needs them."
            )
        return self if len(usable) == len(self) else replace(self, examples=usable)

    def select(self, limit: int | None, offset: int = 0) -> dict[int, Example]:
        """Some of the examples, by their place in the set."""
        if (limit is not None and limit < 1) or not 0 <= offset < len(self):
            raise AetlabError(
                f"{self.name} has {len(self)} images, so limit {limit} and offset {offset} select none. "
                f"Give a limit of 1 or more and an offset from 0 to {len(self) - 1}."
            )
        return {index: self.examples[index] for index in sorted(self.order[offset:][:limit])}

    @cached_property
    def order(self) -> list[int]:
        """In which images are taken. A set that is sorted by class gives one of each in turn, shuffled by content."""
        everything = list(range(len(self)))
        classes = [list(run) for _, run in itertools.groupby(everything, lambda index: self.examples[index].label)]
        is_sorted = len(classes) == len({each.label for each in self.examples})
        if self.captions or not is_sorted or len(classes) in (1, len(self)):
            return everything
        turns: dict[int, tuple[int, str]] = {}
        for members in classes:
            shuffled = sorted(members, key=lambda index: self.examples[index].photo.digest)
            place_in_turn = digest(self.examples[shuffled[0]].photo.digest)
            turns |= {index: (turn, place_in_turn) for turn, index in enumerate(shuffled)}
        return sorted(everything, key=turns.__getitem__)
