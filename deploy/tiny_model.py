#!/usr/bin/env python3
"""Writes a tiny Llama with random weights, a byte tokenizer and a chat template: tiny_model.py DIR

It knows no language. It lets the quickstart and the tests run where no model hub can be reached.
"""

import json
import random
import struct
import sys
from pathlib import Path

HIDDEN, MLP, LAYERS, HEADS, KV_HEADS = 64, 128, 2, 4, 2
SPECIAL_TOKENS = ["<|im_start|>", "<|im_end|>"]
VOCABULARY = 256 + len(SPECIAL_TOKENS)
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def config() -> dict[str, object]:
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": VOCABULARY,
        "hidden_size": HIDDEN,
        "intermediate_size": MLP,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "max_position_embeddings": 2048,
        "eos_token_id": VOCABULARY - 1,
    }


def tokenizer() -> dict[str, object]:
    # Byte-level vocabularies spell printable bytes as themselves, and the others as the characters from U+0100 on.
    unprintable = [*range(33), *range(127, 161), 173]
    letters = [chr(256 + unprintable.index(byte)) if byte in unprintable else chr(byte) for byte in range(256)]
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    return {
        "version": "1.0",
        "added_tokens": [{"id": 256 + i, "content": token, **flags} for i, token in enumerate(SPECIAL_TOKENS)],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {letter: i for i, letter in enumerate(letters)}, "merges": []},
    }


def tensor_shapes() -> dict[str, list[int]]:
    kv_width = HIDDEN // HEADS * KV_HEADS
    layer = {
        "input_layernorm": [HIDDEN],
        "self_attn.q_proj": [HIDDEN, HIDDEN],
        "self_attn.k_proj": [kv_width, HIDDEN],
        "self_attn.v_proj": [kv_width, HIDDEN],
        "self_attn.o_proj": [HIDDEN, HIDDEN],
        "post_attention_layernorm": [HIDDEN],
        "mlp.gate_proj": [MLP, HIDDEN],
        "mlp.up_proj": [MLP, HIDDEN],
        "mlp.down_proj": [HIDDEN, MLP],
    }
    shapes = {"model.embed_tokens": [VOCABULARY, HIDDEN], "model.norm": [HIDDEN], "lm_head": [VOCABULARY, HIDDEN]}
    return shapes | {f"model.layers.{i}.{name}": shape for i in range(LAYERS) for name, shape in layer.items()}


def weights() -> bytes:
    rng = random.Random(0)
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    data = b""
    for name, shape in tensor_shapes().items():
        values = [1.0] * shape[0] if len(shape) == 1 else [rng.gauss(0, 0.12) for _ in range(shape[0] * shape[1])]
        start = len(data)
        data += struct.pack(f"<{len(values)}f", *values)
        header[f"{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text + data


def write_model(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>", "chat_template": TEMPLATE}
    (folder / "config.json").write_text(json.dumps(config(), indent=2))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer()))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2))
    (folder / "model.safetensors").write_bytes(weights())


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    write_model(Path(sys.argv[1]))
