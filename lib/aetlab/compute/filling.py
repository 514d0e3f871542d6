"""Gets entries from the store, after sharing out the work for those that it lacks."""

from collections.abc import Callable, Mapping

from aetlab.compute.executor import Work, executor
from aetlab.store.entries import Entry, Store
from aetlab.support.progress import progress


def fill[Item](
    store: Store,
    kind: str,
    wanted: Mapping[str, Item],
    work: Work[tuple[str, Item]],
    per_task: int,
    description: str,
    unit: str,
    units_in: Callable[[Item], int] = lambda _: 1,
) -> dict[str, Entry]:
    """`work` gets each missing key with its item, and must put the entry in the store."""
    found = {key: entry for key in wanted if (entry := store.get(kind, key))}
    missing = [(key, item) for key, item in wanted.items() if key not in found]
    with progress(description, sum(units_in(item) for _, item in missing), unit) as bar:
        for done in executor().share_out(work, missing, per_task):
            bar.update(done)
    return found | {key: store.need(kind, key) for key, _ in missing}
