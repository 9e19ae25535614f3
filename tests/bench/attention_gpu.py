#!/usr/bin/env python3
"""Compares hone's flash attention with PyTorch's on this GPU, and prints the result as JSON. Needs torch 2.5 or later.

Both take causal attention in bf16 over 32,768 tokens, in rows of 1,024 to 32,768, with three models' heads. Each time
is the median of ten runs between CUDA events. PyTorch's side is scaled_dot_product_attention held to its
FlashAttention-2 back end, whose backward pass uses atomics and so does not repeat its bits. The exit status is 1 if
hone's forward and backward passes together take over 1.3 times as long in any case.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

RATIO_MAX = 1.3


def time_hone(program: Path) -> list[dict]:
    command = [program, "--test-case=benchmark: attention"]
    done = subprocess.run(
        command, env=os.environ | {"HONE_BENCHMARK": "1"}, capture_output=True, text=True, check=False
    )
    cases = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    if done.returncode != 0 or not cases:
        raise SystemExit(f"{program} timed no attention:\n{done.stdout}{done.stderr}")
    return cases


def median_milliseconds(work: Callable[[], object]) -> float:
    import torch

    for _ in range(3):
        work()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(11)]
    events[0].record()
    for event in events[1:]:
        work()
        event.record()
    torch.cuda.synchronize()
    return statistics.median_high(start.elapsed_time(end) for start, end in zip(events, events[1:], strict=False))


def time_pytorch(case: dict) -> dict[str, float]:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def noise(heads: int) -> torch.Tensor:
        """Laid out by token and then by head, as a model's projections leave them."""
        size = (case["rows"], case["length"], heads, case["head_size"])
        return torch.randn(size, device="cuda", dtype=torch.bfloat16).transpose(1, 2)

    inputs = [noise(case[heads]).requires_grad_() for heads in ("heads", "kv_heads", "kv_heads")]
    d_out = noise(case["heads"])

    def forward() -> torch.Tensor:
        return torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True, enable_gqa=True)

    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        out = forward()
        return {
            "pytorch_forward_ms": median_milliseconds(forward),
            "pytorch_backward_ms": median_milliseconds(
                lambda: torch.autograd.grad(out, inputs, d_out, retain_graph=True)
            ),
        }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuda-test", type=Path, default=Path("build/tests/cuda_test"), help="hone's test program")
    parser.add_argument("--hone-only", action="store_true", help="time hone alone, where torch is not installed")
    options = parser.parse_args()
    cases = time_hone(options.cuda_test)
    for case in cases:
        total_ms = case["forward_ms"] + case["backward_ms"]
        # The usual count: two matmuls forward and five backward, over half the square of scores.
        flop = 7 * case["rows"] * case["heads"] * case["length"] ** 2 * case["head_size"]
        case["tflops"] = flop / total_ms / 1e9
        if not options.hone_only:
            case |= time_pytorch(case)
            case["ratio"] = total_ms / (case["pytorch_forward_ms"] + case["pytorch_backward_ms"])
    worst = None if options.hone_only else max(case["ratio"] for case in cases)
    print(json.dumps({"cases": cases, "worst_ratio": worst, "ratio_max": RATIO_MAX}, indent=1))
    return 1 if worst is not None and worst > RATIO_MAX else 0


if __name__ == "__main__":
    sys.exit(main())
