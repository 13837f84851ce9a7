"""Finding near-duplicates."""

import numpy as np
import pytest
import torch
from PIL import Image
from samples import photo, retaken, save
from scipy.spatial.distance import cdist

from morphtransformer.data.twins import neighbours
from morphtransformer.settings import Settings
from morphtransformer.tasks.images.prepare import open_data, training_data


def groups_of(images, labels=None, **settings):
    labels = np.arange(len(images)) % 2 if labels is None else labels
    chosen = Settings(holdout=0, **settings)
    return training_data(open_data((images, labels), chosen), chosen, {})[0].train.groups


def assert_same_groups(found, expected):
    np.testing.assert_array_equal(*(np.equal.outer(groups, groups) for groups in (found, expected)))


def grainy(image, seed, deviation=2):
    return (np.asarray(image) + np.random.default_rng(seed).normal(0, deviation, np.shape(image))).clip(0, 255) / 255


@pytest.mark.parametrize("size", [None, 8, 200])
def test_crops_exposures_and_resaves_are_grouped_at_any_image_size(tmp_path, size):
    paths = [save(tmp_path / f"{i}.jpg", retaken(photo(i // 3), i), quality=50 + i % 40) for i in range(120)]
    assert_same_groups(groups_of(paths, np.arange(120) // 3 % 2, image_size=size), np.arange(120) // 3)


@pytest.mark.parametrize("convert", [lambda x: x.astype(np.uint16) * 16, lambda x: x[..., :1] * 4.0 - 600])
def test_deep_and_signed_pixels(convert):
    images = np.stack([retaken(photo(i // 2), i).resize((48, 48)) for i in range(60)])
    assert_same_groups(groups_of(convert(images)), np.arange(60) // 2)


def test_the_frames_of_a_video_are_one_group_whether_it_pans_or_stands():
    frames = [photo(0, 160).resize((64, 64), box=(t, t / 2, 96 + t, 96 + t / 2)) for t in range(60)]
    frames += [photo(1, 64)] * 60 + [photo(seed, 64) for seed in range(2, 162)]
    labels = np.r_[[0] * 60, [1] * 60, np.arange(160) % 2]
    found = groups_of([grainy(frame, seed) for seed, frame in enumerate(frames)], labels)
    assert_same_groups(found, np.r_[[0] * 60, [1] * 60, 2:162])


def test_very_many_exposures_of_each_picture():
    originals = [photo(seed) for seed in range(12)]
    images = [retaken(originals[i // 50], i) for i in range(600)]
    assert_same_groups(groups_of(images, np.arange(600) // 50 % 2), np.arange(600) // 50)


def test_a_fixed_camera_does_not_make_every_image_a_twin():
    assert len(set(groups_of([grainy(photo(0), seed) for seed in range(120)]))) == 120


def test_look_alikes_and_blanks_of_other_shades_are_not_twins():
    digits = training_data(open_data("digits", Settings()), Settings(), {})[0]
    assert len({*digits.train.groups, *digits.held_out.groups}) > 0.99 * 1797
    assert_same_groups(groups_of([Image.new("L", (40, 40), i // 2) for i in range(40)]), np.arange(40) // 2)


def test_given_groups_are_kept_and_joined_only_by_twins():
    images = [photo(i) for i in range(39)] + [photo(0).resize((64, 64))]
    assert_same_groups(groups_of(images, groups=np.arange(40) // 4), np.arange(40) // 4 % 9)
    assert_same_groups(groups_of(images, groups=[None] * 38 + ["a", "a"]), np.r_[0:38, 0, 0])
    assert len(set(groups_of(images, groups="none"))) == 40


def test_the_same_picture_under_two_labels_is_named(tmp_path, capsys):
    paths = [save(tmp_path / f"{i}.png", photo(i)) for i in range(30)] + [save(tmp_path / "again.jpg", photo(3))]
    found = groups_of(paths)
    assert found[3] == found[30] and f"two labels: {paths[3]} (1) and {paths[30]} (0)" in capsys.readouterr().err


@pytest.mark.parametrize(("exact", "recall"), [(4096, 1), (100, 0.99)])
def test_neighbours_match_brute_force(monkeypatch, exact, recall):
    monkeypatch.setattr(neighbours, "_EXACT", exact)
    monkeypatch.setattr(neighbours, "_CELL", 20)
    vectors = torch.nn.functional.normalize(torch.randn(1000, 50).repeat(2, 1) + 0.3 * torch.randn(2000, 50))
    distances, numbers, nearest = cdist(vectors, vectors, "cosine") + 9 * np.eye(2000), np.arange(2000), np.zeros(2000)
    for part, near, found in neighbours.neighbours(vectors.__getitem__, numbers, numbers, 3):
        np.testing.assert_allclose(found, distances[part[:, None], near], atol=1e-5)
        nearest[part] = near[:, 0]
    assert np.mean(nearest == distances.argmin(1)) >= recall
