"""Real processes: killed ones, and several ranks."""

import functools
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import pytest
from samples import arrays

import morphtransformer as mt

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses process groups")
OPTIONS = ["--epochs", "30", "--batch-size", "8", "--set", "widths=8,8,16", "--device", "cpu", "--threads", "1"]


@pytest.fixture
def data(tmp_path):
    (x, y), (test_x, test_y) = arrays(10), arrays(20)
    np.savez(tmp_path / "data.npz", x_train=x, y_train=y, x_test=test_x[-7:], y_test=test_y[-7:])
    return str(tmp_path / "data.npz")


def start(ranks, data, out, *options):
    """As torchrun starts its workers, but so that all of them can be killed."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": str(ranks)}
    command = [sys.executable, "-m", "morphtransformer", "train", data, "--out", str(out), *OPTIONS, *options]
    heed_ctrl_c = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # background jobs ignore it
    return [
        subprocess.Popen(command, env=os.environ | meeting | {"RANK": str(rank)}, preexec_fn=heed_ctrl_c)
        for rank in range(ranks)
    ]


def epochs_done(out):
    with suppress(FileNotFoundError):
        return len((out / "history.csv").read_text().splitlines()) - 1
    return 0


@pytest.mark.parametrize(("ranks", "stop"), [(1, signal.SIGINT), (2, getattr(signal, "SIGKILL", None))])
def test_a_stopped_run_resumes_to_the_same_weights(tmp_path, data, ranks, stop):
    broken, whole = tmp_path / "broken", tmp_path / "whole"
    launcher = ["torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1", "-m"] * (
        ranks > 1
    )
    command = [sys.executable, "-m", *launcher, "morphtransformer", "train", data, "--out", whole, *OPTIONS]
    unbroken = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    processes = start(ranks, data, broken)
    while epochs_done(broken) < 2:
        assert processes[0].poll() is None
        time.sleep(0.002)
    for process in processes:
        process.send_signal(stop)
    assert all(process.wait() for process in processes)
    assert epochs_done(broken) < 30 and mt.load(broken).classes == ["0", "1"]
    assert not any(process.wait() for process in start(ranks, data, broken, "--resume"))

    assert unbroken.communicate()[0].count("on 7 test images") == 1 and unbroken.returncode == 0
    assert (broken / "model.safetensors").read_bytes() == (whole / "model.safetensors").read_bytes()
    metrics = json.loads((whole / "metrics.json").read_text())
    assert (metrics["count"], metrics["accuracy"]) == (7, mt.load(whole).evaluate(data)["accuracy"]) == (7, 1)
