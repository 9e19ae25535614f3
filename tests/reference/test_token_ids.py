"""`hone check` gives the ids of the `tokenizers` library on the text of transformers' renderer.

The reference is tokenizer.json itself: AutoTokenizer rebuilds some tokenizers with rules of its own.
"""

import functools
import json
import os
import subprocess
from pathlib import Path

import pytest
from unicode_text import random_texts

tokenizers = pytest.importorskip("tokenizers", reason="the reference needs the tokenizers package")
renderer = pytest.importorskip("transformers.utils.chat_template_utils", reason="the reference needs transformers")
hub = pytest.importorskip("huggingface_hub", reason="the reference needs huggingface_hub")
jinja2 = pytest.importorskip("jinja2", reason="transformers' renderer needs jinja2")
if not os.environ.get("HONE_TEST_DATA"):
    pytest.skip("HONE_TEST_DATA names no folder of public data", allow_module_level=True)

DATA = Path(os.environ["HONE_TEST_DATA"])
HONE = Path(os.environ.get("HONE_BUILD", Path(__file__).parents[2] / "build")).resolve() / "hone"
TEMPLATES = sorted(path.name for path in (DATA / "templates").glob("*.jinja"))
# Each tokenizer with its BOS and EOS. A name with a slash is a hub id.
TOKENIZERS = {
    "gpt-neox-20b": ("<|endoftext|>", "<|endoftext|>"),
    "phi-2": ("<|endoftext|>", "<|endoftext|>"),
    "phi-3-mini": ("<s>", "<|endoftext|>"),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ("<|im_start|>", "<|im_end|>"),
    "openai-community/gpt2": ("<|endoftext|>", "<|endoftext|>"),
}
CONFIG = {
    "model_type": "llama",
    "vocab_size": 52000,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 16384,
}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def taking_turns(contents):
    return [say(("user", "assistant")[index % 2], content) for index, content in enumerate(contents)]


def call(number, **arguments):
    return {"id": f"abcdefgh{number}", "type": "function", "function": {"name": "tide", "arguments": arguments}}


def chat_rows():
    port = {"type": "string", "description": "Порт, or 港"}
    parameters = {"type": "object", "properties": {"port": port}, "required": ["port"]}
    tools = [{"type": "function", "function": {"name": "tide", "description": "Tides <now>", "parameters": parameters}}]
    question = say("user", "When is high tide in Brest?")
    one = say("assistant", "", tool_calls=[call(1, port="Брест", days=1.5, exact=True, note=None)])
    two = say("assistant", "Checking.", tool_calls=[call(1, port="a"), call(2, port='"b"\n')])
    results = [say("tool", '{"at": "06:10"}', tool_call_id=f"abcdefgh{number}") for number in (1, 2)]
    plain = [
        taking_turns(["Hello", "Hi.", " Again?\n", "\n  Hi.  ", "Hi.", "42"]),
        [say("system", "Be brief."), *taking_turns(["渡船几点出发？", "七点。🙂", "مرحبا", "नमस्ते 배 cafe\u0301"])],
        taking_turns(["Why?", "<think>\nHm.\n</think>\n\nSo.", "And?", "<think>\nWell.\n</think>\n\nThus."]),
        [question, say("assistant", "At six.", reasoning="The table says so.")],
    ]
    texts = [f"x{text}" for text in random_texts(seed=3, count=24, extras=["</s>", "<|im_end|>", "<|assistant|>"])]
    plain += [taking_turns(texts[at : at + 4]) for at in range(0, len(texts), 4)]
    with_tools = [
        taking_turns(["Hello", "Hi.", "Ещё?", "はい"]),
        [question, one],
        [say("system", "Be brief."), question, one, results[0], *taking_turns(["", "At 06:10.", "Thanks", "Bye"])[1:]],
        [question, one, results[0] | {"content": {"at": "06:10"}}, say("assistant", "At 06:10.")],
        [question, two, *results, say("assistant", "Both at 06:10.")],
    ]
    return [{"messages": row} for row in plain] + [{"messages": row, "tools": tools} for row in with_tools]


def tokenizer_file(name):
    if "/" not in name:
        return DATA / "tokenizers" / name / "tokenizer.json"
    cached = hub.try_to_load_from_cache(name, "tokenizer.json")
    if not isinstance(cached, str):
        pytest.skip(f"{name} is not in the hub cache; `hone fetch {name}` puts it there")
    return Path(cached)


@functools.cache
def reference(name):
    return tokenizers.Tokenizer.from_file(str(tokenizer_file(name)))


def check(folder, name, rows, **data):
    """The ids of each row, as hone reports them."""
    model = folder / "model"
    model.mkdir()
    (model / "tokenizer.json").write_bytes(tokenizer_file(name).read_bytes())
    (model / "config.json").write_text(json.dumps(CONFIG))
    bos, eos = TOKENIZERS[name]
    (model / "tokenizer_config.json").write_text(json.dumps({"bos_token": bos, "eos_token": eos}))
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    data |= {"train": "rows.jsonl", "max_length": CONFIG["max_position_embeddings"]}
    (folder / "job.json").write_text(
        json.dumps({"model": str(model), "data": data, "resources": {"accelerator": "cpu"}})
    )
    command = [HONE, "check", folder / "job.json", "--json", "--show", str(len(rows))]
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)
    assert done.returncode == 0, done.stderr
    return [sample["input_ids"] for sample in json.loads(done.stdout)["samples"]]


@pytest.mark.parametrize("name", TOKENIZERS)
def test_plain_text(name, tmp_path):
    tokenizer = reference(name)
    eos = tokenizer.token_to_id(TOKENIZERS[name][1])
    added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    # The full stop keeps a text from being blank or from ending in EOS, either of which hone treats apart.
    texts = [f"{text}." for text in random_texts(seed=2, count=600, extras=added)]
    with open(DATA / "datasets/dolly_2000.jsonl") as lines:
        texts += [json.loads(next(lines))["response"] for _ in range(200)]
    found = check(tmp_path, name, [{"text": text} for text in texts])
    for text, ids in zip(texts, found, strict=True):
        assert ids == [*tokenizer.encode(text).ids, eos], ascii(text)


@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize("name", TOKENIZERS)
def test_conversations(name, template, tmp_path):
    path = DATA / "templates" / template
    bos, eos = TOKENIZERS[name]
    rows, texts = [], []
    for row in chat_rows():
        try:
            rendered, _ = renderer.render_jinja_template(
                [row["messages"]], row.get("tools"), chat_template=path.read_text(), bos_token=bos, eos_token=eos
            )
        except (jinja2.TemplateError, TypeError):
            continue  # Many templates refuse a system message or tools, and one needs tools.
        rows.append(row)
        texts += rendered
    assert len(rows) >= 5
    found = check(tmp_path, name, rows, chat_template=str(path))
    for text, ids in zip(texts, found, strict=True):
        assert ids == reference(name).encode(text, add_special_tokens=False).ids, ascii(text)
