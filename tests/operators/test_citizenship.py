"""Threads, forks, memory and imports."""

import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from oracle import brute_dilation, with_gradients
from torch.testing import assert_close
from torch.utils.data import DataLoader

from morphtransformer import devices, flat
from morphtransformer.functional import dilation2d

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses fork or /proc")


def run_python(code, **environment):
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True, env=os.environ | environment
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize("beta", [None, 200.0])
@pytest.mark.parametrize(("images", "element"), [(1, (64, 1, 3, 3)), (1, (64, 1, 5, 2)), (3, (32, 64, 1, 3))])
def test_any_thread_count_gives_the_same_answer_and_is_left_alone(count, beta, images, element):
    x, w = torch.randn(images, 64, 24, 25).to(memory_format=torch.channels_last), torch.randn(element)
    settings = dict(groups=64 // element[1], beta=beta)
    with devices.threads(count):
        found = with_gradients(dilation2d, x, w, **settings)
        assert torch.get_num_threads() == count
    assert_close(found, with_gradients(brute_dilation, x, w, **settings), rtol=1e-3, atol=1e-3)


def test_calls_from_several_threads():
    images, w = torch.randn(16, 2, 8, 40, 40), torch.randn(8, 1, 3, 3)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: dilation2d(x, w, groups=8), images))
    assert torch.equal(torch.cat(found), brute_dilation(images.flatten(0, 1), w, groups=8))


def own_workers():
    return {thread for thread in threading.enumerate() if thread.name.startswith("morphtransformer")}


@linux_only
def test_without_openmp_a_pool_is_kept_for_each_caller_and_fork(monkeypatch):
    monkeypatch.setattr("morphtransformer.ops.runtime.threads._openmp_parallel", lambda: None)  # as on Windows
    x, w = torch.randn(2, 16, 60, 60), torch.randn(16, 16, 3, 3)
    expected = brute_dilation(x, w).numpy().tobytes()

    def dilated(x):
        with devices.threads(2):
            return dilation2d(x, w).numpy().tobytes()

    assert dilated(x) == expected
    workers = own_workers()
    assert workers and [dilated(x) for _ in range(3)] == [expected] * 3 and own_workers() <= workers
    assert list(
        DataLoader([x], None, num_workers=1, timeout=60, multiprocessing_context="fork", collate_fn=dilated)
    ) == [expected]
    with devices.threads(2), ThreadPoolExecutor(3) as callers:
        assert list(callers.map(dilated, [x] * 9)) == [expected] * 9


@linux_only
@pytest.mark.parametrize("worker_threads", [1, 2])
def test_forked_workers(worker_threads):
    x, w = torch.randn(1, 4, 60, 60), torch.randn(4, 4, 5, 5)
    with devices.threads(2):
        expected = dilation2d(x, w)  # starts the parent's threads, which a fork does not copy
    loader = DataLoader(
        [x] * 2, None, num_workers=2, timeout=60, multiprocessing_context="fork",
        collate_fn=lambda x: dilation2d(x, w).numpy().tobytes(),
        worker_init_fn=lambda _: torch.set_num_threads(worker_threads),
    )  # fmt: skip
    assert list(loader) == [expected.numpy().tobytes()] * 2


def distances_and_filling(masks):
    return [f(masks).numpy().tobytes() for f in (flat.distance_transform, flat.fill_holes)]


@linux_only
def test_distances_and_filling_in_threads_and_forked_workers():
    masks = torch.rand(3, 128, 128) < 0.6
    with devices.threads(2), ThreadPoolExecutor(3) as pool:
        expected = distances_and_filling(masks)
        assert list(pool.map(distances_and_filling, [masks] * 6)) == [expected] * 6
    loader = DataLoader(
        [masks], None, num_workers=1, timeout=60, multiprocessing_context="fork",
        collate_fn=distances_and_filling, worker_init_fn=lambda _: torch.set_num_threads(2),
    )  # fmt: skip
    assert list(loader) == [expected]


@linux_only
def test_a_large_element_needs_memory_near_the_images_size():
    (grown,) = run_python("""
        import resource, torch
        from morphtransformer.functional import dilation2d
        w = torch.randn(3, 1, 41, 41, requires_grad=True)
        def peak_after(*size):
            dilation2d(torch.randn(size, requires_grad=True), w, groups=3).sum().backward()
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(-peak_after(3, 400, 400) + peak_after(3, 900, 600))
    """)
    assert int(grown) < 8 * 3 * 900 * 600 * 4  # unfolding would take 1,681 times the image


def test_without_a_cache_folder_and_with_narrow_registers():
    """Numba is left one place to cache in, which cannot be made, and a CPU without wide vectors."""
    run_python(
        """
        import sys; sys.path.insert(0, %r)
        import torch
        from oracle import brute_dilation, with_gradients
        from morphtransformer.functional import dilation2d
        x = torch.randn(2, 11, 13, 21).to(memory_format=torch.channels_last)
        for w, groups in [(torch.randn(11, 1, 3, 3), 11), (torch.randn(3, 11, 2, 3), 1)]:
            found, expected = (with_gradients(f, x, w, groups=groups) for f in (dilation2d, brute_dilation))
            torch.testing.assert_close(found, expected, rtol=0, atol=0)
        """.replace("%r", repr(os.path.dirname(os.path.dirname(__file__)))),
        NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator",
        NUMBA_CACHE_DIR=os.path.join(os.devnull, "cache"),
        NUMBA_CPU_NAME="generic",
    )


def test_importing_the_layers_loads_nothing_heavy():
    loaded = run_python("import sys, morphtransformer.nn; print(*sys.modules)")
    assert not {"numba", "triton", "timm", "PIL", "torch._dynamo", "morphtransformer.models"} & set(loaded)
