"""Telling a fill value from data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from morphtransformer.data.missing import fill_values


def spectra(seed, bands=8):
    return np.random.default_rng(seed).uniform(-50, 9000, (12, 10, bands)).round()


@pytest.mark.parametrize("fills", [[-9999], [-999], [65535], [-3.4e38], [1e20], [-7777], [-32768, -9999, 32767]])
@pytest.mark.parametrize("where", [np.s_[:2], np.s_[..., 3:5]])
def test_fills_are_found(fills, where):
    pixels = spectra(0)
    pixels[where] = fills[0]
    for row, fill in enumerate(fills[1:], 5):
        pixels[row] = fill
    assert sorted(fill_values(pixels)) == sorted(fills)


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
