"""Seconds and passes per image for each attack, beside what this machine's matrix products could do."""

import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from aetlab.attacks.retrieval.substitutes import offer
from aetlab.data.images import Frame
from aetlab.data.loading import load_data
from aetlab.errors import unknown
from aetlab.models.fast.hardware import chosen_precision
from aetlab.models.loading import load_describer, load_model
from aetlab.recipes import attacks_for, recipe
from aetlab.report.tables import Table
from aetlab.runs.craft import batch_size_for, craft
from aetlab.runs.describe import generation_batch
from aetlab.runs.features import facts
from aetlab.runs.job import Job
from aetlab.runs.store import Store
from aetlab.settings import listed
from aetlab.tasks.captioning import CAPTION_PROMPT, CAPTION_TOKENS
from aetlab.tasks.description import PROMPT, REPLY_TOKENS


def matmul_rate(device: str, precision: str) -> float:
    """The best FLOP/s of a few products the size of a ViT's."""
    rows = 2048 if device == "cpu" else 32768
    kind = {"device": device, "dtype": getattr(torch, precision)}
    left, right, times = torch.randn(rows, 768, **kind), torch.randn(768, 3072, **kind), []
    for _ in range(12):
        began = time.perf_counter()
        (left @ right)[0, 0].item()  # Reading a value waits for the device.
        times.append(time.perf_counter() - began)
    return 2 * rows * 768 * 3072 / min(times)


class _FlopCounter(TorchDispatchMode):
    """torch's own `FlopCounterMode` also tracks modules, which fails under `autograd.grad`."""

    total = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if count := flop_registry.get(func.overloadpacket):
            self.total += count(*args, **(kwargs or {}), out_val=result)
        return result


def _count_flop(work: Callable[..., object], *arguments: object) -> int:
    with sdpa_kernel(SDPBackend.MATH), _FlopCounter() as counter:  # It cannot see into fused attention.
        work(*arguments)
    return counter.total


def _cold_run(job: Job, count: int) -> tuple[float, float, float]:
    """Seconds, gradient passes and forward passes per image, with no result remembered from before."""
    shutil.rmtree(job.store.root / "stages", ignore_errors=True)
    job.source.forget_captions()
    offer.cache_clear()
    began = time.perf_counter()
    pairs = craft(job, job.dataset.select(count))
    seconds = (time.perf_counter() - began) / len(pairs)
    return seconds, pairs[0].cost["gradient_passes"], pairs[0].cost["forward_passes"]


def bench(source: str, data: str, attacks: str | None, limit: int | None, settings: Mapping[str, Any]) -> Table:
    dataset, model, rows, rate = load_data(data), load_model(source), {}, 0.0
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        task = facts(model, store).task
        names = listed(attacks) if attacks else attacks_for(task)
        known = {key for name in names for key in recipe(name, task).settings}
        if strays := set(settings) - known:
            raise unknown("setting", min(strays), known)
        precision = chosen_precision() if settings.get("precision", "auto") == "auto" else settings["precision"]
        for name in names:
            own = {key: value for key, value in settings.items() if key in recipe(name, task).settings}
            job = Job(dataset, model, name, own, 0, store)
            job.prepare()
            count = min(limit or batch_size_for(job), len(job.dataset))
            # Counting slows a run, so count one step and two, and extend. That also loads the helpers.
            steps = job.settings.get("steps")
            shorter = [{"steps": 1}, {"steps": 2}] if steps else [{}]
            counts = [
                _count_flop(_cold_run, Job(dataset, model, name, {**own, **few, "compile": False}, 0, store), 1)
                for few in shorter
            ]
            flop = counts[0] + ((steps or 1) - 1) * (counts[-1] - counts[0])
            if job.settings["compile"] or model.device.type != "cpu":
                _cold_run(job, count)  # Compiles, or chooses kernels, for the real shapes.
            rate = max(rate, matmul_rate(str(model.device), precision))
            seconds, *passes = _cold_run(job, count)
            rows[name] = (
                count,
                f"{seconds:.2f}",
                *(f"{each:.3g}" for each in passes),
                f"{flop / 1e9:,.0f}",
                flop / seconds,
            )
    columns = ["images", "seconds", "gradient passes", "forward passes", "GFLOP", "share of matmul rate"]
    caption = (
        f"Per image, {model.name} on {model.device} in {precision} with {torch.get_num_threads()} threads, "
        f"on {dataset.name}. Matrix products run at {rate / 1e9:,.0f} GFLOP/s here. "
        "Loading models and encoding the corpus happen once in a run, and are left out."
    )
    shown = pd.DataFrame.from_dict(rows, orient="index", columns=columns)
    return Table(shown.assign(**{columns[-1]: (shown[columns[-1]] / rate).map("{:.0%}".format)}), caption)


def bench_generation(name: str, data: str, limit: int | None) -> Table:
    """Seconds per image for a local image-to-text model, alone and in a batch."""
    model, dataset = load_describer(name), load_data(data)
    images = [
        dataset.examples[index].photo.framed(Frame(224)).open()
        for index in dataset.select(limit or generation_batch(model))
    ]
    model.describe(images, PROMPT, 2)  # Reads and packs the weights.
    rows = {}
    for job, prompt, tokens in [("caption", CAPTION_PROMPT, CAPTION_TOKENS), ("50 words", PROMPT, REPLY_TOKENS)]:
        for batch in (images[:1], images):
            began = time.perf_counter()
            model.describe(batch, prompt, tokens)
            rows[job, len(batch)] = f"{(time.perf_counter() - began) / len(batch):.2f}"
    shown = pd.Series(rows, name="seconds").rename_axis(["text", "batch"]).to_frame()
    return Table(shown, f"Generation per image, {name} on {model.device} with {torch.get_num_threads()} threads.")
