"""Runs several commands in one launch of torchrun, and notes what each rank printed and did."""

import contextlib
import io
import json
import os
import sys
from pathlib import Path
from unittest import mock

import morphtransformer as mt
from morphtransformer import cli
from morphtransformer.data import reading
from morphtransformer.models.backbone import BackboneNetwork


@contextlib.contextmanager
def in_small_pieces():
    """So that a few images make many chunks and batches. Random weights stand in for the published ones."""
    with (
        mock.patch.object(reading, "_CHUNK_VALUES", 4 * 16 * 16 * 3),
        mock.patch("morphtransformer.tasks.images.features.inference_batch_size", return_value=4),
        mock.patch("timm.models._builder.load_pretrained"),
        mock.patch("morphtransformer.tasks.task.write_report", return_value=None),
    ):
        yield


def counted(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def outcome_of(command):
    out, error, status = io.TextIOWrapper(io.BytesIO()), io.TextIOWrapper(io.BytesIO()), 0
    with (
        in_small_pieces(),
        counted(reading._Chunks, "_read") as decode,
        counted(BackboneNetwork, "features") as features,
        mock.patch.multiple(sys, argv=["morphtransformer", *command.split()], stdout=out, stderr=error),
    ):
        try:
            cli.main()
        except SystemExit as stopped:
            status = stopped.code or 0
    out.seek(0), error.seek(0)
    work = {"decoded": decode.call_count, "batches": features.call_count}
    return {"status": status, "out": out.read(), "error": error.read()} | work


if __name__ == "__main__":
    rank = os.environ["RANK"]
    outcomes = {name: outcome_of(command.replace("RANK", rank)) for name, command in json.loads(sys.argv[1]).items()}
    if rank == "1":  # which would hang if it waited for the other
        outcomes["own images"] = mt.load("run").predict(["data/dog/0.png"])
    Path(f"rank{rank}.json").write_text(json.dumps(outcomes))
