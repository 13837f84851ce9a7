"""Decoded images that are kept from one run to the next."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from samples import class_folders

from morphtransformer import InputError
from morphtransformer.data import store as storing
from morphtransformer.data.cache import decoded_folder
from morphtransformer.data.collection import Collection
from morphtransformer.data.entries import CAP_VARIABLE
from morphtransformer.data.preprocessing import Preprocessing


@pytest.fixture(autouse=True)
def decoded(tmp_path, monkeypatch):
    """The height of each decoding so far."""
    heights, read_chunks = [], storing.read_chunks

    def counted(collection, preprocessing, **options):
        heights.append(preprocessing.height)
        return read_chunks(collection, preprocessing, **options)

    monkeypatch.setenv("MORPHTRANSFORMER_DATA", str(tmp_path / "cache"))
    monkeypatch.setattr(storing, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(storing, "read_chunks", counted)
    return heights


@pytest.fixture
def root(tmp_path):
    return class_folders(tmp_path / "data", count=3)


def stored(root, height=16):
    paths = sorted(map(str, root.glob("*/*.png")))
    return storing.store(Collection(paths, origin=str(root)), Preprocessing(height, 16, 3, "uint8"))


def entries():
    return [path for path in decoded_folder().rglob("*") if path.suffix != ".lock"]


@pytest.mark.parametrize("place", [0, 2000, -130, -10, -1])
def test_damage_is_noticed_and_decoded_again(root, decoded, place):
    digests = stored(root).digests
    (entry,) = entries()
    content = bytearray(entry.read_bytes())
    content[place] ^= 1
    entry.write_bytes(content)
    for _ in range(2):
        np.testing.assert_array_equal(stored(root).pixels, [Image.open(path) for path in sorted(root.glob("*/*"))])
        np.testing.assert_array_equal(stored(root).digests, digests)
    assert len(decoded) == 2


def test_a_move_or_a_change_adds_no_copy(root, decoded):
    stored(root)
    (root / "cat/0.png").unlink()
    stored(root)
    assert len(stored(root.rename(root.with_name("moved"))).pixels) == 5
    assert (len(decoded), len(entries())) == (2, 1)


def test_the_least_recently_used_gives_way(root, decoded, monkeypatch):
    monkeypatch.setenv(CAP_VARIABLE, str(11_000 / 1e9))  # room for two
    for height in (16, 17, 16, 18, 16, 17):
        stored(root, height)
        assert sum(path.stat().st_size for path in entries()) <= 11_000
    assert decoded == [16, 17, 18, 17]


def test_what_a_run_is_using_stays_whatever_the_cap(root, monkeypatch):
    monkeypatch.setenv(CAP_VARIABLE, "0")
    parts = [stored(root, height) for height in (8, 9)]
    assert len(entries()) == 2
    parts.clear()
    assert stored(root).pixels.any() and len(entries()) == 1
    monkeypatch.setenv(CAP_VARIABLE, "plenty")
    with pytest.raises(InputError, match="number of gigabytes"):
        stored(root)


def test_only_the_caches_own_leftovers_are_removed(root):
    name, folder = "0123456789abcdef" * 2, decoded_folder()
    (folder / name).mkdir()
    for path in (f"{name}/{name}.1.lossless", f".{name}.{name}.pixels.77.partial", "notes.pixels"):
        (folder / path).write_bytes(b"content")
    stored(root)
    assert len(entries()) == 2 and (folder / "notes.pixels").exists()


def test_runs_at_the_same_time_get_the_right_pixels(root, decoded, monkeypatch):
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: np.array(stored(root).pixels), range(4))
        assert decoded == [16] and all(np.array_equal(first, other) for other in others)
        monkeypatch.setenv(CAP_VARIABLE, "0")
        means = list(pool.map(lambda number: stored(root, 14 + number % 3).pixels.mean(), range(12)))
    np.testing.assert_allclose(means, first.mean(), atol=1)
