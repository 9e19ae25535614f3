#!/usr/bin/env python3
"""Rewrites tests/fixtures/families: for each case a tiny random model, and how transformers + PEFT train it.

Needs torch, transformers and peft. The tests that read the fixtures need none of them.
"""

import json
import random
import shutil
from pathlib import Path

import peft
import safetensors.torch
import torch
import transformers

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures/families"
VOCABULARY, ROWS, BATCH, STEPS, WARMUP = 61, 10, 4, 5, 1  # The third step is short, and the fourth starts an epoch.
TRAIN = {"learning_rate": 3e-3, "betas": [0.8, 0.95], "weight_decay": 0.5, "max_grad_norm": 0.7}

SIZES = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.15}
LLAMA = SIZES | {
    "hidden_size": 24,
    "intermediate_size": 35,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
GPT2 = SIZES | {"n_embd": 24, "n_layer": 2, "n_head": 3, "n_positions": 128}
GPT2 |= {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}

# Between them the cases cover each family, each stored type, shards, both forms of config.json, and partial targets.
CASES = {
    "llama": {
        "config": LLAMA | {"model_type": "llama", "rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True},
        "dtype": torch.bfloat16,
        "shard": "10KB",
    },
    "llama-v4": {
        "config": LLAMA | {"model_type": "llama", "attention_bias": True, "mlp_bias": True, "hidden_act": "gelu"},
        "old_keys": {"rope_theta": 300.0, "rope_scaling": {"type": "linear", "factor": 2.0}, "torch_dtype": "float16"},
        "targets": ["q_proj", "v_proj", "layers.1.mlp.up_proj"],
        "schedule": "linear",
    },
    "mistral": {"config": LLAMA | {"model_type": "mistral", "sliding_window": 7, "head_dim": 8}},
    "qwen2": {
        "config": LLAMA
        | {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 50, "max_window_layers": 1}
    },
    "qwen3": {"config": LLAMA | {"model_type": "qwen3", "head_dim": 18}},
    "gpt2": {"config": GPT2 | {"model_type": "gpt2"}, "dtype": torch.float32},
}


def write_base(folder, case):
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**case["config"]))
    for parameter in model.parameters():
        if parameter.ndim == 1:  # Ones and zeros would hide a norm weight or a bias that is left out.
            parameter.data += 0.2 * torch.randn_like(parameter)
    model.to(case.get("dtype", torch.float16)).save_pretrained(folder, max_shard_size=case.get("shard", "1GB"))
    (folder / "generation_config.json").unlink()
    if "old_keys" in case:
        config = json.loads((folder / "config.json").read_text())
        del config["rope_parameters"], config["dtype"], config["head_dim"]
        (folder / "config.json").write_text(json.dumps(config | case["old_keys"], indent=2) + "\n")
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def write_adapter(folder, base, case):
    config = peft.LoraConfig(
        r=3,
        lora_alpha=5,
        target_modules=case.get("targets", "all-linear"),
        fan_in_fan_out=base.config.model_type == "gpt2",
        task_type="CAUSAL_LM",
    )
    model = peft.get_peft_model(base, config)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_(std=0.05)
    model.save_pretrained(folder)
    (folder / "README.md").unlink()
    saved = json.loads((folder / "adapter_config.json").read_text())
    saved |= {"base_model_name_or_path": "base", "target_modules": sorted(saved["target_modules"])}
    (folder / "adapter_config.json").write_text(json.dumps(saved, indent=2) + "\n")
    return model


def write_rows(path, rng):
    rows = []
    for length in [2, 110, *(rng.randrange(5, 60) for _ in range(ROWS - 2))]:
        ids = [rng.randrange(VOCABULARY) for _ in range(length)]
        labels = [token if rng.random() < 0.6 else -100 for token in ids[:-1]] + ids[-1:]
        rows.append({"input_ids": ids, "labels": labels})
    path.write_text("".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows))
    return rows


def mean_loss(model, rows):
    logits = torch.cat([model(input_ids=torch.tensor([row["input_ids"]])).logits[0, :-1] for row in rows])
    return torch.nn.functional.cross_entropy(logits, torch.tensor([y for row in rows for y in row["labels"][1:]]))


def train(model, rows, schedule_name):
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, TRAIN["learning_rate"], TRAIN["betas"], weight_decay=TRAIN["weight_decay"])
    schedule = transformers.get_scheduler(schedule_name, optimizer, WARMUP, STEPS)
    batches = [rows[start : start + BATCH] for start in range(0, ROWS, BATCH)]
    expected = {"eval_losses": [mean_loss(model, rows).item()], "steps": []}
    for step in range(STEPS):
        loss = mean_loss(model, batches[step % len(batches)])
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(trained, TRAIN["max_grad_norm"])
        rate = schedule.get_last_lr()[0]
        expected["steps"].append({"loss": loss.item(), "grad_norm": norm.item(), "learning_rate": rate})
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        expected["eval_losses"].append(mean_loss(model, rows).item())
    return expected


def write_case(folder, case):
    torch.manual_seed(0)
    model = write_adapter(folder / "first", write_base(folder / "base", case), case)
    rows = write_rows(folder / "rows.jsonl", random.Random(folder.name))
    schedule = case.get("schedule", "cosine")
    job = {
        "model": "base",
        "data": {"train": "rows.jsonl", "eval": "rows.jsonl", "shuffle": False},
        "adapter": {"rank": 3, "alpha": 5, "targets": case.get("targets", "all-linear"), "init_from": "first"},
        "train": TRAIN | {"steps": STEPS, "batch_size": BATCH, "schedule": schedule, "warmup_steps": WARMUP},
    }
    (folder / "job.json").write_text(json.dumps(job, indent=2) + "\n")
    (folder / "expected.json").write_text(json.dumps(train(model, rows, schedule), indent=2) + "\n")
    safetensors.torch.save_file(peft.get_peft_model_state_dict(model), folder / "expected.safetensors")


if __name__ == "__main__":
    shutil.rmtree(FIXTURES, ignore_errors=True)
    for name, case in CASES.items():
        write_case(FIXTURES / name, case)
