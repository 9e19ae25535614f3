"""Benchmarks on models of real shapes: against PEFT, against PyTorch's attention, and without each optimization."""

import json
import re
import statistics
import sys
import time
from typing import Any

import models
from host import GIB, ROOT, Host, require
from runs import DISABLED, GSM8K_LENGTH, Job, Run

BATCH_ROWS = {"tinyllama-1.1b": 8, "llama-3-8b": 4}
MEMORY_GIB = {"tinyllama-1.1b": 14, "llama-3-8b": 36}
STEPS, WARMUP_STEPS = 24, 8


def benchmark_job(host: Host, shape: str, mixed: bool) -> Job:
    host.need_memory(MEMORY_GIB[shape])
    if host.toy:
        return Job("toy", 1, 16, 3, mixed)
    return Job(shape, BATCH_ROWS[shape], GSM8K_LENGTH if mixed else 1024, STEPS, mixed)


def measure(host: Host, shape: str, settings: dict[str, Any], mixed: bool = False) -> None:
    """Tokens a second. The predicted memory is within 5% of the run's own count, and that agrees with NVML."""
    run = Run(host, benchmark_job(host, shape, mixed).changed(settings))
    used = [] if host.toy else [host.used_gpu_bytes()]
    run.start()
    while used and run.process.is_running():
        used.append(host.used_gpu_bytes())
        time.sleep(0.3)
    steps = run.finish().steps()[run.job.steps // 3 :]
    seconds = sum(step["tokens"] / step["tokens_per_second"] for step in steps)
    own, predicted = run.peak_bytes(), run.predicted_bytes()
    host.figures |= {"tokens_per_second": round(sum(step["tokens"] for step in steps) / seconds)}
    host.figures |= {"mfu": statistics.mean(step["mfu"] for step in steps)} if steps[0]["mfu"] else {}
    host.figures |= {"memory_bytes": own, "predicted_bytes": predicted}
    if "trace" in settings:
        host.output(host.hone, "trace", run.output / "trace.json")  # The stage's log keeps the profile.
    if used:  # NVML also counts the context and the libraries' code.
        seen = host.figures["nvml_bytes"] = max(used) - used[0]
        require(abs(predicted / own - 1) <= 0.05, "the prediction is off by over 5%")
        require(own <= seen <= own + 1.5 * GIB, "memory_bytes and NVML disagree")
    if settings.get(DISABLED) != ["all"]:
        run.require_production_kernels()


def against_peft(host: Host, shape: str, target: float, mixed: bool = False) -> None:
    """hone reaches its target, as a multiple of the speed of PEFT with torch.compile and bf16 adapters."""
    host.need_real_gpu()
    host.need_modules("torch", "transformers", "peft")
    host.need_memory(2 * MEMORY_GIB[shape])
    job, rows = benchmark_job(host, shape, mixed), host.scratch / "rows.jsonl"
    models.write_rows(rows, shape, job.rows * job.steps, job.length, job.mixed)
    command = [sys.executable, ROOT / "tests/bench/against_peft.py", "--hone", host.hone, "--model", host.model(shape)]
    command += ["--data", rows, "--accelerator=cuda", "--compiled", "--runs=1"]
    report = host.output(*command, f"--steps={job.steps}", f"--skip={WARMUP_STEPS}", f"--batch={job.rows}")
    speeds = {side: int(speed) for side, speed in re.findall(r"^(\w+): (\d+) tokens/s", report, re.MULTILINE)}
    ratio = speeds["hone"] / speeds["compiled"]
    host.figures |= {"tokens_per_second": speeds, "ratio": round(ratio, 3), "target": target}
    require(ratio >= target, f"hone has {ratio:.2f} times the speed of PEFT with torch.compile, and not {target}")


def attention(host: Host) -> None:
    """hone's attention is within 1.3 times the time of PyTorch's flash attention, from 1,024 to 32,768 tokens."""
    script = ROOT / "tests/bench/attention_gpu.py"
    require(script.exists(), f"{script} is missing")
    host.need_real_gpu()
    host.need_capability(8)
    host.need_modules("torch")
    benchmark = host.start(sys.executable, script, "--cuda-test", host.cuda_test)
    benchmark.popen.wait()
    host.figures |= json.loads(benchmark.stdout() or "{}")  # The times are worth keeping even if they miss the target.
    benchmark.finish()
