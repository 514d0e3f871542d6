"""How much work a list of requests is, by counting operations."""

import functools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence

import pandas as pd

from aetlab.attacks.choosing import attack_name
from aetlab.lab.requests import Request
from aetlab.models.fast.hardware import chosen_precision
from aetlab.models.fast.peak import matmul_rate
from aetlab.models.names import is_hosted
from aetlab.tasks.retrieval import default_shortlist

# GFLOP of one forward pass over an image and over a caption. Other models are taken to be a ViT-B/16.
_GFLOP: dict[str, tuple[float, float]] = {
    "clip-vit-b32": (8, 1),
    "clip-vit-b16": (33, 1),
    "clip-rn50": (12, 1),
    "clip-rn101": (20, 1),
    "siglip-b16": (35, 11),
    "albef": (111, 1.2),
    "tcl": (111, 1.2),
    "tiny": (0.1, 0.01),
}
_GFLOP_PER_RERANKED_PAIR = 1.2
_PASSES_PER_DOWNSTREAM_IMAGE = 10
_CAPTIONS_PER_IMAGE, _VARIANTS_PER_SWAP = 5, 15
_SHARE_OF_MATMUL_RATE = 0.7  # A CPU's. For float32 on a GPU it is a guess.
_GPU_SHARE_IN_BFLOAT16 = 0.17  # SA-AET's on an H100.
_COLUMNS = ("jobs", "images to attack", "hosted requests", "gflop", "seconds")


def _gflop(model: str) -> tuple[float, float]:
    members = [_GFLOP.get(name, _GFLOP.get(name.partition("-")[0], (35, 1))) for name in model.split(",")]
    return sum(image for image, _ in members), sum(text for _, text in members)


class _Tally:
    """Counts each piece of work once, as the store would do it."""

    def __init__(self, device: str) -> None:
        self._device, self._best_rate = device, functools.cache(functools.partial(matmul_rate, device))
        self._done: dict[object, int] = {}

    def _seconds(self, gflop: float, wanted: str) -> float:
        precision = chosen_precision("auto" if wanted == "int8" else wanted)  # Workers may have int8 when we do not.
        if self._device != "cpu" and precision == "bfloat16":
            return gflop * 1e9 / (self._best_rate(precision) * _GPU_SHARE_IN_BFLOAT16)
        # On a CPU, about half of a pass stays in float32.
        best = statistics.harmonic_mean([self._best_rate(precision), self._best_rate("float32")])
        return gflop * 1e9 / (best * _SHARE_OF_MATMUL_RATE)

    def _fresh(self, key: object, count: int) -> int:
        before = self._done.get(key, 0)
        self._done[key] = max(before, count)
        return self._done[key] - before

    def add(self, request: Request, gallery: int) -> dict[str, float]:
        job, settings = request.job, request.job.recipe.settings
        count = len(range(gallery)[job.offset :][: job.limit])
        where = (str(job.data), request.task == "description", str(job.source), job.offset)
        run = (where, job.seed, tuple(map(attack_name, job.recipe.stages)))
        attacked = self._fresh((run, repr({**settings, "text_weights": None})), count)
        swapped = self._fresh((run, repr(settings), "words"), count) if "masked_lm" in settings else 0
        (image, text), (gradient, forward) = _gflop(str(job.source)), job.recipe.passes(settings)
        attack_gflop = attacked * image * (2.1 * gradient + forward)  # Only this runs at the job's precision.
        gflop = swapped * text * _CAPTIONS_PER_IMAGE * _VARIANTS_PER_SWAP
        paid = 0
        for target in map(str, request.targets):
            image, text = _gflop(target)
            if request.task != "own":
                shown = self._fresh((run, repr(settings), target, request.task), count)
                shown += self._fresh((where, target, request.task), count)
                if is_hosted(target):
                    paid += shown
                else:
                    gflop += shown * image * _PASSES_PER_DOWNSTREAM_IMAGE * (2 if request.task == "captioning" else 1)
                continue
            clean = self._fresh((str(job.data), target), gallery if job.recipe.task != "classification" else count)
            gflop += (attacked + clean) * image + (swapped + clean) * text * _CAPTIONS_PER_IMAGE
            if target.startswith(("albef", "tcl")):
                pairs = (attacked + 2 * swapped) * _CAPTIONS_PER_IMAGE * min(gallery, default_shortlist(gallery))
                gflop += pairs * _GFLOP_PER_RERANKED_PAIR
        seconds = self._seconds(attack_gflop, settings["precision"]) + self._seconds(gflop, "float32")
        return dict(zip(_COLUMNS, (1, attacked, paid, attack_gflop + gflop, seconds), strict=True))


def estimate(requests: Mapping[str, Sequence[Request]], size_of: Callable[[Request], int], device: str) -> pd.DataFrame:
    """A row for each notebook, and one for all. What an earlier notebook has done is not counted again."""
    tally = _Tally(device)
    rows = [{"notebook": name, **tally.add(each, size_of(each))} for name, heard in requests.items() for each in heard]
    work = pd.DataFrame(rows, columns=["notebook", *_COLUMNS]).groupby("notebook", sort=False).sum()
    work.loc["all"] = work.sum()
    gflop, seconds = work.pop("gflop"), work.pop("seconds")
    costs = {"TFLOP": (gflop / 1000).map("{:,.0f}".format), "estimated time": seconds.map(_duration)}
    return work.astype(int).assign(**costs).reset_index()


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3_600)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{max(1, math.ceil(seconds / 60))} min"
