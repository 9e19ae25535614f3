#!/usr/bin/env python3
"""Loads an adapter in PEFT and compares its loss on some rows with the evaluation loss that hone reported.

    check_with_peft.py ADAPTER ROWS.jsonl LOSS [--prompt question] [--completion answer]

It takes nothing from hone but the adapter's folder: the base, its revision, the tokenizer and the chat template all
come from there. Needs torch, transformers and peft. Exits 1 if the losses differ.
"""

import argparse
import json
import sys
from pathlib import Path

import peft
import torch
import transformers


def tokenize(tokenizer, prompt, completion):
    """The row's ids, and how many of them are the prompt's."""
    if tokenizer.chat_template:
        turns = [{"role": "user", "content": prompt}, {"role": "assistant", "content": completion}]
        start = tokenizer.apply_chat_template(turns[:1], add_generation_prompt=True, tokenize=False)
        text = tokenizer.apply_chat_template(turns, tokenize=False).rstrip("\n")
    else:
        start, text = prompt, prompt + completion + tokenizer.eos_token
    encoded = tokenizer(text, add_special_tokens=not tokenizer.chat_template, return_offsets_mapping=True)
    return encoded["input_ids"], sum(end <= len(start) for _, end in encoded["offset_mapping"])


def labelled(tokenizer, row, args):
    if "input_ids" in row:
        return row["input_ids"], row.get("labels", row["input_ids"])
    ids, skipped = tokenize(tokenizer, row[args.prompt], row[args.completion])
    return ids, [-100] * skipped + ids[skipped:]


@torch.no_grad()
def mean_loss(args, rows):
    config = peft.PeftConfig.from_pretrained(args.adapter)
    if config.peft_type == "XLORA":
        config.adapters = {name: f"{args.adapter}/{name}" for name in config.adapters}
    base = transformers.AutoModelForCausalLM.from_pretrained(
        config.base_model_name_or_path, revision=config.revision, dtype=torch.float32, use_cache=False
    )
    model = peft.PeftModel.from_pretrained(base, args.adapter, config=config).eval()
    has_text = any("input_ids" not in row for row in rows)
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.adapter, config=base.config) if has_text else None
    total, count = 0, 0
    for row in rows:
        ids, labels = labelled(tokenizer, row, args)
        logits = model(input_ids=torch.tensor([ids])).logits[0, :-1]
        total += torch.nn.functional.cross_entropy(logits.double(), torch.tensor(labels[1:]), reduction="sum").item()
        count += sum(label != -100 for label in labels[1:])
    return total / count


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("adapter")
    parser.add_argument("rows", type=Path)
    parser.add_argument("loss", type=float)
    parser.add_argument("--prompt", default="prompt")
    parser.add_argument("--completion", default="completion")
    parser.add_argument("--tolerance", type=float, default=1e-4)
    args = parser.parse_args()

    rows = [json.loads(line) for line in args.rows.read_text().splitlines()]
    loss = mean_loss(args, rows)
    difference = abs(args.loss / loss - 1)
    print(f"PEFT {loss:.7f}, hone {args.loss:.7f}, relative difference {difference:.1e}")
    return difference > args.tolerance


if __name__ == "__main__":
    sys.exit(main())
