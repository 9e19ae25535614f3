#!/usr/bin/env python3
"""Writes tests/worker/trainer/text/fixtures with the `tokenizers` library.

Two small vocabularies are trained on the model-written text below. Each pipeline is a JSON merge patch over one of
them, kept with the ids that the library gives for a common list of texts.
"""

import json
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from unicode_text import random_texts

FOLDER = Path(__file__).parents[1] / "worker/trainer/text/fixtures"
MARK = "\u2581"
CORPUS = """The ferry leaves the harbour at 7:45, and it's never late.  The keeper's lamp turns 12 times a minute.
The model learns what the rows teach; they'll be read in order, and the loss won't rise in 2024 or 2025.

def area(width, height):
    return width * height  # 3.14159 isn't needed here...
Le café est déjà prêt. Über die Brücke läuft ein Bär. Паром уходит утром, и паром приходит вечером.
渡船早上出发，渡船晚上回来。 배는 아침에 떠난다. 🙂🙂 aaaaaaaa
"""
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN = LLAMA3.replace("{1,3}", "")
FLAGS = ["single_word", "lstrip", "rstrip", "normalized", "special"]
FLAGGED = {
    "<l>": ["lstrip"],
    "<r>": ["rstrip"],
    "<lr>": ["lstrip", "rstrip", "normalized"],
    "<r>>": ["special"],
    "solo": ["single_word", "normalized"],
    "\t\t": ["normalized"],
    "e\u0301!": ["normalized"],
}


def train(pre_tokenizer, decoder, size, specials, alphabet=()):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizer, decoder
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=specials, initial_alphabet=list(alphabet), show_progress=False
    )
    tokenizer.train_from_iterator([CORPUS], trainer)
    return json.loads(tokenizer.to_str())


def byte_level():
    # Trained across word boundaries, so that a wrong cut gives other ids.
    whole = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    specials = ["<s>", "</s>", "<|im_start|>", "<|im_end|>"]
    file = train(whole, decoders.ByteLevel(), 420, specials, whole.alphabet())
    file["pre_tokenizer"]["use_regex"] = True
    file["model"]["vocab"]["learns"] = len(file["model"]["vocab"])  # No merge reaches it.
    return file


def byte_fallback():
    steps = [decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    file = train(pre_tokenizers.Metaspace(split=False), decoders.Sequence(steps), 260, ["<unk>", "<s>", "</s>"])
    model = file["model"]
    model["vocab"] |= {f"<0x{byte:02X}>": len(model["vocab"]) + byte for byte in range(256)}
    model |= {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}
    replace = {"type": "Replace", "pattern": {"String": " "}, "content": MARK}
    normalizer = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": MARK}, replace]}
    return file | {"normalizer": normalizer, "pre_tokenizer": None, "post_processor": starts_with_bos(1)}


def starts_with_bos(bos_id):
    single = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    tokens = {"<s>": {"id": "<s>", "ids": [bos_id], "tokens": ["<s>"]}}
    return {"type": "TemplateProcessing", "single": single, "pair": single, "special_tokens": tokens}


def bytes_step(use_regex):
    return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": use_regex}


def before_bytes(step, use_regex=False):
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [step, bytes_step(use_regex)]}}


def split(regex, behavior="Isolated", invert=False):
    return before_bytes({"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": invert})


def metaspace(scheme, cut):
    step = {"type": "Metaspace", "replacement": MARK, "prepend_scheme": scheme, "split": cut}
    return {"normalizer": None, "pre_tokenizer": step}


def flagged_tokens(file):
    first = len(file["model"]["vocab"])
    tokens = [
        {"id": first + index, "content": content} | {flag: flag in flags for flag in FLAGS}
        for index, (content, flags) in enumerate(FLAGGED.items())
    ]
    return {"added_tokens": file["added_tokens"] + tokens}


def gemma3(file):
    # Runs of white space are added tokens that the vocabulary has too, and no mark is put before a text.
    first = len(file["model"]["vocab"])
    runs = {run: first + index for index, run in enumerate(["\n\n", "\t\t", MARK * 3])}
    added = [{"id": number, "content": run} | dict.fromkeys(FLAGS, False) for run, number in runs.items()]
    space = {"String": " "}
    return {
        "normalizer": {"type": "Replace", "pattern": space, "content": MARK, "normalizers": None},
        "pre_tokenizer": {"type": "Split", "pattern": space, "behavior": "MergedWithPrevious", "invert": False},
        "model": {"vocab": runs},
        "added_tokens": file["added_tokens"] + added,
    }


def byte_level_pipelines(file):
    nfc = {"normalizer": {"type": "NFC"}}
    processor = {"type": "Sequence", "processors": [bytes_step(True), starts_with_bos(0)]}
    return {
        "gpt2": {"model": {"type": None, "merges": [" ".join(pair) for pair in file["model"]["merges"]]}},
        "prefix space": {"pre_tokenizer": {"add_prefix_space": True}},
        "llama3": split(LLAMA3) | {"model": {"ignore_merges": True}, "post_processor": processor},
        "qwen": split(QWEN) | nfc,
        "smollm2": before_bytes({"type": "Digits", "individual_digits": True}, use_regex=True),
        "whole numbers": before_bytes({"type": "Digits", "individual_digits": False}),
        "flagged tokens": flagged_tokens(file) | nfc,
        "removed": split(r"[\p{L}\s]+", "Removed", invert=True),
    } | {behavior: split("[ e]", behavior) for behavior in ["MergedWithPrevious", "MergedWithNext", "Contiguous"]}


def byte_fallback_pipelines(file):
    crossing = {token for token in file["model"]["vocab"] if MARK in token.lstrip(MARK)}
    merges = [pair for pair in file["model"]["merges"] if "".join(pair) not in crossing]
    return {
        "llama2": {},
        "no token across words": {"model": {"vocab": dict.fromkeys(sorted(crossing)), "merges": merges}},
        "phi3": flagged_tokens(file),
        "mistral": metaspace("first", cut=False) | flagged_tokens(file),
        "gemma3": gemma3(file),
        "metaspace always": metaspace("always", cut=True),
        "metaspace never": metaspace("never", cut=True),
        "fused unknowns": {"model": {"byte_fallback": False}},
        "single unknowns": {"model": {"byte_fallback": False, "fuse_unk": False}},
        "no unknown token": {"model": {"byte_fallback": False, "unk_token": None}},
    }


def patched(target, patch):
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = patched(result.get(key), value)
    return result


def write(name, value):
    (FOLDER / name).write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n")


def main():
    texts = ["", " ", "a</s>b", "x <l> y<r>  z <lr> solo solos", "IT'S 12345 learns\nlearns", CORPUS[:190], "a" * 19]
    texts += random_texts(seed=1, count=18, extras=["<s>", "</s>", *FLAGGED, "\xe9!"])
    cases = []
    for name, file, pipelines in [
        ("byte_level.json", byte_level(), byte_level_pipelines),
        ("byte_fallback.json", byte_fallback(), byte_fallback_pipelines),
    ]:
        write(name, file)
        for title, patch in pipelines(file).items():
            tokenizer = Tokenizer.from_str(json.dumps(patched(file, patch)))
            ids = [tokenizer.encode(text).ids for text in texts]
            cases.append({"name": title, "file": name, "patch": patch, "ids": ids})
    write("pipelines.json", {"texts": texts, "cases": cases})


if __name__ == "__main__":
    main()
