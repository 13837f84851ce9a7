"""Pictures as people really save them."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps
from samples import picture, save

from morphtransformer import InputError
from morphtransformer.data.decode import decode
from morphtransformer.data.preprocessing import Preprocessing
from morphtransformer.data.reading import read_one

RGB = picture(0, 0, (6, 10))
DEEP = np.random.default_rng(0).integers(0, 2**16, (6, 10, 7), np.uint16)


def read(image, channels=3, dtype="uint8", size=(6, 10)):
    return Preprocessing(*size, channels, dtype).conform(decode(image))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_exif_orientation(tmp_path, orientation, suffix):
    tagged = Image.fromarray(RGB)
    tagged.getexif()[0x112] = orientation
    path = save(tmp_path / f"a{suffix}", tagged, exif=tagged.getexif())
    with Image.open(path) as opened:
        expected = np.asarray(ImageOps.exif_transpose(opened if suffix == ".jpg" else tagged))
    np.testing.assert_array_equal(decode(path).pixels, expected)
    with Image.open(io.BytesIO(path.read_bytes())) as opened:
        np.testing.assert_array_equal(decode(opened).pixels, expected)


def tiff_encode(pixels):
    tifffile.imwrite(file := io.BytesIO(), pixels)
    return file.getvalue()


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("encode", [imagecodecs.png_encode, tiff_encode])
def test_sixteen_bits_keep_their_precision(channels, encode):
    pixels = np.ascontiguousarray(DEEP[..., :channels])
    found = read(bytes(encode(pixels.squeeze())), channels, "float32")
    np.testing.assert_array_equal(np.rint(found.astype(float) * 65535), pixels)


@pytest.mark.parametrize(
    ("channels", "bands_first", "options"),
    [
        (7, False, {}),
        (7, True, {}),
        (4, False, {"photometric": "rgb"}),  # which calls the fourth band alpha
        (7, False, {"photometric": "minisblack", "planarconfig": "contig", "compression": "lzw"}),
        (7, True, {"photometric": "minisblack", "planarconfig": "separate", "byteorder": ">"}),
    ],
)
def test_multi_band_float_tiff(tmp_path, channels, bands_first, options):
    pixels = (DEEP[:, :6, :channels] - 3e4).astype(np.float32)
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(pixels, 2, 0) if bands_first else pixels, **options)
    assert not decode(tmp_path / "a.tif").alpha
    np.testing.assert_array_equal(read(tmp_path / "a.tif", channels, "float32", (6, 6)), pixels)


def test_a_tiffs_soft_alpha_is_opacity_to_a_model_of_colours(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 6, 4), np.uint8)
    for name in ("a.tif", "a.png"):
        Image.fromarray(pixels).save(tmp_path / name)
    np.testing.assert_array_equal(read_one(tmp_path / "a.tif", Preprocessing(6, 6, 4, "uint8", (0,), (1,))), pixels)
    colours = Preprocessing(6, 6, 3, "uint8", (0,), (1,))
    np.testing.assert_array_equal(read_one(tmp_path / "a.tif", colours), read_one(tmp_path / "a.png", colours))


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("L", "PNG"),
        ("P", "GIF"),
        ("1", "PNG"),
        ("1", "TIFF"),
        ("P", "TIFF"),
        ("CMYK", "TIFF"),
        ("RGBA", "PNG"),
        ("LA", "PNG"),
        ("RGB", "BMP"),
        ("RGB", "WEBP"),
    ],
)
def test_every_mode_is_the_same_picture_whatever_the_file_is_called(tmp_path, mode, kind):
    pixels = np.where(RGB[..., 1:2] > 50, 255, 0).astype(np.uint8).repeat(3, 2)
    path = save(tmp_path / "é 1.JPG", Image.fromarray(pixels).convert(mode), format=kind, lossless=True)
    np.testing.assert_array_equal(read(path), pixels)
    np.testing.assert_array_equal(read(path, channels=1), pixels[..., :1])


@pytest.mark.parametrize("ink", [0, 255])
@pytest.mark.parametrize("suffix", [".png", ".tif", ".gif"])
def test_a_shape_on_a_transparent_background_survives(tmp_path, ink, suffix):
    pixels = np.full((6, 10, 4), (ink, ink, ink, 0), np.uint8)
    pixels[2:4, 3:7, 3] = 255
    found = read(save(tmp_path / f"a{suffix}", pixels))
    np.testing.assert_array_equal(found[..., 0], np.where(pixels[..., 3], ink, 255 - ink))


def test_a_subject_at_the_edge_of_a_wide_image_is_kept():
    pixels = np.zeros((40, 400, 3), np.uint8)
    pixels[:, :50] = 255
    assert read(pixels, size=(8, 8))[:, 0].min() > 200


def test_resizing_matches_pillow():
    pixels = picture(1, 0, (90, 61))
    expected = np.asarray(Image.fromarray(pixels).resize((10, 6), Image.Resampling.BILINEAR))
    np.testing.assert_allclose(read(pixels).astype(int), expected, atol=1)


def test_arrays_of_every_scale_and_layout_agree():
    for same in (
        RGB / 255,
        RGB.astype(np.int64),
        RGB.astype(np.uint16) * 257,
        torch.tensor(RGB).permute(2, 0, 1) / 255,
    ):
        np.testing.assert_array_equal(read(same), RGB)


@pytest.mark.parametrize(
    ("pixels", "message"),
    [(RGB.astype(float), "floats from 0 to 1"), (RGB * np.nan, "NaN"), (DEEP, "7 channels"), (RGB[0, 0], "must be")],
)
def test_arrays_that_would_mislead_are_refused(pixels, message):
    with pytest.raises(InputError, match=message):
        read(pixels)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF"])
@pytest.mark.parametrize("share", [0, 0.6])
def test_truncated_files_are_refused(kind, share):
    Image.fromarray(picture(0, 0, (64, 64))).save(buffer := io.BytesIO(), kind)
    with pytest.raises(InputError, match="damaged" if share else "empty"):
        decode(buffer.getvalue()[: int(share * buffer.tell())])


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [10_000, 100_000])
def test_an_image_past_the_pixel_limit_is_refused_from_its_header(side):
    png = bytes(imagecodecs.png_encode(RGB))
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    with pytest.raises(InputError, match="limit of 89,000,000 pixels"):
        decode(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
