"""Cubes and label maps in the formats that they come in, with what is missing from them."""

import sys

import h5py
import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from samples import scene

from morphtransformer import InputError
from morphtransformer.tasks.scenes.class_maps import write_class_map
from morphtransformer.tasks.scenes.cubes import read_cube, read_label_map
from morphtransformer.tasks.scenes.patches import BandReduction

CUBE, LABELS = (array[:, 3:].astype(kind) for array, kind in zip(scene(20, 6), (np.int16, np.uint8), strict=True))
FIRST = CUBE.transpose(2, 0, 1)
PLACE = {"crs": rasterio.CRS.from_epsg(32616), "transform": rasterio.Affine(20, 0, 500_000, 0, -20, 4_480_000)}
TOP = np.arange(20)[:, None] < np.full(17, 3)

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(source, labels=LABELS, nodata=None):
    return read_cube(source, nodata, None, read_label_map(labels, nodata))[:]


def envi(name, header, bands, interleave="bsq", more=""):
    order = {"bsq": (0, 1, 2), "bil": (1, 0, 2), "bip": (1, 2, 0)}[interleave]
    with open(name, "wb") as data, open(header, "w") as text:
        data.write(bytes(7) + bands.transpose(order).astype(">i2").tobytes())
        text.write(f"ENVI\nsamples = 17\nlines = 20\nbands = {len(bands)}\ndata type = 2\nheader offset = 7\n")
        text.write(f"interleave = {interleave}\nbyte order = 1\n{more}")


def geotiff(name, bands, mask=None, **options):
    with rasterio.open(name, "w", "GTiff", 17, 20, len(bands), dtype=bands.dtype, **PLACE | options) as raster:
        raster.write(bands)
        if mask is not None:
            raster.write_mask(mask)


@pytest.mark.parametrize(
    ("name", "header", "interleave"),
    [("a.img", "a.hdr", "bsq"), ("a", "a.hdr", "bil"), ("a.1.dat", "a.1.dat.hdr", "bip")],
)
def test_envi(name, header, interleave):
    envi(name, header, FIRST, interleave)
    envi("map.raw", "map.hdr", LABELS[None])
    for given in (name, header):
        np.testing.assert_array_equal(read(given, "map.hdr"), CUBE)
    with open(name, "r+b") as file:
        file.truncate(CUBE.nbytes)
    with pytest.raises(InputError, match="header describes"):
        read(header)


@pytest.mark.parametrize(
    "write",
    [
        lambda: geotiff("a.tif", FIRST, compress="lzw", tiled=True),
        lambda: geotiff("a.tif", FIRST, interleave="band"),
        lambda: tifffile.imwrite("a.tif", CUBE),
        lambda: tifffile.imwrite("a.tif", FIRST, imagej=True),
        lambda: tifffile.imwrite("a.tif", FIRST, ome=True),
        lambda: [tifffile.imwrite("a.tif", band, append=True) for band in FIRST],
    ],
)
def test_tiff(write):
    write()
    np.testing.assert_array_equal(read("a.tif"), CUBE)


def test_matlab_7_3_reads_only_its_own_arrays():
    CUBE.tofile("other.bin")
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        file["cube"], file["truth"], file["names"] = CUBE.T, LABELS.T, np.ones((4, 9), np.uint16)
        file["names"].attrs["MATLAB_class"] = np.bytes_("char")
        file["link"] = h5py.ExternalLink("other.mat", "cube")
        file.create_dataset("elsewhere", CUBE.shape, CUBE.dtype, external="other.bin")
    np.testing.assert_array_equal(read("a.mat", "a.mat"), CUBE)
    np.testing.assert_array_equal(read_label_map("a.mat:truth").labels, LABELS)


def test_label_maps_as_pictures():
    coloured = Image.fromarray(LABELS)
    coloured.putpalette(np.random.default_rng(0).bytes(768))
    grey, deep = Image.fromarray(LABELS), Image.fromarray(LABELS.astype(np.uint16))
    for image in (coloured, grey, grey.convert("RGBA"), deep):
        for name in ("a.png", "a.tif")[: 1 if image.mode == "RGBA" else 2]:
            image.save(name)
            np.testing.assert_array_equal(read_label_map(name).labels, LABELS)
    coloured.convert("RGB").save("a.png")
    with pytest.raises(InputError, match="holds colours"):
        read_label_map("a.png")


def test_each_way_to_say_no_data():
    filled = {fill: np.where(TOP, fill, FIRST) for fill in (0, -9999)}
    geotiff("tag.tif", filled[0], nodata=0)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True):
        geotiff("mask.tif", FIRST, ~TOP)
    envi("a.img", "a.hdr", filled[0], more="data ignore value = 0\n")
    cubes = [
        read(source) for source in ("tag.tif", "mask.tif", "a.hdr", filled[-9999], np.ma.masked_equal(filled[0], 0))
    ]
    for cube in (*cubes, read(filled[0], nodata=0)):
        np.testing.assert_array_equal(cube, np.where(TOP[..., None], np.nan, CUBE))
    assert not np.isnan(read(filled[0])).any()


def test_no_data_in_label_maps():
    geotiff("a.tif", np.where(TOP, 7, LABELS)[None], nodata=7)
    fills = (np.where(TOP, fill, LABELS.astype(float)) for fill in (255, 65535, -9999, -3.4e38, np.nan))
    for source in ("a.tif", np.ma.masked_array(LABELS, TOP), *fills):
        np.testing.assert_array_equal(read_label_map(source).labels, LABELS * ~TOP)
    for classes in ([0, 255], [1, 255], [0, 85, 170, 255], [1, 2, 300]):
        assert read_label_map([classes] * 2).labels[0].tolist() == classes
    assert read_label_map([[-1, 1, 2]] * 2).labels[0].tolist() == [0, 1, 2]
    with pytest.raises(InputError, match=r"holds -1.*--nodata"):
        read_label_map([[-1, 0, 1, 2]] * 2)
    usual = int(CUBE[9, 9, 0])
    np.testing.assert_array_equal(read(CUBE, np.where(TOP, usual, LABELS.astype(int)), usual), CUBE)


def test_missing_bands_are_estimated_from_the_others():
    generator = np.random.default_rng(0)
    cube = generator.normal(size=(40, 40, 3)) @ generator.normal(size=(3, 50)) + 0.01 * generator.normal(
        size=(40, 40, 50)
    )
    gappy = np.where(generator.random(cube.shape) < 0.02, np.nan, cube)
    reduction = BandReduction.fitted_to(gappy)
    errors = reduction._centred(gappy[0]) + reduction.mean - cube[0]
    assert errors[np.isnan(gappy[0])].std() < 0.1 * cube.std()


def test_a_class_map_keeps_the_cubes_place(tmp_path):
    envi("a.img", "a.hdr", FIRST, more="map info = {UTM, 1, 1, 500000, 4480000, 20, 20, 16, North, WGS-84}\n")
    geotiff("a.tif", FIRST)
    for name in ("a.hdr", "a.tif"):
        write_class_map(LABELS, tmp_path / "map.tif", read_cube(name).place)
        with rasterio.open("map.tif") as raster:
            assert (raster.crs, raster.transform, raster.nodata) == (*PLACE.values(), 0)
        np.testing.assert_array_equal(tifffile.imread("map.tif"), LABELS)
    geotiff("moved.tif", LABELS[None], transform=rasterio.Affine(20, 0, 500_160, 0, -20, 4_480_000))
    with pytest.raises(InputError, match="8 pixels off"):
        read("a.tif", "moved.tif")


def test_no_file_leads_gdal_to_another(tmp_path):
    geotiff("a.tif", FIRST)
    geotiff("other.tif", np.zeros((1, 20, 17), np.uint8))
    pointer = (
        '<VRTDataset rasterXSize="17" rasterYSize="20"><Metadata><MDI key="INTERNAL_MASK_FLAGS_1">2</MDI></Metadata>'
        '<VRTRasterBand dataType="Byte" band="1"><SimpleSource><SourceFilename>other.tif</SourceFilename>'
        "</SimpleSource></VRTRasterBand></VRTDataset>"
    )
    for name in ("a.tif.msk", "b.tif", "c.img"):
        (tmp_path / name).write_text(pointer)
    (tmp_path / "c.hdr").touch()
    with rasterio.open("a.tif") as raster:
        assert not raster.read_masks(1).any()
    np.testing.assert_array_equal(read("a.tif"), CUBE)
    for name in ("b.tif", "c.img"):
        with pytest.raises(InputError):
            read_label_map(name)


def test_what_cannot_be_read_gets_one_line(tmp_path, monkeypatch):
    geotiff("a.tif", FIRST)
    (tmp_path / "cut.tif").write_bytes((tmp_path / "a.tif").read_bytes()[:2000])
    with rasterio.open("huge.tif", "w", "GTiff", 50_000, 50_000, 2, dtype="uint8", sparse_ok=True):
        pass
    for name in ("a.zip", "alone.hdr"):
        (tmp_path / name).write_text("ENVI")
    causes = {"cut.tif": "cannot read", "huge.tif": "limit", "a.zip": "unpack", "alone.hdr": "no data file"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=rf"^.*{cause}.*\Z"):
            read_cube(name)
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(InputError, match="pip install rasterio"):
        read_cube("a.tif")
