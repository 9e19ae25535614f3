#!/usr/bin/env python3
"""Times four adapters with one short row a step: each in a job of its own, and all in one job.

Only the steps are timed, so loading the base once instead of four times earns nothing. Memory is the trainer's peak.
"""

import argparse
import json
import random
import statistics
import subprocess
import tempfile
from pathlib import Path

ADAPTERS, WARMUP = 4, 2


def measure(folder, args, more):
    """The seconds that the job's steps took, and its GiB."""
    train = {"steps": WARMUP + args.steps, "batch_size": 1}
    job = {"model": args.model, "train": train, "resources": {"accelerator": args.accelerator}} | more
    (folder / "job.json").write_text(json.dumps(job))
    with tempfile.TemporaryDirectory() as output:
        subprocess.run([args.hone, "train", folder / "job.json", "--output", output], check=True, capture_output=True)
        lines = [json.loads(line) for line in (Path(output) / "metrics.jsonl").read_text().splitlines()]
    seconds = {line["step"]: line["tokens"] / line["tokens_per_second"] for line in lines if line["step"] > WARMUP}
    return sum(seconds.values()), max(line["memory_bytes"] for line in lines) / 2**30


def compare(folder, args):
    rng = random.Random(0)
    entries = [{"name": f"a{number}", "data": {"train": f"rows-{number}.jsonl"}} for number in range(ADAPTERS)]
    for entry in entries:
        rows = [[rng.randrange(10, 1000) for _ in range(args.length)] for _ in range(WARMUP + args.steps)]
        text = "".join(json.dumps({"input_ids": ids, "labels": ids}) + "\n" for ids in rows)
        (folder / entry["data"]["train"]).write_text(text)

    speedups = []
    for _ in range(args.runs):
        alone = [measure(folder, args, {"data": entry["data"]}) for entry in entries]
        seconds, gib = measure(folder, args, {"adapters": entries})
        in_turn, one = sum(own for own, _ in alone), alone[0][1]
        speedups.append(in_turn / seconds)
        print(f"in turn {in_turn:.2f} s in {one:.3f} GiB; together {seconds:.2f} s in {gib:.3f} GiB ({gib / one:.2f}x)")
    print(f"{statistics.median(speedups):.2f}x as fast ({min(speedups):.2f} to {max(speedups):.2f})")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hone", default="build/hone")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub id or an absolute path")
    parser.add_argument("--length", type=int, default=32)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--accelerator", choices=["cpu", "cuda"], default="cpu")
    with tempfile.TemporaryDirectory() as folder:
        compare(Path(folder), parser.parse_args())


if __name__ == "__main__":
    main()
