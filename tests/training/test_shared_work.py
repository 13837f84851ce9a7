"""Under torchrun, the commands give what one process gives."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import on_ranks
import pytest
import torch
from samples import SMALL, arrays, class_folders, photo, picture, retaken, save, scene

import morphtransformer as mt
from morphtransformer import devices

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses process groups")
SAME = {
    "own data": "evaluate run data --json",
    "other data": "evaluate run other --json",
    "array": "evaluate run array.npz",
    "one to score": "evaluate run one --json",
    "unreadable to score": "evaluate run damaged",
    "faint to score": "evaluate run faint",
    "rows": "predict run data other --probabilities",
    "one to predict": "predict run data/cat/0.png",
    "unreadable": "predict run damaged gone.png",
    "faint": "predict run faint",
    "table": "predict run data other --out table.csv",
    "forbidden table": "predict run data --out run/history.csv",
    "no run": "evaluate data data",
    "scene": "evaluate scene cube.npy --json",
    "map": "predict scene cube.npy --out map.npy",
    "compare": "compare run",
    "usage": "predict run",
    "no data": "train nowhere --out new",
}
BACKBONE = "train data --backbone test_resnet --image-size 32 --epochs 1 --device cpu --out "
ONLY_ON_RANKS = {"backbone": BACKBONE + "shared", "one lacks the run": "predict runRANK data"}


def make_inputs():
    for name in ("data", "damaged"):
        class_folders(Path(name), count=11)
    for name in ("cat/3.png", "dog/3.png"):  # one for each rank
        Path("damaged", name).write_bytes(b"")
    save(Path("one/cat/0.png"), picture(0, 50))
    save(Path("other/cat/copy.png"), picture(0, 0))
    for number in range(6):  # twins that lie on different ranks
        save(Path(f"other/cat/{number}.png"), photo(number))
        save(Path(f"other/dog/{number}.png"), retaken(photo(number), number))
    for number in range(6):  # too few on either rank to be refused there
        save(Path(f"faint/{('cat', 'dog')[number // 3]}/{number}.tif"), picture(0, number)[..., 0] / np.float32(9000))
    images, labels = arrays(3)
    np.savez("array.npz", x=images, y=np.array(["cat", "dog"])[labels])
    cube, label_map = scene(16)
    np.save("cube.npy", cube)
    with on_ranks.in_small_pieces():
        mt.train("data", "run", epochs=10, architecture=SMALL, device="cpu")
        mt.train("cube.npy", "scene", labels=label_map, split="random", epochs=1, image_size=3, device="cpu")
    Path("run0").symlink_to("run")


def test_two_ranks_do_the_work_once(in_tmp):
    make_inputs()
    launcher = ["torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run([sys.executable, "-m", *launcher, on_ranks.__file__, json.dumps(SAME | ONLY_ON_RANKS)], check=True)
    first, second = (json.loads(Path(f"rank{rank}.json").read_text()) for rank in range(2))
    written = {name: Path(name).read_bytes() for name in ("table.csv", "map.npy")}
    with devices.threads(1):
        alone = {name: on_ranks.outcome_of(command) for name, command in SAME.items()}
        backbone = on_ranks.outcome_of(BACKBONE + "alone")

    for name, expected in alone.items():
        assert [first[name][key] for key in ("status", "out", "error")] == list(expected.values())[:3], name
        assert not second[name]["out"] + second[name]["error"], name
        assert first[name]["decoded"] + second[name]["decoded"] == expected["decoded"] or expected["status"], name
    assert written == {name: Path(name).read_bytes() for name in written}
    assert all(second[name]["decoded"] >= 11 for name in ("own data", "rows"))
    assert json.loads(first["other data"]["out"])["groups"] < 13 and "Unfamiliar" in first["rows"]["error"]
    assert "cannot read 3 images" in first["unreadable"]["error"] and second["unreadable"]["status"] == 1
    assert all("and 5 more: values" in first[name]["error"] for name in ("faint", "faint to score"))

    lacking = first["one lacks the run"], second["one lacks the run"]
    assert [(each["status"], each["error"].count("run1 is not a run")) for each in lacking] == [(1, 1), (1, 0)]
    assert second["own images"] == ["dog"]

    assert first["backbone"]["batches"] + second["backbone"]["batches"] == backbone["batches"]
    assert second["backbone"]["batches"] > 1
    # The probe is solved from every image's features, whatever the spotters draw.
    assert torch.equal(*(mt.load(run).model.head.probe_weight for run in ("shared", "alone")))
