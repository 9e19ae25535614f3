"""Sound inputs for each of the fuzzer's targets, from the tests' fixtures and the examples."""

import gzip
import json
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TRAINER = ROOT / "tests/worker/trainer"


def template():
    cases = map(json.loads, (TRAINER / "text/jinja/cases.jsonl").read_text().split("\n")[:-1])
    return [case["template"] for case in cases if "template" in case]


def merged(base, patch):
    if not isinstance(base, dict) or not isinstance(patch, dict):
        return patch
    return base | {key: merged(base.get(key), value) for key, value in patch.items()}


def tokenizer():
    """Each pipeline, over a vocabulary that is small enough for changes to land elsewhere too."""
    pipelines = json.loads((TRAINER / "text/fixtures/pipelines.json").read_text())
    for at, case in enumerate(pipelines["cases"]):
        file = merged(json.loads((TRAINER / "text/fixtures" / case["file"]).read_text()), case["patch"])
        letters = ["<s>", "</s>", "a", "b", "Ġ", "▁", "ab", "Ġab", "##b", "<0xC3>", "<0xA9>", "<unk>"]
        file["model"] |= {"vocab": {token: id for id, token in enumerate(letters)}, "merges": [["a", "b"], ["Ġ", "ab"]]}
        yield json.dumps(file, separators=",:") + "\0ab é" + pipelines["texts"][at % len(pipelines["texts"])][:80]


def safetensors():
    return [path.read_bytes() for path in (TRAINER / "tensors/fixtures").glob("*.safetensors")]


def pickle():
    return [path.read_bytes() for path in (TRAINER / "tensors/fixtures").glob("*.bin")]


def csv():
    for text in [
        'prompt,completion\n"a, ""b""","c\nd"\r\n\né,2',
        "Title\n\nid; question; answer\n1; q; a\n",
        'sep=|\ntext|label\n"a"|1\n',
        'q\ta\n"5" wide\tb\n',
        '{"text": "a"}\n\n{"input": {"messages": []}}\n',
        '[{"text": "]\\""},\n {"text": [1, {}]}]',
    ]:
        yield from (text, text.encode("utf-16"), gzip.compress(text.encode(), mtime=0))


def multipart():
    parts = ['name="purpose"\r\n\r\nx', 'name=file; filename="a\\"b"\r\nContent-Type: text/csv\r\n\r\nrows\r\n--edg']
    body = "".join(f"--edge\r\nContent-Disposition: form-data; {part}\r\n" for part in parts)
    return [f'multipart/form-data; boundary="edge"\0before\r\n{body}--edge--\r\n']


def spec():
    yield '{"model": "m", "data": {"train": ["a"]}, "resources": {"slurm": {"time": "1:00"}}}\0train.betas=[0.9, 1e-1]'
    yield "model: &m m\ndata: {train: *m}\nadapters: [{name: a}]\0adapters.1.name=b"
    yield from (path.read_text() for path in ROOT.glob("examples/*/*.yaml"))


def log():
    yield '[rank1]: Traceback (most recent call last):\n[rank1]:   File "a.py", line 1\n[rank1]: ValueError: x\n'
    yield "\x1b[32m 10%|#| 1/10\r{'loss': nan, 'step': 3}\ntorch.OutOfMemoryError: CUDA out of memory.\n"
    yield "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2024-01-01T00:00:00 DUE TO TIME LIMIT ***\n"


TARGETS = {seeds.__name__: seeds for seeds in (template, tokenizer, safetensors, pickle, csv, multipart, spec, log)}


def seeds_of(target):
    return [seed if isinstance(seed, bytes) else seed.encode() for seed in TARGETS[target]()]
