#!/usr/bin/env python3
"""Trains one job under each quantisation, and prints its evaluation loss before and after, with its memory.

    quantization.py --train gsm8k_train.jsonl --eval gsm8k_test.jsonl

On a CPU, `fp8 products` rounds each product's operands as a GPU's FP8 arithmetic does, and sums them in fp32.
"""

import argparse
import itertools
import json
import os
import subprocess
import tempfile
from pathlib import Path

WAYS = {
    "none": ("none", ""),
    "int8": ("int8", ""),
    "nf4": ("nf4", ""),
    "fp8 weights": ("fp8", "-fp8_products"),
    "fp8 products": ("fp8", "+fp8_products"),
}


def compare(folder, args):
    with args.eval.open() as rows:
        (folder / "eval.jsonl").write_text("".join(itertools.islice(rows, args.eval_rows)))
    for name, (quantize, methods) in WAYS.items():
        job = {
            "model": args.model,
            "precision": args.precision,
            "quantize": quantize,
            "data": {"train": str(args.train.resolve()), "eval": "eval.jsonl"},
            "train": {"steps": args.steps, "learning_rate": 1e-3, "eval_every_steps": args.steps},
            "resources": {"accelerator": args.accelerator},
        }
        (folder / "job.json").write_text(json.dumps(job))
        command = [args.hone, "train", folder / "job.json", "--output", folder / name]
        subprocess.run(command, env=os.environ | {"HONE_METHODS": methods}, check=True, capture_output=True)
        lines = [json.loads(line) for line in (folder / name / "metrics.jsonl").read_text().splitlines()]
        before, after = (line["eval_loss"] for line in lines if "eval_loss" in line)
        print(f"{name}: {before:.4f} before, {after:.4f} after, {lines[1]['memory_bytes'] / 2**30:.2f} GiB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hone", default="build/hone")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub id or an absolute path")
    parser.add_argument("--train", type=Path, required=True)
    parser.add_argument("--eval", type=Path, required=True, help="JSON Lines")
    parser.add_argument("--eval-rows", type=int, default=48)
    parser.add_argument("--steps", type=int, default=16)
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    parser.add_argument("--accelerator", choices=["cpu", "cuda"], default="cpu")
    with tempfile.TemporaryDirectory() as folder:
        compare(Path(folder), parser.parse_args())


if __name__ == "__main__":
    main()
