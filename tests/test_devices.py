"""Choosing devices, on machines that are mocked."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from morphtransformer import InputError, devices
from morphtransformer.training import ranks


def pretend(monkeypatch, kind, count):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device(kind))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: count)


def test_a_mac_uses_its_gpu_only_when_asked(monkeypatch):
    pretend(monkeypatch, "mps", 1)
    assert [str(devices.choose_device(name)) for name in (None, "auto", "mps")] == ["cpu", "cpu", "mps:0"]


@pytest.fixture
def as_second_rank(monkeypatch):
    """Of two, where the first has GPU 0. It gives the device that the rank takes."""

    def gather(values, value, _group):
        values[:] = ["GPU 0" if str(value).startswith("GPU") else value, value]

    def join(name, shown=(0, 1)):
        pretend(monkeypatch, "cuda", len(shown))
        properties = [SimpleNamespace(uuid=f"GPU {number}") for number in shown]
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties[device.index])
        with mock.patch.object(torch.cuda, "set_device") as set_device, ranks.joined_ranks(name) as joined:
            set_device.assert_called_once_with(joined.device)
            assert (joined.host, joined.among_devices) == ("gloo", "nccl")
            return str(joined.device)

    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    group = mock.Mock(all_gather_object=gather, get_rank=lambda: 1, get_world_size=lambda: 2)
    group.new_group = lambda backend, timeout: backend
    monkeypatch.setattr(ranks, "distributed", group)
    return join


def test_each_rank_takes_its_own_gpu(as_second_rank):
    assert [as_second_rank(name) for name in (None, "cuda", "cuda:1")] == ["cuda:1"] * 3
    assert as_second_rank("cuda:0", shown=[1]) == "cuda:0"  # as when a scheduler shows each rank only its own


def test_ranks_cannot_share_a_gpu(as_second_rank):
    with pytest.raises(InputError, match="share the GPU cuda:0; use --device cuda,"):
        as_second_rank("cuda:0")
    with pytest.raises(InputError, match=r"more ranks than GPUs.*--nproc-per-node 1"):
        as_second_rank(None, shown=[0])


def test_cuda_starts_before_its_memory_figures_are_reset(monkeypatch):
    monkeypatch.setattr(torch, "cuda", cuda := mock.Mock())
    devices.reset_peak_memory(device := torch.device("cuda:1"))
    assert cuda.mock_calls == [mock.call.init(), mock.call.reset_peak_memory_stats(device)]
