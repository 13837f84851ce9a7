"""The geodesic dilation, against SciPy's shortest paths and against its definition, pixel by pixel."""

import itertools
import math

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, sparse

from morphtransformer.functional import geodesic_dilation2d

NEIGHBOURS = [step for step in itertools.product((-1, 0, 1), repeat=2) if any(step)]


def by_definition(levels, costs, rounds):
    """Of one plane, in torch's scalars so that autograd follows it."""
    height, width = levels.shape
    found = {place: levels[place] for place in np.ndindex(height, width)}
    for down, right in [(1, 0), (0, 1), (-1, 0), (0, -1)] * rounds:
        for y, x in sorted(found, key=lambda place: place[0] * down + place[1] * right):
            behind = [(y - down + side * right, x - right + side * down) for side in (-1, 0, 1)]
            found[y, x] = max([found[y, x], *(found[each] - costs[y, x] for each in behind if each in found)])
    return torch.stack(list(found.values())).view(height, width)


def by_dijkstra(levels, costs):
    """From one more node, which leads to each pixel at the price of its level."""
    numbers = np.arange(levels.size).reshape(levels.shape)
    graph = sparse.lil_array((levels.size + 1,) * 2)
    for (y, x), (down, right) in itertools.product(np.ndindex(levels.shape), NEIGHBOURS):
        if 0 <= y + down < levels.shape[0] and 0 <= x + right < levels.shape[1]:
            graph[numbers[y + down, x + right], numbers[y, x]] = costs[y, x]
    top = levels.max() + 1
    graph[-1, :-1] = top - levels.ravel()
    return top - sparse.csgraph.dijkstra(graph, indices=levels.size)[:-1].reshape(levels.shape)


def random_pair(*shape, dtype=torch.float64):
    return (3 * torch.randn(shape, dtype=dtype)).requires_grad_(), torch.rand(shape, dtype=dtype).requires_grad_()


def assert_as_defined(shape, rounds, dtype):
    levels, costs = random_pair(*shape, dtype=dtype)
    found, grad = geodesic_dilation2d(levels, costs, rounds), torch.randn_like(levels)
    expected = torch.stack([by_definition(*plane, rounds) for plane in zip(levels, costs, strict=True)])
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    grads = (torch.autograd.grad(each, (levels, costs), grad, materialize_grads=True) for each in (found, expected))
    torch.testing.assert_close(*grads)


@pytest.mark.parametrize(
    ("shape", "rounds", "dtype"),
    [((2, 5, 9), 1, torch.float64), ((1, 7, 1), 1, torch.float32), ((1, 4, 6), 2, torch.float32)],
)
def test_values_and_gradients(backend, shape, rounds, dtype):
    assert_as_defined(shape, rounds, dtype)


@given(st.integers(1, 19), st.integers(1, 19), st.integers(1, 2), st.sampled_from([torch.float32, torch.float64]))
def test_any_size(height, width, rounds, dtype):
    assert_as_defined((1, height, width), rounds, dtype)


def test_enough_rounds_find_the_cheapest_paths():
    levels, costs = (each.detach() for each in random_pair(1, 21, 34))
    costs = costs**4 + 1e-3
    expected = by_dijkstra(levels[0].numpy(), costs[0].numpy())
    np.testing.assert_allclose(geodesic_dilation2d(levels, costs, 12)[0], expected)
    assert not np.allclose(geodesic_dilation2d(levels, costs, 1)[0], expected)


def test_one_cost_everywhere_gives_the_chessboard_distance():
    mask = torch.rand(40, 70) > 0.01
    levels = torch.where(mask, -math.inf, 0)[None]
    expected = ndimage.distance_transform_cdt(mask.numpy(), "chessboard")
    np.testing.assert_array_equal(-geodesic_dilation2d(levels, torch.tensor(1), 1)[0], expected)


def test_a_wall_stops_any_level_and_a_nan_fills_its_channel_alone(backend):
    levels, costs = torch.zeros(2, 3, 3, 5)
    levels[0, 0, 0], costs[0, :, 2], costs[1, 2, 2] = math.inf, math.inf, math.nan
    found = geodesic_dilation2d(levels, costs, 1)
    assert found[0].tolist() == [[math.inf, math.inf, 0, 0, 0]] * 3
    assert found[1].isnan().all() and not found[2].any()


def test_ties_go_the_same_way_on_every_back_end(backend):
    levels = torch.tensor([[[1.0, 1, 1], [0, 0, 1]]], requires_grad=True)
    geodesic_dilation2d(levels, torch.zeros(1), 1).relu_().sum().backward()
    assert levels.grad.tolist() == [[[2, 2, 1], [0, 0, 1]]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_layouts_threads_and_half_precision(dtype):
    levels, costs = (each.detach().to(dtype) for each in random_pair(5, 3, 40, 50))
    found = geodesic_dilation2d(levels.contiguous(memory_format=torch.channels_last), costs[:, :1])
    planes = [geodesic_dilation2d(one.float(), cost[0].float()) for one, cost in zip(levels, costs, strict=True)]
    torch.testing.assert_close(found, torch.stack(planes).to(dtype), rtol=0, atol=0)
    assert geodesic_dilation2d(levels[:0], costs[:0]).shape == (0, 3, 40, 50)


def test_torch_can_check_compile_and_map_it():
    levels, costs = random_pair(3, 2, 6, 7)
    torch.library.opcheck(torch.ops.morphtransformer.geodesic_dilation.default, (levels, costs, 1))
    compiled = torch.compile(geodesic_dilation2d, fullgraph=True, backend="aot_eager")
    expected = geodesic_dilation2d(levels, costs)
    torch.testing.assert_close(compiled(levels, costs), expected)
    each = torch.vmap(torch.func.grad(lambda *pair: geodesic_dilation2d(*pair).square().sum(), (0, 1)))(levels, costs)
    torch.testing.assert_close(each, torch.autograd.grad(expected.square().sum(), (levels, costs)))
    with pytest.raises(ValueError, match="do not suit"):
        torch.ops.morphtransformer.geodesic_dilation(levels, costs, -1)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(geodesic_dilation2d, (levels, costs), (levels, costs))


@pytest.mark.filterwarnings("ignore")
def test_onnx_runtime_gives_the_same_values(tmp_path):
    class Spreading(torch.nn.Module):
        def forward(self, levels, costs):
            return geodesic_dilation2d(levels, costs, 1)

    levels, costs = (each.detach() for each in random_pair(2, 3, 11, 14, dtype=torch.float32))
    torch.onnx.export(Spreading().eval(), (levels, costs), tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    (found,) = session.run(None, {"levels": levels.numpy(), "costs": costs.numpy()})
    np.testing.assert_array_equal(found, Spreading()(levels, costs))


@pytest.mark.parametrize(
    ("input", "cost", "rounds", "message"),
    [
        (torch.zeros(1, 4, 4, dtype=torch.uint8), torch.ones(1), 1, "floating point"),
        (torch.zeros(4, 4), torch.ones(1), 1, r"\[C, H, W\], not \[4, 4\]"),
        (torch.zeros(1, 4, 4), 0.5, 1, "cost must be a tensor"),
        (torch.zeros(1, 4, 4), torch.ones(3, 4), 1, "must broadcast"),
        (torch.zeros(1, 4, 4), torch.ones(1), 0, "rounds must be"),
    ],
)
def test_wrong_arguments_are_named(input, cost, rounds, message):
    with pytest.raises((TypeError, ValueError), match=message):
        geodesic_dilation2d(input, cost, rounds)
