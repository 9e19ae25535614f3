#!/usr/bin/env python3
"""Writes tests/worker/trainer/text/fixtures/vocabularies.json: folders with no tokenizer.json, and the ids that
transformers gives for them. GLM-4's class is not in transformers, so its ids are tiktoken's.
"""

import base64
import json
import tempfile
import unicodedata
from pathlib import Path
from typing import Any

import tiktoken
from make_tokenizer_fixtures import CORPUS, FOLDER, LLAMA3, write
from transformers import AutoTokenizer
from transformers.convert_slow_tokenizer import bytes_to_unicode
from unicode_text import random_texts

GLM_TOKENS = ["<|endoftext|>", "[MASK]", "[gMASK]", "[sMASK]", "<sop>", "<eop>", "<|system|>", "<|user|>"]
TEXTS = [
    "",
    "İstanbul ΟΔΟΣ Café 渡船 a\x00b\u200bc $1+2",
    "a" * 100,
    "a" * 101,
    "x [SEP] [sep]<new> <NEW>",
    CORPUS[:330],
]
TEXTS += random_texts(seed=5, count=14, extras=["[MASK]", "<new>", "<|user|>", "<|endoftext|>", "learns", "ferry"])


def word_list() -> str:
    letters = "".join(TEXTS[:12])
    letters += unicodedata.normalize("NFD", letters) + letters.lower()
    pieces = sorted({letter for letter in letters if letter.isprintable() and letter != " "}) + [
        "the",
        "le",
        "arn",
        "aaa",
    ]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "ferry", "The", "café", "cafe", *pieces]
    return "".join(f"{word}\n" for word in words + [f"##{piece}" for piece in pieces])


def transformers_case(files: dict[str, str], names: list[str], settings: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        for name, text in (
            {name: files[name] for name in names} | {n: json.dumps(s) for n, s in settings.items()}
        ).items():
            Path(folder, name).write_text(text)
        tokenizer = AutoTokenizer.from_pretrained(folder)
    return {"files": names, "settings": settings, "ids": [tokenizer(text)["input_ids"] for text in TEXTS]}


def glm_cases(ranks: dict[bytes, int]) -> list[dict[str, Any]]:
    special = {token: len(ranks) + index for index, token in enumerate(GLM_TOKENS)}
    encoding = tiktoken.Encoding("glm", pat_str=LLAMA3, mergeable_ranks=ranks, special_tokens=special)
    ids = [encoding.encode(f"[gMASK]<sop>{text}", allowed_special="all") for text in TEXTS]
    listed = {str(number): {"content": token, "special": True} for token, number in special.items()}
    config = {"tokenizer_class": "ChatGLM4Tokenizer", "added_tokens_decoder": listed}
    forms = [{"tokenizer_config.json": config}, {"config.json": {"model_type": "chatglm"}}]
    return [{"files": ["tokenizer.model"], "settings": settings, "ids": ids} for settings in forms]


def main() -> None:
    model = json.loads((FOLDER / "byte_level.json").read_text())["model"]
    byte_of = {letter: byte for byte, letter in bytes_to_unicode().items()}
    ranks = {bytes(byte_of[letter] for letter in token): rank for token, rank in model["vocab"].items()}
    files = {
        "vocab.txt": word_list(),
        "vocab.json": json.dumps(model["vocab"] | {"<|endoftext|>": len(ranks)}, ensure_ascii=False),
        "merges.txt": "#version: 0.2\n" + "".join(f"{left} {right}\n" for left, right in model["merges"]),
        "tokenizer.model": "".join(f"{base64.b64encode(token).decode()} {rank}\n" for token, rank in ranks.items()),
    }
    bert = {"config.json": {"model_type": "bert"}}
    gpt2 = {"config.json": {"model_type": "gpt2"}}
    new = {str(len(ranks) + 1): {"content": "<new>", "lstrip": True, "normalized": False, "special": True}}
    word_lists: list[dict[str, Any]] = [
        bert,
        bert | {"tokenizer_config.json": {"do_lower_case": False}},
        bert | {"tokenizer_config.json": {"strip_accents": False, "tokenize_chinese_chars": False}},
        bert | {"tokenizer_config.json": {"do_lower_case": False, "strip_accents": True}},
        bert | {"added_tokens.json": {"<new>": files["vocab.txt"].count("\n")}},
    ]
    merges: list[dict[str, Any]] = [
        gpt2,
        gpt2 | {"tokenizer_config.json": {"add_prefix_space": True, "add_bos_token": True}},
        gpt2 | {"special_tokens_map.json": {"pad_token": "<new>"}},
        {"tokenizer_config.json": {"tokenizer_class": "CodeGenTokenizer", "added_tokens_decoder": new}},
        {"tokenizer_config.json": {"tokenizer_class": "GPTNeoXTokenizerFast"}},
        {"config.json": {"model_type": "qwen2"}},
    ]
    cases = [transformers_case(files, ["vocab.txt"], settings) for settings in word_lists]
    cases += [transformers_case(files, ["vocab.json", "merges.txt"], settings) for settings in merges]
    write("vocabularies.json", {"texts": TEXTS, "files": files, "cases": cases + glm_cases(ranks)})


if __name__ == "__main__":
    main()
