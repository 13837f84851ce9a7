"""What each augmentation does to the values."""

import math

import numpy as np
import torch
from PIL import Image
from samples import arrays

from morphtransformer.data import augment


def test_shifts_and_flips_are_crops_of_the_reflected_image():
    images = torch.tensor(arrays(size=(8, 12))[0])
    mirror = torch.arange(len(images)) % 2 == 0
    for image, flipped, moved in zip(images, mirror, augment.shift_and_flip(images, 0.25, mirror, False), strict=True):
        padded = np.pad(image.flip(1) if flipped else image, ((2, 2), (3, 3), (0, 0)), mode="reflect")
        assert any(np.array_equal(padded[y : y + 8, x : x + 12], moved) for y in range(5) for x in range(7))


def test_turns_give_all_eight_symmetries_of_a_square():
    image = np.arange(16).reshape(4, 4, 1)
    turned = augment.shift_and_flip(torch.tensor(image).expand(200, 4, 4, 1), 0, torch.arange(200) % 2 == 0, True)
    expected = {np.rot90(side, turns).tobytes() for side in (image, image[::-1]) for turns in range(4)}
    assert {each.numpy().tobytes() for each in turned} == expected


def test_shrinking_is_bilinear_to_three_quarters():
    ramp = (torch.arange(16.0)[:, None] * 3 + torch.arange(24.0)).expand(1, 1, 16, 24)
    expected = np.asarray(Image.fromarray(ramp[0, 0].numpy()).transform(
        (18, 12), Image.Transform.EXTENT, (0, 0, 24, 16), Image.Resampling.BILINEAR
    ))  # fmt: skip
    np.testing.assert_allclose(augment.shrink(ramp)[0, 0], expected, atol=1e-4)


def test_light_gives_each_image_one_gain_and_one_offset():
    images = torch.tensor([0.0, 1, -2]).expand(500, 2, 1, 3)
    lit = augment.vary_light(images, 0.2)
    offsets, gains = lit[:, :1, :, :1], lit[:, :1, :, 1:2] - lit[:, :1, :, :1]
    torch.testing.assert_close(lit, images * gains + offsets)
    for drawn in (offsets, gains.log()):
        assert -0.2001 < drawn.min() < -0.19 and 0.19 < drawn.max() < 0.2001


def test_erasing_zeroes_one_box_of_every_channel():
    images = torch.rand(200, 2, 20, 40) + 1
    erased = augment.erase_square(images, 0.3)
    gone = erased == 0
    rows, columns = gone.any(3, keepdim=True), gone.any(2, keepdim=True)
    assert torch.equal(gone, rows & columns) and torch.equal(gone[:, 0], gone[:, 1])
    assert (rows.sum(2).max(), columns.sum(3).max()) == (6, 12) and gone.any(0).all()
    assert torch.equal(erased[~gone], images[~gone])


def test_a_cut_keeps_the_centre_and_takes_one_side_from_the_neighbour():
    numbers = torch.arange(50.0)[:, None, None, None]
    swapped = augment.swap_surroundings(numbers.expand(50, 1, 7, 7), 1)
    taken = swapped != numbers
    assert torch.equal(swapped[taken], numbers.roll(1, 0).expand_as(swapped)[taken])
    assert not (taken & taken.flip(2, 3)).any() and not taken[:, :, 3, 3].any()
    assert math.isclose(taken.float().mean(), 0.44, abs_tol=0.03)  # the part of 7 x 7 beyond 0.4 of the centre
