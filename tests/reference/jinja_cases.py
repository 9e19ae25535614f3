"""Renders jinja_templates.txt with transformers, and writes what hone's Jinja engine is tested against.

Run it from anywhere with Python 3.12 or later and transformers installed.
"""

import json
from datetime import datetime
from pathlib import Path
from unittest import mock

from transformers.utils import chat_template_utils

HERE = Path(__file__).resolve().parent
OUTPUT = HERE.parent / "worker/trainer/text/jinja/cases.jsonl"
REFUSED = "refused by both"
CONTROLS = str.maketrans({"␤": "\n", "␍": "\r", "␉": "\t"})
VARIABLES = {
    "text": "aé日😀 z",
    "numbers": [3, 1, 2, 1],
    "reals": [2.5],
    "messages": [
        {"role": "user", "content": "Привет", "name": "first"},
        {"role": "assistant", "content": "こんにちは"},
        {"role": "user", "content": "again"},
        {"role": "assistant", "content": "مرحبا"},
    ],
    "tool": {"type": "function", "function": {"name": "météo", "days": [1, 2.5], "strict": True, "unit": None}},
}


def render(source):
    """The text, and the bytes that each generation block wrote."""
    template = chat_template_utils._compile_jinja_template(source)
    blocks, spans = [], []
    with template.environment.activate_tracker(blocks, spans):
        for block in template.generate(**VARIABLES):
            blocks.append(block)  # The tracker reads the list between blocks.
    text = "".join(blocks)
    return {"text": text, "generated": [[len(text[:index].encode()) for index in span] for span in spans]}


def make_case(topic, source):
    case = {"topic": topic, "template": source}
    if topic != REFUSED:
        return case | render(source)
    try:
        render(source)
    except Exception:
        return case
    raise SystemExit(f"transformers accepts {source}")


def make_cases():
    topic = None
    for line in (HERE / "jinja_templates.txt").read_text(encoding="utf-8").split("\n"):
        if line.startswith("# "):
            topic = line[2:]
        elif line:
            yield make_case(topic, line.translate(CONTROLS))


def main():
    with mock.patch.object(chat_template_utils, "datetime") as clock:
        clock.now.return_value = datetime(2024, 7, 26)
        rows = [VARIABLES, *make_cases()]
    OUTPUT.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")


if __name__ == "__main__":
    main()
