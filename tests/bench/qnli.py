#!/usr/bin/env python3
"""Trains BERT on the first rows of a QNLI file in PEFT and in hone, and prints each one's accuracy on the rest.

    qnli.py qnli_dev.tsv --work DIR

Both start from the same adapter, take the rows in the same order and leave the base's dropout off. Each tokenizes
for itself.
"""

import argparse
import csv
import json
import subprocess
from pathlib import Path

import peft
import torch
import transformers

MODEL = "google-bert/bert-base-uncased"
CLASSES = ["entailment", "not_entailment"]
RANK, ALPHA, BATCH, RATE, WARMUP, LENGTH = 16, 32, 16, 5e-4, 10, 128


def logits_of(model, tokenizer, rows):
    texts = [row["question"] for row in rows], [row["sentence"] for row in rows]
    return model(**tokenizer(*texts, padding=True, truncation=True, max_length=LENGTH, return_tensors="pt")).logits


def labels_of(rows):
    return torch.tensor([CLASSES.index(row["label"]) for row in rows])


def in_like_lengths(rows, size):
    """So that little is padded."""
    rows = sorted(rows, key=lambda row: len(row["question"]) + len(row["sentence"]))
    return [rows[first : first + size] for first in range(0, len(rows), size)]


def run_peft(args, train, rest):
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    base = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=len(CLASSES))
    config = peft.LoraConfig(r=RANK, lora_alpha=ALPHA, target_modules="all-linear", task_type="SEQ_CLS")
    model = peft.get_peft_model(base, config).eval()
    model.save_pretrained(args.work / "first")
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, RATE, weight_decay=0)
    schedule = transformers.get_scheduler("linear", optimizer, WARMUP, len(train) // BATCH)
    for first in range(0, len(train), BATCH):
        for rows in in_like_lengths(train[first : first + BATCH], BATCH // 4):
            loss = torch.nn.functional.cross_entropy(
                logits_of(model, tokenizer, rows), labels_of(rows), reduction="sum"
            )
            (loss / BATCH).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    with torch.no_grad():
        hits = [
            logits_of(model, tokenizer, rows).argmax(-1) == labels_of(rows) for rows in in_like_lengths(rest, BATCH)
        ]
    return torch.cat(hits).float().mean().item()


def run_hone(args, train, rest):
    for name, rows in (("train", train), ("rest", rest)):
        (args.work / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    data = {"train": "train.jsonl", "eval": "rest.jsonl", "classes": CLASSES, "max_length": LENGTH, "shuffle": False}
    steps = {"epochs": 1, "batch_size": BATCH, "eval_every_steps": len(train), "warmup_steps": WARMUP}
    job = {
        "model": MODEL,
        "task": "classification",
        "data": data,
        "adapter": {"rank": RANK, "alpha": ALPHA, "dropout": 0, "init_from": "first"},
        "train": steps | {"learning_rate": RATE, "schedule": "linear", "weight_decay": 0, "max_grad_norm": 1},
    }
    (args.work / "job.json").write_text(json.dumps(job))
    subprocess.run([args.hone, "train", args.work / "job.json", "--output", args.work / "out"], check=True)
    lines = [json.loads(line) for line in (args.work / "out/metrics.jsonl").read_text().splitlines()]
    return [line for line in lines if "eval_loss" in line][-1]["accuracy"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--hone", default="build/hone")
    parser.add_argument("--rows", type=int, default=1600, help="to train on")
    parser.add_argument("--only", choices=["peft", "hone"], help="hone needs the first adapter that PEFT leaves")
    args = parser.parse_args()
    with args.file.open(newline="") as table:
        rows = list(csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE))
    for name, run in (("peft", run_peft), ("hone", run_hone)):
        if args.only in (None, name):
            accuracy = run(args, rows[: args.rows], rows[args.rows :])
            print(f"{name}: {accuracy:.2%} of {len(rows) - args.rows} rows", flush=True)


if __name__ == "__main__":
    main()
