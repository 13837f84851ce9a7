"""Telling a fill value from data."""

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from samples import SMALL

import morphtransformer as mt
from morphtransformer.data.missing import fill_values, may_have_fills
from morphtransformer.data.scale import Scale, levels_of


def spectra(seed, bands=8):
    return np.random.default_rng(seed).uniform(-50, 9000, (12, 10, bands)).round()


@pytest.mark.parametrize("fills", [[-9999], [-999], [65535], [-3.4e38], [1e20], [-7777], [-32768, -9999, 32767]])
@pytest.mark.parametrize("where", [np.s_[:2], np.s_[..., 3:5]])
def test_fills_are_found(fills, where):
    pixels = spectra(0)
    pixels[where] = fills[0]
    for row, fill in enumerate(fills[1:], 5):
        pixels[row] = fill
    assert sorted(fill_values(pixels)) == sorted(fills) and may_have_fills(pixels[None])


@given(st.integers(0, 10**6), st.sampled_from([1, 3, 4, 30]), st.sampled_from([1e-3, 1, 300, 1e6]))
def test_measurements_hold_none(seed, bands, scale):
    generator, shape = np.random.default_rng(seed), (16, 16, bands)
    normal = generator.normal(size=shape)
    for pixels in (normal, normal.clip(-1, 1), np.exp(3 * normal), (normal + 50) * (normal[..., :1] > 0), normal > 0):
        assert not fill_values(pixels * scale) and not fill_values((pixels * scale).round())


def test_highlights_and_air_are_data():
    grey = spectra(0, 1).clip(0) // 30
    for background in (65535, 4095, -1000, -1024, 0):
        assert not fill_values(np.where(grey > 200, background, grey + 100))


@pytest.fixture(scope="module")
def tiles():
    labels = np.arange(24) % 2
    noise = np.random.default_rng(0).integers(0, 300, (24, 12, 12, 6))
    return (2000 + noise + 400 * labels[:, None, None, None] * [1, 0, 1, 0, 1, 1]).astype(np.int16), labels


def test_every_kind_of_gap_in_a_tile_is_filled_alike(tiles, tmp_path, no_report):
    (images, labels), gaps = tiles, np.zeros(tiles[0].shape, bool)
    gaps[::3, :5], gaps[5, ..., 1] = True, True
    marked = {fill: np.where(gaps, fill, images) for fill in (-9999, 0)}
    classifier = mt.train((marked[0], labels), tmp_path / "run", nodata=0, epochs=8, architecture=SMALL, device="cpu")
    usual = np.array(classifier.config.preprocessing.mean) * 32767
    np.testing.assert_allclose(usual, images.mean((0, 1, 2)), rtol=0.02)
    assert classifier.evaluate((marked[0], labels))["accuracy"] == classifier.metrics["accuracy"] == 1
    masked = np.ma.masked_array(images, gaps)
    means = masked.mean((1, 2), keepdims=True).filled(usual[1])
    exact, rounded = (classifier.predict_proba(np.where(gaps, fill, images) / 32767) for fill in (means, means.round()))
    for number, tile in enumerate(np.where(gaps, 1999, images)):
        tifffile.imwrite(
            tmp_path / f"{number:02}.tif", tile, planarconfig="contig", extratags=[(42113, "s", 0, "1999")]
        )
    for integers in (*marked.values(), masked, sorted(tmp_path.glob("*.tif"))):
        np.testing.assert_allclose(classifier.predict_proba(integers), rounded, atol=1e-3)
    np.testing.assert_allclose(classifier.predict_proba(np.where(gaps, np.nan, images / 32767)), exact, atol=1e-3)
    with pytest.raises(mt.InputError, match="only NaN or other no-data"):
        classifier.predict([np.full((12, 12, 6), -9999, np.int16)])


def test_a_run_that_measured_fills_as_data_refuses_neither_them_nor_the_rest():
    tiles = np.random.default_rng(0).random((50, 8, 8, 2), np.float32)
    tiles[0, :4] = -9999
    assert not Scale.estimated(tiles.mean((0, 1, 2)), tiles.std((0, 1, 2))).plainly_off(levels_of(tiles)).any()
