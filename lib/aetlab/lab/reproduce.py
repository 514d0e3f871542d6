"""A whole profile: check it, plan it, render its notebooks, and later check that they come out the same."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from aetlab.lab.profiles import OVERVIEW, Notebook, load_profile, load_replay
from aetlab.support import places
from aetlab.support.errors import AetlabError, refuse_any
lazy from aetlab.compute.executor import cluster
lazy from aetlab.lab.kernels import FOR_A_REPLAY, Kernel, kernels
lazy from aetlab.lab.pages import write_index
lazy from aetlab.lab.plan import Plan
lazy from aetlab.lab.render import render

REPLAYS_AT_ONCE = 4
Only = str | Sequence[str] | None


@contextlib.contextmanager
def _data_folder(data: str | Path | None) -> Iterator[None]:
    """Passed through the environment, so that no path of this machine ends up in a notebook."""
    if data and not Path(data).expanduser().is_dir():
        raise AetlabError(f"The data folder {data} does not exist.")
    before = os.environ.get("AETLAB_DATA", "")
    os.environ["AETLAB_DATA"] = str(Path(data).expanduser().absolute()) if data else before
    try:
        yield
    finally:
        os.environ["AETLAB_DATA"] = before


def reproduce(
    profile: str | Path = "demo",
    only: Only = None,
    data: str | Path | None = None,
    out: str | Path | None = None,
    plan_only: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    replay: bool | str | Path = False,
) -> Path:
    """Run a profile's notebooks, and render them to `out`. Returns that folder.

    With `replay`, they only analyse saved scores: those that ship for the profile, or those of a report's folder.
    """
    if replay:
        if plan_only or data or workers or scheduler:
            raise AetlabError("A replay uses no model or data, so it takes no --plan, --data or workers.")
        return _replay(profile if replay is True else replay, only, out)
    name, notebooks = load_profile(profile, only, workers=workers, scheduler=scheduler)
    folder = _out_folder(out, name)
    if (folder / f"{OVERVIEW}.ipynb").exists() and notebooks[-1].name != OVERVIEW:  # Or it would go stale.
        notebooks += load_profile(profile, OVERVIEW)[1]

    with _data_folder(data):
        plan = Plan(notebooks)
        print(f"Plan of profile {name}\n{plan.describe()}", flush=True)
        if plan_only:
            plan.check_data()
            return folder
        plan.fetch()
        with cluster(notebooks[0].parameters.workers, notebooks[0].parameters.scheduler):
            plan.check_counts()
        with contextlib.closing(kernels(folder, name, len(notebooks))) as started:
            for notebook, kernel in zip(notebooks, started, strict=True):
                print(f"{notebook.name} ...", flush=True)
                began = time.perf_counter()
                render(notebook, kernel)
                write_index(folder, name)
                print(f"{notebook.name} took {time.perf_counter() - began:.0f} s", flush=True)
    return folder


def _out_folder(out: str | Path | None, name: str) -> Path:
    folder = Path(out or Path("outputs", name)).expanduser()
    if folder.resolve() == places.editable("notebooks").resolve():
        raise AetlabError(f"{folder} holds the notebooks themselves. Choose another --out.")
    return folder


def _replay(report: str | Path, only: Only, out: str | Path | None) -> Path:
    name, notebooks = load_replay(report, only)
    folder, studies = _out_folder(out, f"{name}-replay"), [each for each in notebooks if each.name != OVERVIEW]
    print(f"Replaying {', '.join(each.name for each in studies)} from the saved scores of {report}", flush=True)

    def rendered(notebook: Notebook, after: Sequence[Future[None]] = ()) -> None:
        with contextlib.closing(Kernel(folder, name, FOR_A_REPLAY)) as kernel:
            for each in after:
                each.result()
            render(notebook, kernel)

    # Each notebook keeps one core busy, so several run at once. The longest files start first.
    with ThreadPoolExecutor(min(os.cpu_count() or 1, REPLAYS_AT_ONCE)) as pool:
        started = [pool.submit(rendered, each) for each in sorted(studies, key=lambda each: -each.path.stat().st_size)]
        last = [pool.submit(rendered, each, started) for each in notebooks if each.name == OVERVIEW]
        try:
            for each in (*started, *last):
                each.result()
        finally:
            pool.shutdown(cancel_futures=True)
    write_index(folder, f"{name} (replay)")
    return folder


def validate(
    profile: str | Path = "demo", only: Only = None, data: str | Path | None = None, out: str | Path | None = None
) -> None:
    name, notebooks = load_profile(profile, only)
    rendered = [Path(out or Path("outputs", name), f"{notebook.name}.ipynb") for notebook in notebooks]
    missing = [path for path in rendered if not path.exists()]
    if only or missing == rendered:
        refuse_any([f"{path} is missing" for path in missing], "Run `aetlab reproduce` first")
    if missing:
        print(f"Not in this report, and so not checked: {', '.join(path.stem for path in missing)}", flush=True)
    with _data_folder(data):
        if not comes_out_the_same([path for path in rendered if path not in missing], name):
            raise AetlabError("The notebooks did not come out the same. The differences are above.")


def comes_out_the_same(notebooks: Sequence[Path], profile: str) -> bool:
    """Re-run executed notebooks with nbval. The store is empty, or this would only read the answers back."""
    with tempfile.TemporaryDirectory() as empty:
        scratch = {"AETLAB_CACHE": f"{empty}/cache", "AETLAB_OUT": f"{empty}/out", "AETLAB_TEXT_PROGRESS": "1"}
        scratch["AETLAB_PROFILE"] = profile
        scratch["AETLAB_REPLIES"] = str(places.paid_replies())
        scratch["AETLAB_RENDERS"] = str(Path(notebooks[0]).absolute().parent)
        options = ["--nbval", "--nbval-current-env", "--nbval-cell-timeout=2000000", "-p", "aetlab.lab.nbval_plugin"]
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *options, *map(str, notebooks)]
        return subprocess.run(command, env={**os.environ, **scratch}, check=False).returncode == 0
