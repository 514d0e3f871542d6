"""Progress bars with time left: a widget in JupyterLab, text everywhere else."""

import os
import sys
from typing import Any

TEXT_ONLY = "AETLAB_TEXT_PROGRESS"  # Set for kernels that nobody watches through a browser.


def progress(description: str, total: int, unit: str, done: int = 0, delay: float = 2) -> Any:
    """A bar that clears itself. In a terminal it appears only after `delay` seconds."""
    import tqdm.auto

    in_kernel = "ipykernel" in sys.modules
    bar: Any = tqdm.tqdm if os.environ.get(TEXT_ONLY) else tqdm.auto.tqdm
    return bar(
        desc=description,
        total=total,
        initial=done,
        unit=unit,
        delay=delay,
        leave=False,
        smoothing=0.1,
        mininterval=1 if in_kernel or sys.stderr.isatty() else 10,  # A log file keeps every update.
        disable=done >= total,
    )
