"""Choosing the groups to hold out."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import examples

from morphtransformer.data.holdout import group_holdout

SEEDS = st.integers(0, 99)


def held(targets, groups=None, fraction=0.2, seed=0, barred=None, favoured=None, digests=None):
    masks = (np.zeros(len(targets), bool) if mask is None else mask for mask in (barred, favoured))
    return group_holdout(examples(targets, groups, digests), [], fraction, seed, *masks)


@given(st.lists(st.integers(1, 300), min_size=2, max_size=5), st.floats(0.05, 0.95), SEEDS)
def test_every_class_is_split_in_proportion_and_is_on_both_sides(counts, fraction, seed):
    targets, counts = np.repeat(np.arange(len(counts)), counts), np.array(counts)
    found = np.bincount(targets, held(targets, fraction=fraction, seed=seed))
    assert (found < counts).all() and (found > 0)[counts > 1].all()
    assert (np.abs(found - fraction * counts) <= 1 + 0.09 * min(fraction, 1 - fraction) * counts).all()


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 30)), min_size=2, max_size=200), SEEDS)
def test_groups_stay_whole_and_every_class_is_trained_on(rows, seed):
    targets, groups = np.array(rows).T
    mask = held(targets, groups, seed=seed)
    assert not set(groups[mask]) & set(groups[~mask]) and set(targets[~mask]) == set(targets)


@pytest.mark.parametrize("huge", [15, 30, 60, 200])
def test_one_huge_group_neither_swells_the_share_nor_empties_its_class(huge):
    targets, groups = np.r_[np.arange(100) % 2, [0] * huge], np.r_[np.arange(100), [100] * huge]
    for seed in range(20):
        mask = held(targets, groups, seed=seed)
        assert (0.18 if huge < 100 else 0.11) <= mask.mean() <= 0.22
        assert np.count_nonzero(~mask[:100] & (targets[:100] == 0)) >= 25


def test_a_rare_class_does_not_drag_a_huge_group_out():
    groups, targets = np.r_[[0] * 450, [1] * 450, 2:102], np.arange(1000) % 2
    targets[[0, 450]] = 2
    assert held(targets, groups).mean() <= 0.2


def test_patients_with_every_class_are_held_out_whole():
    groups = np.repeat(np.arange(10), 30)
    assert all(held(np.arange(300) % 3, groups, seed=seed).sum() == 60 for seed in range(10))


@pytest.mark.parametrize(("count", "most_moved"), [(200, 0.04), (20_000, 0)])
def test_adding_images_leaves_the_earlier_ones_on_their_side(count, most_moved):
    targets, shuffled = np.arange(2 * count) % 2, np.random.default_rng(0).permutation(2 * count)
    after = np.empty(2 * count, bool)
    after[shuffled] = held(targets[shuffled], digests=shuffled)
    assert np.mean(held(targets[:count]) != after[:count]) <= most_moved


@given(SEEDS)
def test_barred_groups_train_and_favoured_ones_stay_held_out(seed):
    targets = np.arange(90) % 2
    before = np.r_[held(targets[:50], seed=99), [False] * 40]
    after = held(targets, seed=seed, barred=~before & (np.arange(90) < 50), favoured=before)
    assert (after[:50] == before[:50]).all() and after.sum() == 18
