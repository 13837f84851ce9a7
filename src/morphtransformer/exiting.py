"""Ending one of our own processes promptly."""

import gc
import sys


def skip_last_sweep() -> None:
    """The interpreter's sweep of torch's objects takes half a second. Without it Triton prints pages about leaks."""
    if "triton" not in sys.modules:
        gc.freeze()
