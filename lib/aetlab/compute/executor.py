"""Where units of work run: in a plain loop here, or on a Dask cluster. Either way they fill the same store."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from aetlab.models.fast.hardware import default_device
from aetlab.support.errors import AetlabError

# Takes some items, and yields how many it has finished as it goes.
type Work[Item] = Callable[[Sequence[Item]], Iterator[int]]


def chunks[Item](items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


class Loop:
    @property
    def device_type(self) -> str:
        return default_device().partition(":")[0]

    def call[Item](self, function: Callable[[], Item]) -> Item:
        return function()

    def share_out[Item](self, work: Work[Item], items: Sequence[Item], most_per_task: int) -> Iterator[int]:
        """Do the work on every item, yielding progress."""
        yield from work(items) if items else ()


_current: ContextVar[Loop | None] = ContextVar("executor", default=None)


def executor() -> Loop:
    return _current.get() or Loop()


def connect(workers: int | None, scheduler: str | None) -> Any:
    """A cluster to pass to `using`, or None for the plain loop."""
    if workers is None and not scheduler:
        return None
    if (workers is not None and scheduler) or (workers is not None and workers < 1):
        raise AetlabError("Give either 1 or more workers to start, or a scheduler to join.")
    try:
        from aetlab.compute.cluster import Cluster
    except ImportError:
        raise AetlabError("Workers need Dask: pip install 'dask[distributed]' cryptography") from None
    return Cluster(workers, scheduler)


@contextlib.contextmanager
def using(cluster: Loop | None) -> Iterator[None]:
    token = _current.set(cluster or _current.get())
    try:
        yield
    finally:
        _current.reset(token)


@contextlib.contextmanager
def cluster(workers: int | None = None, scheduler: str | None = None) -> Iterator[None]:
    """Within this block, attacks and scoring run on `workers` local processes, or on a running Dask cluster."""
    connected = connect(workers, scheduler)
    with contextlib.closing(connected) if connected else contextlib.nullcontext(), using(connected):
        yield
