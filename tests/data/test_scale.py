"""Pixels on another scale are refused, and dark ones are not."""

from dataclasses import replace

import numpy as np
import pytest
from samples import photo, scene

from morphtransformer import InputError
from morphtransformer.data.collection import Collection
from morphtransformer.data.examples import Examples
from morphtransformer.data.reading import UnreadableError, on_scale, read_on_scale, read_screened
from morphtransformer.data.scale import Scale, spectra_levels
from morphtransformer.run.migration import _cube_scale_from_1
from morphtransformer.tasks.images.decoded import scale_of, store_all, survey
from morphtransformer.tasks.scenes.patches import BandReduction

PHOTOS = np.stack([np.asarray(photo(seed, 24)) for seed in range(16)])
AS = {
    "8 bits": PHOTOS,
    "0 to 1": PHOTOS / 255,
    "16 bits": PHOTOS.astype(np.uint16) * 257,
    "12 bits": PHOTOS.astype(np.uint16) * 16,
    "8 bits in 16": PHOTOS.astype(np.uint16),
    "0 to 255": PHOTOS.astype(np.float32),
    "standardised": (PHOTOS - PHOTOS.mean()) / PHOTOS.std(),
}
FULL = {"8 bits", "0 to 1", "16 bits"}


def learnt(images, measured=True):
    collection = Collection(list(images), ["a", "b"] * (len(images) // 2))
    stores, preprocessing = store_all([collection], survey(collection), lossless=True)
    examples = Examples.of(stores, ("a", "b"), preprocessing)
    preprocessing = preprocessing.measured_on(examples.take(slice(None)))
    return replace(preprocessing, scale=scale_of(examples) if measured else None)


def read(images, preprocessing):
    chunks = list(read_on_scale(Collection(list(images)), preprocessing))
    if failures := [failure for chunk in chunks for failure in chunk.failures]:
        raise UnreadableError(failures)
    return sum(len(chunk.indices) for chunk in chunks)


@pytest.mark.parametrize("measured", [True, False])
@pytest.mark.parametrize("own", AS)
def test_only_the_same_scale_is_taken(own, measured):
    preprocessing = learnt(AS[own], measured)
    for given, images in AS.items():
        if given == own or {given, own} <= FULL:
            assert read(images, preprocessing) == 16
        else:
            with pytest.raises(InputError, match=r"values from .* to .*(another scale.* to |8-bit)"):
                read(images, preprocessing)


@pytest.mark.parametrize("measured", [True, False])
@pytest.mark.parametrize("own", AS)
def test_dark_frames_and_other_light_are_taken(own, measured):
    images, preprocessing = AS[own], learnt(AS[own], measured)
    dark = (images * 0.02).astype(images.dtype)
    for given in (dark[:1], np.zeros_like(images), [*dark[:8], *images[8:]], (images * 0.3).astype(images.dtype)):
        assert read(given, preprocessing) == len(given)


@pytest.mark.parametrize(("own", "given"), [("12 bits", "8 bits"), ("8 bits", "12 bits"), ("0 to 255", "0 to 1")])
def test_one_image_is_enough_where_no_light_explains_it(own, given):
    (chunk,) = read_on_scale(Collection([*AS[own][:2], AS[given][2]]), learnt(AS[own]))
    assert (chunk.indices, len(chunk.pixels), [failure.name for failure in chunk.failures]) == ([0, 1], 2, ["image[2]"])


@pytest.mark.parametrize(("own", "given"), [(16, 64), (64, 16), (16, 4)])
def test_two_bits_more_or_fewer_are_another_scale(own, given):
    with pytest.raises(InputError, match="another scale"):
        read(AS["8 bits in 16"] * given, learnt(AS["8 bits in 16"] * own))


def test_a_white_frame_is_taken_by_a_model_of_dim_images():
    assert read([4095 - AS["8 bits in 16"][0] // 16], learnt(AS["8 bits in 16"])) == 1


def test_a_dark_class_is_no_other_scale():
    images = AS["0 to 255"] * np.tile([1, 0.03], 8)[:, None, None, None]
    assert read(images[1::2], learnt(images)) == 8


@pytest.mark.parametrize("kinds", [("8 bits", "12 bits"), ("0 to 1", "0 to 255"), ("12 bits", "16 bits")])
def test_training_images_on_two_scales_are_refused(kinds):
    with pytest.raises(InputError, match="two scales"):
        learnt([*AS[kinds[0]][:8], *AS[kinds[1]][8:]])
    assert learnt([*AS["8 bits"][:8], *AS["16 bits"][8:]]).scale.types == ("u1", "u2")


def test_two_depths_are_found_though_brightness_varies_much():
    light = np.repeat(np.geomspace(0.15, 2, 8), 2)[:, None, None, None]
    lit = (PHOTOS * light).clip(0, 255).astype(np.uint16)
    assert learnt(lit * 257).scale.types == ("u2",)
    with pytest.raises(InputError, match=r"two scales: 16 from .* to 4,080 in uint16"):
        learnt([*lit * 16, *lit * 257])


def test_cubes():
    cube = scene()[0]
    reduction = BandReduction.fitted_to(cube)
    from_1 = _cube_scale_from_1({"band_mean": reduction.mean, "band_projection": reduction.projection})
    for scale in (Scale.measured(spectra_levels(cube)), Scale(**from_1)):
        scale.check_cube(np.where(np.arange(48)[:, None, None] < 40, np.nan, cube / 2))
        scale.check_cube(cube * np.nan)
        for other in (cube / 10_000, cube / 16, cube * 16, (cube - cube.mean()) / cube.std()):
            with pytest.raises(InputError, match="another scale"):
                scale.check_cube(other)


def test_a_short_last_chunk_does_not_release_results_that_will_be_refused():
    preprocessing, collection = learnt(AS["16 bits"]), Collection([*AS["12 bits"], AS["12 bits"][0]])
    chunks = read_screened(collection, preprocessing, spans=[range(16), range(16, 17)])
    with pytest.raises(InputError, match="16 more"):
        next(on_scale(chunks, collection, preprocessing))
