"""Geodesic dilation in plain torch, a row at a time. The GPU back end replaces only the two loops over rows."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from . import AFTER, BEFORE, OWN, STRAIGHT

# Both work in place, on `[planes, rows, columns]` views, and take last whether the sweep starts at the last row.
Sweep = Callable[[Tensor, Tensor, Tensor | None, bool], None]
Gather = Callable[[Tensor, Tensor, bool], None]


def _rows(count: int, backwards: bool) -> list[int]:
    return list(range(count))[:: -1 if backwards else 1]


def sweep(levels: Tensor, costs: Tensor, winners: Tensor | None, backwards: bool) -> None:
    rows = _rows(levels.shape[1], backwards)
    for last, row in itertools.pairwise(rows):
        padded = functional.pad(levels[:, last], (1, 1), value=-math.inf)
        best, place = torch.stack([padded[:, 1:-1], padded[:, :-2], padded[:, 2:]]).max(0)
        offered = best - costs[:, row]
        is_taken = offered > levels[:, row]
        levels[:, row] = torch.where(is_taken, offered, levels[:, row])
        if winners is not None:
            winners[:, row] = torch.where(is_taken, STRAIGHT + place, OWN)


def gather(flows: Tensor, winners: Tensor, backwards: bool) -> None:
    """Adds to each pixel the gradients of all that got their level through it."""
    for later, row in itertools.pairwise(_rows(flows.shape[1], not backwards)):
        flow, winner = flows[:, later], winners[:, later]
        flows[:, row] += torch.where(winner == STRAIGHT, flow, 0)
        flows[:, row, :-1] += torch.where(winner == BEFORE, flow, 0)[:, 1:]
        flows[:, row, 1:] += torch.where(winner == AFTER, flow, 0)[:, :-1]


def _along(number: int, *planes: Tensor | None) -> list[Any]:
    """The arguments of the sweep of that number."""
    return [*(each.mT if number % 2 and each is not None else each for each in planes), number % 4 >= 2]


def forward(levels: Tensor, costs: Tensor, rounds: int, sweep: Sweep = sweep) -> Tensor:
    levels = levels.clone()
    for number in range(4 * rounds):
        sweep(*_along(number, levels, costs, None))
    return levels


def backward(
    levels: Tensor, costs: Tensor, grad: Tensor, rounds: int, sweep: Sweep = sweep, gather: Gather = gather
) -> tuple[Tensor, Tensor]:
    levels, flows, cost_grad = levels.clone(), grad.clone(), torch.zeros_like(costs)
    winners = levels.new_full((4 * rounds, *levels.shape), OWN, dtype=torch.int8)
    for number in range(4 * rounds):
        sweep(*_along(number, levels, costs, winners[number]))
    for number in reversed(range(4 * rounds)):
        gather(*_along(number, flows, winners[number]))
        is_own = winners[number] == OWN
        cost_grad -= flows.masked_fill(is_own, 0)
        flows = torch.where(is_own, flows, 0)
    return flows, cost_grad
