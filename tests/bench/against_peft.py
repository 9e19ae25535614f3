#!/usr/bin/env python3
"""Times LoRA training in hone and in transformers + PEFT on the same model and rows. Needs torch, transformers, peft.

    against_peft.py --model HuggingFaceTB/SmolLM2-135M-Instruct --length 128      random rows, every token supervised
    against_peft.py --model HuggingFaceTB/SmolLM2-135M-Instruct --data FILE       a data set's first rows
    against_peft.py --peers fp32 autocast bf16 compiled                           each of the peer's settings

Both sides take rank 16 on every projection, 8 rows a step, AdamW and clipping; hone runs in --precision. PEFT
pads each batch to its longest row, as Trainer does. Each side is a process of its own, timed from outside by when its
steps end. The first step is left out, and padding does not count as tokens. Memory is the peak resident size on a CPU,
and the peak allocation on a GPU.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PEERS = {
    "fp32": "everything in fp32",
    "fp32-compiled": "the same with torch.compile",
    "autocast": "a bf16 base with fp32 adapters under autocast, which is PEFT's default for such a base",
    "bf16": "the base and the adapters in bf16",
    "compiled": "the same with torch.compile",
}


def train_in_peft(job_path: Path, peer: str) -> None:
    import peft
    import torch
    import transformers

    job = json.loads(job_path.read_text())
    device = job["resources"]["accelerator"]
    on_gpu = device == "cuda"
    base = transformers.AutoModelForCausalLM.from_pretrained(
        job["model"], dtype=torch.float32 if peer.startswith("fp32") else torch.bfloat16, use_cache=False
    )
    adapter = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    model = peft.get_peft_model(base.to(device), adapter, autocast_adapter_dtype=peer == "autocast").train()
    if peer.endswith("compiled"):
        base.loss_function = torch.compile(base.loss_function)
        for layer in base.model.layers:
            layer.compile()
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=2e-4, fused=True)
    rows = [json.loads(line) for line in Path(job["data"]["train"]).read_text().splitlines()]
    size = job["train"]["batch_size"]
    for first in range(0, len(rows), size):
        batch = rows[first : first + size]
        width = max(len(row["labels"]) for row in batch)
        spare = [width - len(row["labels"]) for row in batch]
        inputs = {
            "input_ids": [row["input_ids"] + [0] * n for row, n in zip(batch, spare, strict=True)],
            "labels": [row["labels"] + [-100] * n for row, n in zip(batch, spare, strict=True)],
            "attention_mask": [[1] * (width - n) + [0] * n for n in spare],
        }
        with torch.autocast(device, torch.bfloat16, enabled=peer == "autocast"):
            loss = model(**{name: torch.tensor(value, device=device) for name, value in inputs.items()}).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1)
        optimizer.step()
        optimizer.zero_grad()
        line = {"loss": loss.item(), "memory_bytes": torch.cuda.max_memory_allocated() if on_gpu else 0}
        with job_path.with_name(f"{peer}.jsonl").open("a") as metrics:
            metrics.write(json.dumps(line) + "\n")


def write_job(folder, args):
    count = args.steps * args.batch
    job = {"model": args.model, "resources": {"accelerator": args.accelerator}, "train": {"batch_size": args.batch}}
    job["precision"] = args.precision
    if args.data:
        (folder / "job.json").write_text(json.dumps(job | {"data": {"train": str(args.data.resolve())}}))
        command = [args.hone, "check", folder / "job.json", "--json", "--show", str(count)]
        samples = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["samples"]
        rows = [{"input_ids": sample["input_ids"], "labels": sample["labels"]} for sample in samples]
    else:
        rng = random.Random(0)
        rows = [dict.fromkeys(["input_ids", "labels"], rng.choices(range(30000), k=args.length)) for _ in range(count)]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "job.json").write_text(
        json.dumps(job | {"data": {"train": str(folder / "rows.jsonl"), "shuffle": False}})
    )
    return sum(len(row["input_ids"]) for row in rows[args.skip * args.batch :])


def measure(command, metrics, args):
    """Seconds from the end of the skipped steps to the end of the last, and the peak memory in bytes."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    ends = []
    while True:
        ended, status, usage = os.wait4(process.pid, os.WNOHANG)
        steps = metrics.read_text().count("\n") if metrics.exists() else 0
        ends.extend(time.monotonic() for _ in range(len(ends), steps))
        if ended:
            break
        time.sleep(0.005)
    if status != 0 or len(ends) != args.steps:
        sys.exit(f"This ran {len(ends)} of {args.steps} steps: {' '.join(map(str, command))}")
    allocated = json.loads(metrics.read_text().splitlines()[-1])["memory_bytes"]
    return ends[-1] - ends[args.skip - 1], allocated if args.accelerator == "cuda" else usage.ru_maxrss * 1024


def compare(args):
    results = {side: [] for side in [*args.peers, "hone"]}
    for _ in range(args.runs):  # In turn, so that a change in the machine's mood touches both.
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            tokens = write_job(folder, args)
            for peer in args.peers:
                theirs = [sys.executable, __file__, "--as-peer", folder / "job.json", "--peers", peer]
                results[peer].append(measure(theirs, folder / f"{peer}.jsonl", args))
            ours = [args.hone, "train", folder / "job.json", "--output", folder / "out"]
            results["hone"].append(measure(ours, folder / "out/metrics.jsonl", args))
    for side, runs in results.items():
        speeds = sorted(tokens / seconds for seconds, _ in runs)
        peak = max(memory for _, memory in runs) / 2**30
        print(f"{side}: {statistics.median(speeds):.0f} tokens/s ({speeds[0]:.0f} to {speeds[-1]:.0f}), {peak:.2f} GiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hone", default="build/hone")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub id or an absolute path")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--skip", type=int, default=1, help="steps that are not timed")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--precision", choices=["auto", "fp32", "bf16", "fp16"], default="auto", help="hone's")
    settings = "; ".join(f"{name}: {meaning}" for name, meaning in PEERS.items())
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=["autocast"], help=settings)
    parser.add_argument("--compiled", action="store_true", help="adds `compiled` to the peers")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--accelerator", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--as-peer", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_peer:
        train_in_peft(args.as_peer, args.peers[0])
    else:
        args.peers = list(dict.fromkeys([*args.peers, *(["compiled"] if args.compiled else [])]))
        compare(args)


if __name__ == "__main__":
    main()
