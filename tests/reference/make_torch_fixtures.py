#!/usr/bin/env python3
"""Writes tests/worker/trainer/tensors/fixtures with torch.save: one state in each format, and files to be refused."""

import argparse
import io
import json
import zipfile
from collections import OrderedDict
from pathlib import Path

import torch
from safetensors.torch import save_file

FOLDER = Path(__file__).parents[1] / "worker/trainer/tensors/fixtures"


def make_state() -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    block = torch.randn(6, 10)
    state = torch.nn.Linear(3, 2).state_dict()  # An OrderedDict with `_metadata`.
    state |= {
        "whole": block,
        "tied": block,
        "rows": block[2:5],
        "columns": block[1:, 3:7],
        "transposed": block.t(),
        "expanded": block[4].expand(3, 10),
        "permuted": torch.randn(2, 3, 4).half().permute(2, 0, 1),
        "bfloat": torch.randn(300).bfloat16()[257:],
        "parameter": torch.nn.Parameter(torch.randn(4)),
        "scalar": torch.tensor(-1e9),
        "empty": torch.zeros(0, 3),
        "mask": torch.ones(2, 2, dtype=torch.bool),
        "positions": torch.arange(5).expand(1, -1),
    }
    return state


def repack(source: Path, target: Path, compression: int) -> None:
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(zipfile.ZipInfo(name), old.read(name), compression)


def save(value: object, name: str, *, archive: bool = True, protocol: int = 2) -> None:
    buffer = io.BytesIO()
    torch.save(value, buffer, pickle_protocol=protocol, _use_new_zipfile_serialization=archive)
    (FOLDER / name).write_bytes(buffer.getvalue())


def main() -> None:
    (FOLDER / "sharded").mkdir(parents=True, exist_ok=True)
    state = make_state()
    save_file({name: value.detach().contiguous().clone() for name, value in state.items()}, FOLDER / "same.safetensors")
    save(state, "zip.bin")
    save(state, "stream.bin", archive=False)
    save({**state, "step": 1 << 40, "loss": 0.5, "note": None}, "protocol5.bin", protocol=5)

    shards = {name: f"pytorch_model-0000{1 + index % 2}-of-00002.bin" for index, name in enumerate(state)}
    for shard in set(shards.values()):
        save(OrderedDict((name, state[name]) for name in state if shards[name] == shard), f"sharded/{shard}")
    (FOLDER / "sharded/pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shards}) + "\n")

    small = {"weight": state["weight"]}
    save(torch.nn.Linear(1, 1), "module.bin")
    save({**small, "args": argparse.Namespace()}, "object.bin", archive=False)
    save({"state_dict": small, "epoch": 1}, "checkpoint.bin")
    save({"weight": torch.eye(2).to_sparse()}, "sparse.bin")
    repack(FOLDER / "checkpoint.bin", FOLDER / "compressed.bin", zipfile.ZIP_DEFLATED)
    repack(FOLDER / "zip.bin", FOLDER / "zip32.bin", zipfile.ZIP_STORED)
    # With this limit, sizes and offsets are written as they are in a file of over 4 GiB.
    zipfile.ZIP64_LIMIT = 16  # type: ignore[attr-defined]
    repack(FOLDER / "zip.bin", FOLDER / "zip64.bin", zipfile.ZIP_STORED)


if __name__ == "__main__":
    main()
