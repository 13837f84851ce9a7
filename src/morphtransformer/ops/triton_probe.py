"""Whether Triton can run here: it needs a C compiler, Python's headers, libcuda and a cache, among other things."""

import functools
import os
import tempfile


def _empty_kernel() -> None:
    pass


def _build_a_launcher() -> None:
    import triton

    driver = triton.runtime.driver.active
    if triton.knobs.runtime.interpret:
        return
    kernel = triton.jit(_empty_kernel).warmup(grid=(1,))
    cache = triton.knobs.cache
    os.makedirs(cache.dir, exist_ok=True)
    # In an empty cache: a launcher that is left from another machine says nothing about the next one.
    with tempfile.TemporaryDirectory(dir=cache.dir, ignore_cleanup_errors=True) as empty, cache.scope():
        cache.dir = empty
        driver.launcher_cls(kernel.src, kernel.metadata)


@functools.cache
def triton_obstacle() -> str | None:
    """What stops Triton, and the remedy. Trying is the only check that covers every cause."""
    try:
        _build_a_launcher()
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "triton":
            return "Triton is not installed; install triton (on Windows, triton-windows)"
        cause = " ".join(str(error).split())
        return (
            f"Triton cannot build its launcher ({type(error).__name__}: {cause}); it needs a C compiler, Python's"
            " headers (on Debian, gcc and python3-dev), libcuda and a cache folder that it can write to"
        )
    return None
