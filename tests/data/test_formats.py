"""A file's own pixels, at full depth, whatever its metadata says."""

import io
import logging
import struct
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import photo, picture

from morphtransformer import InputError
from morphtransformer.data.collection import Collection
from morphtransformer.data.decode import Picture, decode
from morphtransformer.data.preprocessing import Preprocessing
from morphtransformer.data.reading import Unreadable, UnreadableError, read_chunks
from morphtransformer.data.sources.listing import is_image
from morphtransformer.report.pictures import thumbnail

RGB = picture(0, 0, (24, 40))
GREY = RGB[..., :1]
SMOOTH = np.asarray(photo(0, 64))[:32]
TURNED = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, 6, 0)  # a quarter, clockwise


def deep(bits, channels=3):
    return np.random.default_rng(bits).integers(0, 2**bits, (24, 40, channels), np.uint16)


def tiff(*pages, **options):
    """A page is an array, or an array and its own options."""
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for page in pages:
            pixels, own = page if isinstance(page, tuple) else (page, {})
            writer.write(pixels, **options | own)
    return file.getvalue()


def saved(pixels, kind, **options):
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def heic(pixels, mode="RGB", **options):
    pillow_heif.from_bytes(mode, pixels.shape[1::-1], pixels.tobytes()).save(
        file := io.BytesIO(), quality=95, **options
    )
    return file.getvalue()


def assert_shows(content, expected, atol=0):
    pixels = decode(content).pixels
    assert pixels.shape == np.atleast_3d(expected).shape
    np.testing.assert_allclose(pixels.astype(float), np.atleast_3d(expected), atol=atol)


@pytest.mark.parametrize("channels", [1, 2, 3, 7])
@pytest.mark.parametrize("spare", [np.s_[...], np.s_[None], np.s_[None, None]])
def test_axes_of_length_one_do_not_scramble_a_tiff(channels, spare):
    assert_shows(tiff(deep(16, channels)[spare]), deep(16, channels))


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize(
    "pages",
    [
        [(RGB[::4, ::4], {"subfiletype": 1}), RGB],
        [RGB[::2, ::2], RGB],
        [RGB, (RGB[::2, ::2], {"subfiletype": 1})],
        [(GREY[::4, ::4, 0], {"subfiletype": 1, "subifds": 1}), RGB],
        [RGB, RGB[::-1]],
    ],
    ids=["marked", "unmarked", "last", "behind it", "frames"],
)
def test_a_thumbnail_is_not_the_picture(pages, metadata):
    assert_shows(tiff(*pages, metadata=metadata), RGB)


def test_a_palette_picture_after_its_thumbnail():
    colours = np.random.default_rng(0).integers(0, 256, (3, 256), np.uint16)
    assert_shows(tiff(RGB[::4, ::4], (GREY[..., 0], {"colormap": colours * 257})), colours.T[GREY[..., 0]])


def ome(*files, size=(40, 24)):
    planes = "".join(
        f'<TiffData FirstC="{i}" IFD="0" PlaneCount="1"><UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
        for i, name in enumerate(files)
    )
    sizes = f'SizeX="{size[0]}" SizeY="{size[1]}" SizeC="{len(files)}" SizeZ="1" SizeT="1"'
    pixels = f'<Pixels DimensionOrder="XYCZT" Type="uint8" {sizes}>{planes}</Pixels>'
    return f'<?xml version="1.0"?><OME UUID="urn:uuid:a.tif"><Image>{pixels}</Image></OME>'


@pytest.mark.parametrize(
    "description",
    [
        ome("a.tif", "b.tif"),
        ome("b.tif", "a.tif", "gone.tif"),
        ome("b.tif"),
        ome("a.tif", size=(24, 40)),
        "<OME><Image></OME>",
        '{"shape": [40, 24]}',
        '{"shape": [2, 12, 40]}',
        '{"shape": [100, 100, 3]}',
        '{"shape": "square"}',
        "ImageJ=1.53\nimages=5\nslices=5\n",
        "ImageJ=1.53\nimages=many\nchannels=0\n",
    ],
    ids=range(11),
)
def test_a_description_that_does_not_fit_is_ignored(tmp_path, description):
    for name, pixels in (("a.tif", GREY), ("b.tif", ~GREY)):
        own = description.replace('OME UUID="urn:uuid:a.tif"', f'OME UUID="urn:uuid:{name}"')
        (tmp_path / name).write_bytes(tiff(pixels[..., 0], description=own, metadata=None))
    assert_shows(tmp_path / "a.tif", GREY)


@pytest.mark.parametrize("options", [{"ome": True}, {"imagej": True}, {"truncate": True}, {"compression": "zlib"}])
def test_a_stack_is_bands_and_is_refused_if_it_is_cut_off(options):
    tifffile.imwrite(file := io.BytesIO(), np.moveaxis(deep(16, 5), 2, 0), **options)
    assert_shows(file.getvalue(), deep(16, 5))
    with pytest.raises(InputError, match="damaged"):
        decode(file.getvalue()[: file.tell() // 2])


def ppm(pixels, bits, plain=False):
    kind = (2 if plain else 5) + (pixels.shape[2] == 3)
    body = " ".join(map(str, pixels.ravel())).encode() if plain else pixels.astype(">u2").tobytes()
    return f"P{kind}\n# 1 comment\n40 24\n{2**bits - 1}\n".encode() + body


def packed_tiff(pixels, bits):
    rows = np.unpackbits(pixels.astype(">u2")[..., None].view(np.uint8), axis=-1)[..., -bits:].reshape(24, -1)
    tifffile.imwrite(file := io.BytesIO(), pixels.squeeze(), metadata=None, byteorder=">")
    file.seek(0)
    with tifffile.TiffFile(file) as opened:
        page, packed = opened.pages[0], np.packbits(rows, axis=1).tobytes()
        page.tags["BitsPerSample"].overwrite((bits,) * pixels.shape[2])
        page.tags["StripByteCounts"].overwrite(len(packed))
    return file.getvalue()[: page.dataoffsets[0]] + packed


WRITERS = {
    "tiff": packed_tiff,
    "ppm": ppm,
    "plain ppm": lambda pixels, bits: ppm(pixels, bits, plain=True),
    "jp2": lambda pixels, bits: imagecodecs.jpeg2k_encode(pixels.squeeze(), bitspersample=bits, codecformat="jp2"),
    "j2k": lambda pixels, bits: imagecodecs.jpeg2k_encode(pixels.squeeze(), bitspersample=bits, codecformat="j2k"),
}


@pytest.mark.parametrize("compression", [None, "lzw", "packbits", "zlib"])
@pytest.mark.parametrize("layout", [{"rowsperstrip": 5}, {"tile": (16, 16)}, {"planarconfig": "separate"}])
def test_a_cut_off_tiff_is_never_filled_in(compression, layout, monkeypatch):
    monkeypatch.setattr(logging.getLogger("tifffile"), "disabled", True)
    pixels = np.moveaxis(RGB, -1, 0) if "planarconfig" in layout else RGB
    content = tiff(pixels, photometric="rgb", compression=compression, **layout)
    assert_shows(content, RGB)
    for length in range(len(content) // 2, len(content), 97):
        with pytest.raises(InputError, match="damaged"):
            decode(content[:length])


def test_a_tiff_with_a_short_strip_is_refused():
    file = io.BytesIO(tiff(RGB, compression="lzw"))
    with tifffile.TiffFile(file) as opened:
        sizes = opened.pages.first.tags["StripByteCounts"]
        sizes.overwrite(sizes.value[0] // 2)
    with pytest.raises(InputError, match="damaged"):
        decode(file.getvalue())


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("bits", [9, 10, 12, 16])
def test_the_declared_depth_is_the_full_range(writer, channels, bits):
    content = bytes(WRITERS[writer](deep(bits, channels), bits))
    assert_shows(content, deep(bits, channels) / (2**bits - 1) * 65535, atol=2 ** (16 - bits) - 0.5)
    with pytest.raises(InputError, match="damaged"):
        decode(content[: len(content) // 2])


@pytest.mark.parametrize(
    "encode",
    [
        lambda pixels: imagecodecs.avif_encode(pixels >> 6, 100, bitspersample=10, speed=10),
        lambda pixels: imagecodecs.jpeg8_encode(pixels >> 4, 100, bitspersample=12),
        lambda pixels: heic(pixels, "RGB;16"),
    ],
    ids=["avif", "jpeg", "heic"],
)
def test_deep_photos(encode):
    pixels = SMOOTH.astype(np.uint16) * 257
    assert_shows(bytes(encode(pixels)), pixels, atol=3000)


def test_heic_is_upright_and_keeps_its_transparency():
    assert_shows(heic(SMOOTH, exif=TURNED), np.rot90(SMOOTH, -1), atol=12)
    assert decode(heic(np.dstack([SMOOTH, SMOOTH[..., 0]]), "RGBA")).alpha
    with pytest.raises(InputError, match="damaged"):
        decode(heic(SMOOTH)[:-200])


def test_heic_is_known_under_a_cameras_own_extension(tmp_path):
    (path := tmp_path / "DSC01.HIF").write_bytes(heic(SMOOTH))
    assert is_image(str(path)) and not is_image(str(path), format_1=True)


def chunk(kind, body, checksum=None):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", checksum or zlib.crc32(kind + body))


@pytest.mark.parametrize("pixels", [RGB, deep(16)], ids=["8 bits", "16 bits"])
@pytest.mark.parametrize("place", [33, -12], ids=["before", "after"])
@pytest.mark.parametrize(
    "odd",
    [
        chunk(b"zTXt", b"Comment\0\0" + zlib.compress(bytes(3 << 20))),
        chunk(b"iCCP", b"Profile\0\0" + zlib.compress(bytes(3 << 20))),
        chunk(b"tEXt", b"Title\0edited", checksum=1),
        chunk(b"tEXt", b"Raw profile type exif\0\n\n\nnot hexadecimal"),
        chunk(b"pHYs", b"\0"),
        chunk(b"gAMA", b""),
        chunk(b"acTL", b"\0"),
    ],
    ids=range(7),
)
def test_odd_metadata_in_a_png(pixels, place, odd):
    png = bytes(imagecodecs.png_encode(pixels))
    assert_shows(png[:place] + odd + chunk(b"eXIf", TURNED[6:]) + png[place:], np.rot90(pixels, -1))


def segment(marker, body):
    return bytes([0xFF, marker]) + struct.pack(">H", len(body) + 2) + body


@pytest.mark.parametrize("odd", [(0xE0, b"JFIF\0"), (0xEE, b"Adobe"), (0xE2, b"ICC_PROFILE\0"), (0xE2, b"MPF\0odd")])
def test_odd_metadata_in_a_jpeg(odd):
    jpeg = saved(RGB, "JPEG")
    assert_shows(
        jpeg[:2] + segment(*odd) + segment(0xE1, TURNED) + jpeg[2:], np.rot90(Image.open(io.BytesIO(jpeg)), -1)
    )


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF"])
def test_exif_that_cannot_be_understood(kind):
    content = saved(SMOOTH, kind, exif=TURNED.replace(b"\x12\x01", b"\x28\x01"))
    assert b"II*\0" in content
    assert_shows(content.replace(b"II*\0", b"????"), np.asarray(Image.open(io.BytesIO(content))))


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (GREY[..., 0], {"colormap": np.random.default_rng(0).integers(0, 256, (3, 256), np.uint16) * 257}),
        (GREY[..., 0] > 200, {"photometric": "miniswhite"}),
        (np.dstack([RGB, GREY // 4]), {"photometric": "separated"}),
        (SMOOTH, {"compression": "jpeg", "subsampling": (1, 1)}),
    ],
    ids=["palette", "1-bit", "CMYK", "JPEG"],
)
def test_odd_tags_in_a_tiff(pixels, options):
    odd = [(700, "H", 2, (1, 2), True), (40965, "I", 1, 10**6, True)]
    clean = Image.open(io.BytesIO(tiff(pixels, **options))).convert("L" if pixels.dtype == bool else "RGB")
    assert_shows(tiff(pixels, extratags=odd, **options), clean)


def test_a_run_of_format_1_still_gets_the_pixels_that_it_learnt_from():
    def read(content, channels):
        shape = 24, 40, channels
        (found,) = read_chunks(Collection([content]), Preprocessing(*shape, "float32", declared_depth=False))
        return found.pixels[0]

    np.testing.assert_allclose(read(packed_tiff(deep(12), 12), 3) * 65535, deep(12), atol=0.01)
    np.testing.assert_allclose(read(tiff(GREY), 24).mean((0, 1)) * 255, GREY.mean((1, 2)), atol=2)
    assert decode(tiff(RGB[::2, ::2], RGB), decoder="format 1").pixels.shape == (12, 20, 3)


def flat_jpeg(width, height):
    """Mid-grey: every block is the shortest codes for no change and no detail."""
    small = saved(np.full((8, 8), 128, np.uint8), "JPEG", optimize=True)
    frame, scan = small.index(b"\xff\xc0") + 5, small.index(b"\xff\xda") + 10
    size = struct.pack(">HH", height, width)
    return small[:frame] + size + small[frame + 4 : scan] + bytes(width * height // 256) + b"\xff\xd9"


@pytest.mark.filterwarnings("error")
def test_a_phones_largest_jpeg_is_decoded_small():
    pixels = decode(flat_jpeg(16320, 12240), (128, 128)).pixels
    assert (pixels.shape, pixels.min(), pixels.max()) == ((1530, 2040, 1), 128, 128)
    with pytest.raises(InputError, match="damaged"):
        decode(flat_jpeg(12000, 9000)[:-9000], (128, 128))
    with pytest.raises(InputError, match="limit of 250,000,000 pixels"):
        decode(flat_jpeg(20_000, 13_000), (128, 128))


@given(
    st.tuples(*[st.integers(1, 70)] * 4),
    st.sampled_from([(4, 3), (4, 1), (2, 1), (2, 3), (3, 3), (3, 1), (1, 3), (7, 7)]),
    st.sampled_from([("uint8", "uint8"), ("uint16", "uint8"), ("uint16", "float32")]),
)
def test_a_picture_is_the_same_whole_and_in_strips(sizes, channels, types):
    pixels = np.random.default_rng(0).integers(0, 2**16, (*sizes[:2], channels[0])).astype(types[0])
    whole, preprocessing = Picture(pixels, channels[0] in (2, 4)), Preprocessing(*sizes[2:], channels[1], types[1])
    expected = preprocessing.conform(whole), whole.digest
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("morphtransformer.data.decode.picture.STRIP_VALUES", 500)
        patch.setattr("morphtransformer.data.preprocessing._WHOLE_VALUES", 500)
        np.testing.assert_array_equal(preprocessing.conform(whole), expected[0])
        assert whole.digest == expected[1]


@pytest.mark.parametrize(("mode", "kind"), [("RGBA", "PNG"), ("RGB", "PNG"), ("P", "GIF"), ("LA", "PNG")])
def test_a_large_picture_takes_little_more_memory_than_its_pixels(monkeypatch, mode, kind):
    image = Image.fromarray(np.dstack([RGB, GREY])).resize((1000, 800), 0).convert(mode)
    content = saved(
        image, kind, compress_level=1, **{"transparency": tuple(RGB[0, 0].tolist())} if mode == "RGB" else {}
    )
    preprocessing = Preprocessing(16, 16, 3, "uint8")
    expected = preprocessing.conform(decode(content))
    for module in ("picture", "pillow", "png"):
        monkeypatch.setattr(f"morphtransformer.data.decode.{module}.STRIP_VALUES", 1 << 15)
    tracemalloc.start()
    try:
        np.testing.assert_array_equal(preprocessing.conform(decode(content)), expected)
        assert tracemalloc.get_traced_memory()[1] < 6 * 1000 * 800
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(1, 4000), (4000, 1), (2, 700)])
def test_a_very_thin_image_has_a_thumbnail(shape):
    assert thumbnail(np.zeros((*shape, 1), np.uint8)).startswith("data:image/png")


def test_an_error_lists_ten_files():
    lines = str(UnreadableError([Unreadable(f"{i}.png", "damaged") for i in range(1200)])).splitlines()
    assert (len(lines), lines[10].strip(), lines[11].strip()) == (12, "9.png: damaged", "and 1,190 more")
