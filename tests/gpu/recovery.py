"""Checks that a run recovers: from a kill to the same bytes, and from an allocation that the driver refuses."""

import re
import sys
import time
from pathlib import Path
from typing import Any

from agreement import require_close, short_job
from host import Host, require
from runs import GSM8K_LENGTH, Job, Run, train

UNITS = {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40}


def resume(host: Host, settings: dict[str, Any]) -> None:
    """A killed run ends in the bytes of one that was not, although each has timed its own algorithms."""
    job = Job("toy", 1, 8, 12) if host.toy else Job("small", 8, GSM8K_LENGTH, 200, mixed=True)
    every = {"adapter.dropout": 0.1, "checkpoint.every_steps": job.steps // 6}
    job = job.changed(every | settings, HONE_METHODS="+tuning", HONE_SHARE_GPU="1")
    whole = train(host, job)
    killed = Run(host, job).start().kill_a_trainer_after_a_checkpoint().finish(["resume"])
    require(killed.plan()["exact"], f"the resume is not exact: {killed.plan()['inexact_because']}")
    require(killed.weights() == whole.weights(), "the bytes differ")
    killed.require_production_kernels()


def ranks(host: Host, count: int, sharding: str) -> None:
    """Ranks that share the GPU over NCCL have the gradients of one rank."""
    job = short_job(host, mixed=True)
    run = train(host, job.changed({"resources.devices": count, "resources.sharding": sharding}, HONE_SHARE_GPU="1"))
    host.figures["collectives"] = run.plan()["backend"]["collectives"]
    require_close(host, "against one rank", run, train(host, job))
    run.require_production_kernels()


def leave_free(host: Host, free_bytes: int) -> dict[str, str]:
    """Has another program hold the rest of the GPU's memory until the check ends. Returns variables for the trainer."""
    if host.toy:
        return {"EMULATED_TAKEN_BYTES": str(host.gpu["memory_bytes"] - free_bytes)}
    holder = host.start(sys.executable, Path(__file__).with_name("hold_memory.py"), free_bytes)
    while not holder.stdout():
        require(holder.is_running(), f"the GPU's memory could not be held: {holder.stderr()[-600:]}")
        time.sleep(0.05)
    return {}


def repair(host: Host) -> None:
    """The planner is told of memory that another program holds, so the driver itself refuses the allocation."""
    shape, length = ("toy", 16) if host.toy else ("tinyllama-1.1b", 1024)
    rows = 8 if host.toy else min(16, host.gpu["memory_bytes"] // (length * 2_000_000))  # A token takes 0.9 MB.
    job = Job(shape, rows, length, 1).changed({"train.micro_batch_tokens": rows * length}, HONE_MEMORY_GIB="100000")
    if host.toy:  # So little memory will be free that the check of the optimizations could not even open the GPU.
        job = job.on_the_plain_path()
    undisturbed = train(host, job)
    halved = Run(host, job.changed({"train.micro_batch_tokens": rows * length // 2}))
    free_bytes = undisturbed.peak_bytes() - (undisturbed.predicted_bytes() - halved.predicted_bytes()) // 4
    run = Run(host, job.changed({}, **leave_free(host, free_bytes))).start()
    run.process.finish()

    failures = host.figures["failures"] = [(each["class"], each["action"], each["cause"]) for each in run.failures()]
    require(failures and all(kind == "gpu_oom" for kind, _, _ in failures), f"it met {failures}")
    sizes = [float(number) * UNITS[unit] for number, unit in re.findall(r"([\d.]+) ([KMGT]iB|B)\b", failures[0][2])]
    require(len(sizes) == 4, f"no allocation was refused: {failures[0][2]}")
    _, total, asked, held = sizes
    # hone refuses more than the card has without asking the driver.
    require(asked + held < 0.95 * total, f"the driver may not have been asked: {failures[0][2]}")
    error = abs(run.steps()[0]["grad_norm"] / undisturbed.steps()[0]["grad_norm"] - 1)
    require(error < 0.02, f"after the repair the gradient's norm is off by {error:.1%}")
