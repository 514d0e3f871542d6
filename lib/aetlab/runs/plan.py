"""What a profile will do, found by running its notebooks' `jobs` cells against a study that only listens."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from aetlab.data import hub
from aetlab.data.dataset import Dataset
from aetlab.data.loading import find_data, load_data
from aetlab.errors import AetlabError, refuse_any
from aetlab.models.locate import locate, pending_download
from aetlab.models.model import default_device
from aetlab.models.names import tuned_for
from aetlab.recipes import HELPER_MODELS, attack_name, nominal_passes, recipe
from aetlab.report import published
from aetlab.runs.bench import matmul_rate
from aetlab.runs.profiles import Notebook, tagged_code
from aetlab.runs.requests import Request, Variants, requests

# GFLOP of one forward pass over an image and over a caption. Other models are taken to be a ViT-B/16.
_GFLOP = {"clip-vit-b32": (8, 1), "clip-vit-b16": (33, 1), "clip-rn101": (20, 1), "siglip-b16": (35, 11)}
_GFLOP |= {"albef": (111, 1.2), "tcl": (111, 1.2), "tiny": (0.1, 0.01)}
_GFLOP_PER_RERANKED_PAIR = 1.2
_CAPTIONS_PER_IMAGE, _VARIANTS_PER_SWAP = 5, 15
_SHARE_OF_MATMUL_RATE = {"cpu": 0.75, "gpu": 0.4}  # The GPU's is a guess.


class _Listener:
    def __init__(self, notebook: Notebook) -> None:
        self.parameters = notebook.parameters
        self.heard: list[Request] = []
        exec(tagged_code(notebook.path, "jobs"), {**dict(self.parameters), "study": self})

    def sweep(self, variants: Variants, **overrides: Any) -> None:
        self.heard += requests(self.parameters, variants, overrides)

    def run(self, attack: Any, **choices: Any) -> None:
        self.heard.append(replace(next(requests(self.parameters, [attack], choices)), targets=()))


def _gflop(model: str) -> tuple[float, float]:
    return _GFLOP.get("tiny" if model.startswith("tiny") else model.removesuffix("-coco"), (35, 1))


class Plan:
    def __init__(self, notebooks: Sequence[Notebook]) -> None:
        self.requests = {notebook.name: _Listener(notebook).heard for notebook in notebooks}
        every = [request for heard in self.requests.values() for request in heard]
        self.data = dict.fromkeys((request.data, request.images) for request in every)
        helpers = [r.settings[key] for r in every for key in HELPER_MODELS if key in r.settings]
        self.pairings = {(r.data, tuned_for(name, r.data)): None for r in every for name in (r.source, *r.targets)}
        self.models = list(dict.fromkeys([*(name for _, name in self.pairings), *helpers]))
        # Sets that are on disk are read now, which checks them. The others have a known size.
        self.datasets: dict[str, Dataset] = {
            data: load_data(data, images) for data, images in self.data if data == "demo" or find_data(data)
        }
        for request in every:
            if dataset := self.datasets.get(request.data):
                dataset.for_task(recipe(request.attack).task or "retrieval").select(request.limit, request.offset)

    def _size(self, request: Request) -> int:
        if dataset := self.datasets.get(request.data):
            return len(dataset.for_task(recipe(request.attack).task or "retrieval"))
        return published.paper()["data"][request.data]["images"]

    def _work(self) -> pd.DataFrame:
        """Each notebook's share. What an earlier one has done is not counted again."""
        done: dict[object, int] = {}

        def fresh(key: object, count: int) -> int:
            before, done[key] = done.get(key, 0), max(done.get(key, 0), count)
            return done[key] - before

        rows = []
        for name, heard in self.requests.items():
            attacked = gflop = 0.0
            for r in heard:
                gallery, attack = self._size(r), recipe(r.attack)
                count = len(range(gallery)[r.offset :][: r.limit])
                image_settings: Mapping[str, Any] = {**r.settings, "text_weights": None}
                run = (r.data, r.source, r.seed, r.offset, tuple(map(attack_name, attack.stages)))
                new_images = fresh((run, repr(image_settings)), count)
                new_pairs = fresh((run, repr(r.settings), "scored"), count)
                (image, text), (gradient, forward) = _gflop(r.source), nominal_passes(r.attack, r.settings)
                attacked += new_images
                gflop += new_images * image * (2.1 * gradient + forward)
                gflop += new_pairs * text * _CAPTIONS_PER_IMAGE * _VARIANTS_PER_SWAP * ("masked_lm" in r.settings)
                for target in r.targets:
                    (image, text), clean = _gflop(target), fresh((r.data, target), gallery)
                    gflop += (new_images + clean) * image + (new_pairs + clean) * text * _CAPTIONS_PER_IMAGE
                    if target.startswith(("albef", "tcl")):
                        shortlist = min(gallery, 256 if gallery >= 5000 else 128)
                        gflop += 3 * new_pairs * _CAPTIONS_PER_IMAGE * shortlist * _GFLOP_PER_RERANKED_PAIR
            rows.append({"notebook": name, "jobs": len(heard), "images to attack": int(attacked), "gflop": gflop})
        return pd.DataFrame(rows)

    def describe(self) -> str:
        device, work = default_device(), self._work()
        rate = matmul_rate(device) * _SHARE_OF_MATMUL_RATE["cpu" if device == "cpu" else "gpu"] / 1e9
        work.loc[len(work)] = ["all", *work.iloc[:, 1:].sum()]
        work = work.astype({"jobs": int, "images to attack": int})
        work["estimated time"] = [_duration(gflop / rate) for gflop in work.pop("gflop")]
        downloads = [file for data, _ in self.data if data not in self.datasets for file in hub.missing_files(data)]
        downloads += filter(None, map(pending_download, self.models))
        return "\n".join([
            work.to_string(index=False),
            f"Times are for an empty store on this machine ({device}), from counted operations.",
            "To download from the Hugging Face hub:" if downloads else "Nothing to download.",
            *(f"  {download}" for download in downloads),
        ])  # fmt: skip

    def fetch(self) -> None:
        """Get every data set and model, or say what is missing, all at once."""
        problems = []
        for data, images in self.data:
            try:
                self.datasets[data] = self.datasets.get(data) or load_data(data, images)
            except AetlabError as error:
                problems.append(str(error))
        for name in self.models:
            try:
                locate(name)
            except AetlabError as error:
                problems.append(str(error))
        refuse_any(problems, "Nothing was run")


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3_600)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{max(1, math.ceil(seconds / 60))} min"
