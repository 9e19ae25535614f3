#!/usr/bin/env python3
"""Rewrites tests/fixtures/generation: how PEFT continues prompts with each family's fixture, and ROUGE and BLEU.

Run it after make_family_fixtures.py. Needs torch, transformers, peft, rouge-score and nltk.
"""

import json
import random
from pathlib import Path

import peft
import safetensors.torch
import torch
import transformers
from fixture_cases import CASES
from fixture_tasks import VOCABULARY
from nltk.translate import bleu_score
from rouge_score import rouge_scorer, tokenize

FAMILIES = Path(__file__).resolve().parent.parent / "fixtures/families"
NEW_TOKENS = 16


def load_base(name, auto=transformers.AutoModelForCausalLM, folder=None):
    case, folder = CASES[name], folder or FAMILIES / name / "base"
    if "class" not in case:
        return auto.from_pretrained(folder, dtype=torch.float32, use_cache=False)
    model = case["class"](case["config"])
    model.load_state_dict(safetensors.torch.load_file(folder / "model.safetensors"))
    return model


def load_adapted(name):
    first = FAMILIES / name / "first"
    if not first.exists():
        return load_base(name)
    if "xlora" not in name:
        return peft.PeftModel.from_pretrained(load_base(name), first)
    config = peft.PeftConfig.from_pretrained(first)
    config.adapters = {number: str(first.parent / folder) for number, folder in config.adapters.items()}
    return peft.PeftModel.from_pretrained(load_base(name), first, config=config)


@torch.no_grad()
def continued(model, ids, ends):
    """With no cache, which X-LoRA lacks. None if two tokens ever come so close that rounding could choose."""
    answer = []
    while len(answer) < NEW_TOKENS and not set(answer) & set(ends):
        best = model(input_ids=torch.tensor([ids + answer])).logits[0, -1].topk(2)
        if best.values[0] - best.values[1] < 1e-3:
            return None
        answer.append(best.indices[0].item())
    return answer


def continuations(name):
    model, rng = load_adapted(name).eval(), random.Random(name)
    ends = CASES[name]["config"]["eos_token_id"]
    for length in (1, 9, 60):
        answer = None
        while answer is None:
            ids = [rng.randrange(VOCABULARY) for _ in range(length)]
            answer = continued(model, ids, ends if isinstance(ends, list) else [ends])
        yield {"case": name, "input_ids": ids, "output_ids": answer}


def overlaps():
    rng = random.Random(0)
    words = ["The", "the", "cat's", "sat,", "on", "MAT-2", "3.5", "a_b", "...", "\n"]
    pairs = [("", "a"), ("a", ""), ("a", "a"), ("a b c d e", "A b, c d e."), ("x y", "a b")]
    pairs += [tuple(" ".join(rng.choices(words, k=rng.randrange(1, 14))) for _ in "ab") for _ in range(40)]
    scorer = rouge_scorer.RougeScorer(["rouge1", "rouge2", "rougeL"])
    for output, reference in pairs:
        scores = {name: score.fmeasure for name, score in scorer.score(reference, output).items()}
        got, wanted = (tokenize.tokenize(text, None) for text in (output, reference))
        bleu = bleu_score.sentence_bleu([wanted], got, smoothing_function=bleu_score.SmoothingFunction().method3)
        yield {"output": output, "reference": reference, "scores": scores | {"bleu4": bleu}}


def write_lines(name, rows):
    path = FAMILIES.parent / "generation" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))


if __name__ == "__main__":
    writers = [name for name, case in CASES.items() if "task" not in case.get("spec", {})]
    write_lines("continuations.jsonl", [row for name in writers for row in continuations(name)])
    write_lines("overlaps.jsonl", overlaps())
