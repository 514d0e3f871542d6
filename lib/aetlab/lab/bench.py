"""Seconds and passes per image for each attack, beside what this machine's matrix products could do."""

import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from aetlab.attacks.choosing import configured
from aetlab.attacks.recipes import attacks_for
from aetlab.attacks.retrieval.substitutes import offer
from aetlab.attacks.settings import listed
from aetlab.data.images import Frame
from aetlab.data.loading import load_data
from aetlab.models.fast.flop import counting_flop
from aetlab.models.fast.peak import matmul_rate
from aetlab.models.loading import load_describer, load_model
from aetlab.report.tables import Table
from aetlab.runs.craft import batch_size_for, craft
from aetlab.runs.features import facts
from aetlab.runs.job import Job
from aetlab.runs.prepared import Prepared
from aetlab.scoring.describe import generation_batch
from aetlab.store.entries import Store
from aetlab.support.errors import unknown
from aetlab.tasks.captioning import CAPTION_PROMPT, CAPTION_TOKENS
from aetlab.tasks.description import PROMPT, REPLY_TOKENS


def _count_flop(job: Prepared) -> Counter[str]:
    with counting_flop() as flop:
        _cold_run(job, 1)
    return flop


def _cold_run(job: Prepared, count: int) -> tuple[float, float, float]:
    """Seconds, gradient passes and forward passes per image, with no result remembered from before."""
    shutil.rmtree(job.store.root / "stages", ignore_errors=True)
    job.source.forget_captions()
    offer.cache_clear()
    began = time.perf_counter()
    pairs = craft(job, dict(list(job.examples.items())[:count]))
    seconds = (time.perf_counter() - began) / len(pairs)
    return seconds, pairs[0].cost["gradient_passes"], pairs[0].cost["forward_passes"]


def bench(source: str, data: str, attacks: str | None, limit: int | None, settings: Mapping[str, Any]) -> Table:
    dataset, model, rows = load_data(data), load_model(source), {}
    rates: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder))
        task = facts(model, store).task if dataset.captions else "classification"
        names = listed(attacks) if attacks else attacks_for(task)
        known = {key for name in names for key in configured(name).for_task(task).settings}
        if strays := set(settings) - known:
            raise unknown("setting", min(strays), known)

        def prepared(name: str, **changes: Any) -> Prepared:
            return Prepared(Job(dataset, model, configured(name, {**settings, **changes}, optional=known)), store)

        for name in names:
            job = prepared(name)
            job.do_shared_work()
            count = min(limit or batch_size_for(job), len(job.dataset))
            # Counting slows a run, so count one step and two, and extend. That also loads and packs the weights.
            steps, plain = job.settings.get("steps"), {"compile": False, "precision": job.settings["precision"]}
            shorter = [{"steps": 1}, {"steps": 2}] if steps else [{}]
            counts = [_count_flop(prepared(name, **few, **plain)) for few in shorter]
            first, last = counts[0], counts[-1]
            flop = {kind: first[kind] + ((steps or 1) - 1) * (last[kind] - first[kind]) for kind in last}
            if job.settings["compile"] or model.device.type != "cpu":
                _cold_run(job, count)  # Compiles, or chooses kernels, for the real shapes.
            rates |= {kind: matmul_rate(str(model.device), kind, tries=12) for kind in flop if kind not in rates}
            seconds, *passes = _cold_run(job, count)
            share = sum(flop[kind] / rates[kind] for kind in flop) / seconds
            costs = (f"{seconds:.3f}", *(f"{each:.3g}" for each in passes), f"{sum(flop.values()) / 1e9:,.0f}")
            rows[name] = (count, *costs, f"{share:.0%}")
    columns = ["images", "seconds", "gradient passes", "forward passes", "GFLOP", "share of the best rate"]
    best = " and ".join(f"{rate / 1e9:,.0f} GFLOP/s in {kind}" for kind, rate in rates.items())
    caption = (
        f"Per image, {model.name} on {model.device} at precision {job.settings['precision']} with "
        f"{torch.get_num_threads()} threads, on {dataset.name}. At best, matrix products run at {best} here. "
        "Loading models and encoding the corpus happen once in a run, and are left out."
    )
    return Table(pd.DataFrame.from_dict(rows, orient="index", columns=columns), caption)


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
            model.module.seen_images.clear()
            began = time.perf_counter()
            model.describe(batch, prompt, tokens)
            rows[job, len(batch)] = f"{(time.perf_counter() - began) / len(batch):.2f}"
    shown = pd.Series(rows, name="seconds").rename_axis(["text", "batch"]).to_frame()
    return Table(shown, f"Generation per image, {name} on {model.device} with {torch.get_num_threads()} threads.")
