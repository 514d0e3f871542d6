"""Runs one notebook with papermill and renders it. A failure leaves the last good render as it was."""

import logging
import shutil
import sys
from pathlib import Path
from typing import Any

import nbformat
import papermill
from nbclient.exceptions import DeadKernelError

from aetlab.lab.kernels import Kernel
from aetlab.lab.pages import notebook_page
from aetlab.lab.profiles import Notebook
from aetlab.report import saved
from aetlab.support.errors import AetlabError
from aetlab.support.files import write_whole


def _execute(notebook: Notebook, kernel: Kernel) -> Any:
    # It warns of parameters that the cell does not name. Ours are checked already.
    logging.getLogger("papermill").setLevel(logging.ERROR)
    try:
        return papermill.execute_notebook(
            str(notebook.path),
            None,
            notebook.given,
            kernel_name="python3",
            progress_bar=False,
            stderr_file=sys.stderr,
            km=kernel,
            start_timeout=600,  # Its imports can take minutes on a network disk.
        )
    except papermill.PapermillExecutionError as error:
        cell = f"cell {error.exec_count} ({error.source.splitlines()[0]})"
        raise AetlabError(f"{notebook.name} failed in {cell}: {error.ename}: {error.evalue}") from None
    except (DeadKernelError, KeyboardInterrupt) as error:
        # nbclient may catch Ctrl-C first, and shut the kernel down under the running cell.
        if isinstance(error, KeyboardInterrupt) or not kernel.has_kernel:
            logging.getLogger("asyncio").setLevel(logging.CRITICAL)  # It would report the cell's death on exit.
            raise KeyboardInterrupt from None
        raise AetlabError(f"The kernel of {notebook.name} died, perhaps for want of memory.") from None


def _tidy(executed: Any) -> None:
    """Drop paths, timings and progress bars. What went to stderr has been shown in the terminal."""
    executed.metadata.pop("papermill", None)
    for cell in executed.cells:
        cell.metadata = nbformat.from_dict({"tags": cell.metadata["tags"]} if cell.metadata.get("tags") else {})
        if "injected-parameters" in cell.metadata.get("tags", ()):
            cell.id = "injected-parameters"
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]


def render(notebook: Notebook, kernel: Kernel) -> None:
    executed = _execute(notebook, kernel)
    _tidy(executed)
    if any((scores := kernel.staging / saved.SCORES / notebook.name).glob("*.parquet")):
        saved.write_parameters(scores, kernel.profile, notebook.given)
        shutil.rmtree(kernel.out / saved.SCORES / notebook.name, ignore_errors=True)  # Those of other parameters.
    for file in filter(Path.is_file, kernel.staging.rglob("*")):
        write_whole(kernel.out / file.relative_to(kernel.staging), file.read_bytes())
    write_whole(kernel.out / f"{notebook.name}.ipynb", nbformat.writes(executed) + "\n")
    page = notebook_page(executed, notebook.name, kernel.out)
    write_whole(kernel.out / f"{notebook.name}.html", page)
