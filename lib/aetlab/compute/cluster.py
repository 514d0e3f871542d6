"""The executor on Dask distributed. Workers share the client's store and data through the file system."""

import contextlib
import functools
import logging
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import dask
import distributed
import torch

from aetlab.compute.executor import Loop, Work, chunks
from aetlab.models.fast.hardware import default_device
from aetlab.store.entries import Store
from aetlab.support import places
from aetlab.support.errors import AetlabError
from aetlab.support.files import write_whole
from aetlab.support.hashing import source_digest
from aetlab.support.hub import first_line
from aetlab.support.libraries import versions

LOOPBACK = {"host": "127.0.0.1", "protocol": "tls", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
TASKS_PER_WORKER = 4
THREADS = "AETLAB_WORKER_THREADS"


def _local_cluster(workers: int) -> Any:
    gpus = torch.cuda.device_count() if Loop().device_type == "cuda" else 0
    if gpus and workers > gpus:
        raise AetlabError(f"Each worker takes one GPU, and this machine has {gpus}, not {workers}.")
    # With throwaway certificates, since an open port would let any user of a shared machine run code as you.
    common = {**LOOPBACK, "security": distributed.Security.temporary()}
    nannies = {}
    for number in range(workers):
        # Dask sets these after a script's own imports, too late for torch to read. So each task applies them.
        environment = {THREADS: str(max(1, torch.get_num_threads() // workers))}
        environment |= {"AETLAB_DEVICE": f"cuda:{number}"} if gpus else {}
        options = {"nthreads": 1, "memory_limit": 0, "env": environment, "silence_logs": logging.ERROR}
        nannies[number] = {"cls": distributed.Nanny, "options": {**common, **options}}
    scheduler = {"cls": distributed.Scheduler, "options": {**common, "port": 0}}
    settings: dict[str, Any] = {f"distributed.{part}.http.routes": [] for part in ("scheduler", "worker")}
    # Its default would leave this process's later children with one thread each.
    settings["distributed.nanny.pre-spawn-environ"] = {}
    logging.getLogger("distributed").setLevel(logging.ERROR)  # It announces a dashboard that it does not serve.
    with dask.config.set(settings):
        return distributed.SpecCluster(nannies, scheduler, security=common["security"], silence_logs=logging.ERROR)


def _software() -> object:
    """All of aetlab's source, and the libraries' versions."""
    files = (path.relative_to(places.PACKAGE.parent).with_suffix("") for path in places.PACKAGE.rglob("*.py"))
    return source_digest(".".join(file.parts) for file in files), versions()


def _finish[Item](work: Work[Item], items: Sequence[Item]) -> int:
    return sum(work(items))


def _describe_worker(probe: Path) -> tuple[bool, object, int, str]:
    return probe.exists(), _software(), distributed.get_worker().state.nthreads, Loop().device_type


class Cluster(Loop):
    """Connects when there is first something to ask of it."""

    def __init__(self, workers: int | None, scheduler: str | None) -> None:
        self._workers, self._scheduler, self._undo = workers, scheduler, contextlib.ExitStack()

    def close(self) -> None:
        self._undo.close()

    @functools.cached_property
    def _client(self) -> Any:
        place = self._undo.enter_context(_local_cluster(self._workers)) if self._workers else self._scheduler
        try:
            client = distributed.Client(place, set_as_default=False, timeout=60 if self._workers else 10)
        except (OSError, ValueError) as error:
            raise AetlabError(f"Cannot join the scheduler at {place}: {first_line(error)}") from None
        self._undo.callback(client.close)
        if not client.nthreads():
            logging.getLogger(__name__).warning("Waiting for the cluster's first worker.")
        return client

    @functools.cached_property
    def device_type(self) -> str:
        """Of the workers, which decides the store's keys. Finding it also checks that they can do the work."""
        write_whole(probe := Store().root / f".{uuid.uuid4().hex}.probe", "")
        try:
            shared, code, threads, device = self._client.submit(_describe_worker, probe, pure=False).result()
        finally:
            probe.unlink()
        if not shared:
            raise AetlabError(f"The workers cannot see {probe.parent}. Set AETLAB_CACHE to a folder that all share.")
        if code != _software():
            raise AetlabError(
                "The workers run other versions of aetlab or its libraries. Install these there, and restart them."
            )
        if threads > 1:  # Two attacks at once would share one model's hooks and counters.
            raise AetlabError(f"The workers have {threads} threads each. Start them with --nthreads 1.")
        return device

    def call[Item](self, function: Callable[[], Item]) -> Item:
        return next(self._results([function]))

    def share_out[Item](self, work: Work[Item], items: Sequence[Item], most_per_task: int) -> Iterator[int]:
        if items:
            even_share = -(-len(items) // (TASKS_PER_WORKER * max(1, len(self._client.nthreads()))))
            parts = chunks(items, min(most_per_task, even_share))
            yield from self._results([functools.partial(_finish, work, part) for part in parts])

    def _results[Item](self, tasks: Sequence[Callable[[], Item]]) -> Iterator[Item]:
        """Dask gives a dead worker's task to another, which finds its finished part in the store."""
        futures = [self._client.submit(_on_device, self.device_type, task, pure=False) for task in tasks]
        try:
            for future in distributed.as_completed(futures, loop=self._client.loop):
                yield future.result()
        except distributed.KilledWorker:
            raise AetlabError("Workers keep dying on one task, perhaps for want of memory.") from None
        finally:
            self._client.cancel(futures)


def _on_device[Item](device_type: str, task: Callable[[], Item]) -> Item:
    if Loop().device_type != device_type:
        raise AetlabError(f"One worker runs on {Loop().device_type} and another on {device_type}. Use one kind.")
    if THREADS in os.environ:
        torch.set_num_threads(int(os.environ[THREADS]))
    if default_device().startswith("cuda:"):
        torch.cuda.set_device(default_device())
    return task()
