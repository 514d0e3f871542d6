"""Jupyter kernels of this Python, started ahead of the notebooks that they will run."""

import contextlib
import itertools
import os
import sys
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Any

import zmq
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync

from aetlab.support.progress import TEXT_ONLY

# The slow imports, of which the garbage collector would take a quarter. They leave no name in the notebook.
# Triton would report whatever is still frozen at exit as a leak.
_PRELUDE = "import atexit, gc; gc.disable(); import {}; gc.freeze(); gc.enable(); atexit.register(gc.unfreeze)"
FOR_A_RUN, FOR_A_REPLAY = "seaborn, open_clip, transformers.modeling_utils", "seaborn, aetlab.lab.study"
_OPTIONS = ("--log-level=CRITICAL", "--HistoryManager.hist_file=:memory:")


@contextlib.contextmanager
def own_sockets() -> Generator[dict[str, str]]:
    """A kernel manager's options. TCP ports are picked long before they are bound, and others may take them."""
    with tempfile.TemporaryDirectory() as folder:
        usable = sys.platform != "win32" and len(os.fsencode(f"{folder}/kernel-10")) < zmq.IPC_PATH_MAX_LEN
        yield {"transport": "ipc", "ip": f"{folder}/kernel"} if usable else {}


class Kernel(AsyncKernelManager):
    """Its notebook reads the report in `out`, and saves tables and figures to `staging`."""

    def __init__(self, out: Path, profile: str, imports: str = FOR_A_RUN) -> None:
        undo = contextlib.ExitStack()
        super().__init__(**undo.enter_context(own_sockets()))
        self.profile, self._prelude, self._undo = profile, _PRELUDE.format(imports), undo
        self.out, self.staging = out, Path(self._undo.enter_context(tempfile.TemporaryDirectory()))
        run_sync(self.start_kernel)()
        self._undo.callback(lambda: self.has_kernel and run_sync(self.shutdown_kernel)())

    @property
    def kernel_spec(self) -> KernelSpec:
        """A `python3` kernelspec from some other environment could otherwise win."""
        command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", *_OPTIONS]
        command.append(f"--IPKernelApp.exec_lines=exec({self._prelude!r}, {{}})")
        environment = {"AETLAB_OUT": str(self.staging), "AETLAB_RENDERS": str(self.out.absolute()), TEXT_ONLY: "1"}
        return KernelSpec(argv=command, env={**environment, "AETLAB_PROFILE": self.profile}, language="python")

    def client(self, **options: Any) -> Any:
        client = super().client(**options)
        self._undo.callback(client.stop_channels)  # papermill tidies up only after kernels of its own.
        return client

    def close(self) -> None:
        self._undo.close()


def kernels(out: Path, profile: str, count: int) -> Generator[Kernel]:
    """Each imports its libraries while the one before it is at work."""
    with contextlib.ExitStack() as stack:
        started = (stack.enter_context(contextlib.closing(Kernel(out, profile))) for _ in range(count))
        for kernel, _ in itertools.pairwise(itertools.chain(started, [None])):
            assert kernel
            yield kernel
            kernel.close()
