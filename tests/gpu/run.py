#!/usr/bin/env python3
"""Every check and benchmark that needs a GPU. Give it the card to itself, and 20 GB of disk.

    tests/gpu/run.py                 all of them
    tests/gpu/run.py resume speed    only these

It needs no library, except that `peers` needs torch, transformers and peft. It exits 1 unless all have passed.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import models

TESTS = Path(__file__).resolve().parent.parent
GIB = 1 << 30


def require(condition, complaint):
    if not condition:
        raise RuntimeError(complaint)


def gpu_memory(field):
    """In bytes, as NVML has it for the first visible GPU."""
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    command = ["nvidia-smi", f"--id={gpu}", f"--query-gpu=memory.{field}", "--format=csv,noheader,nounits"]
    return int(subprocess.run(command, capture_output=True, check=True).stdout) << 20


def read_lines(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


class Run:
    """One `hone train`."""

    def __init__(self, bench, shape, rows, length, settings, env=None):
        self.hone, self.env = bench.build / "hone", os.environ | (env or {})
        self.folder = Path(tempfile.mkdtemp(dir=bench.folder))
        self.output = self.folder / "out"
        models.write_rows(self.folder / "rows.jsonl", shape, rows * bench.steps, length)
        job = {"model": str(bench.model(shape)), "data": {"train": "rows.jsonl"}, "train": {"batch_size": rows}}
        (self.folder / "job.json").write_text(json.dumps(job | {"resources": {"accelerator": "cuda"}}))
        self.job = [self.folder / "job.json", *(word for setting in settings for word in ("--set", setting))]

    def start(self):
        with (self.folder / "log").open("a") as log:
            command = [self.hone, "train", *self.job, "--output", self.output]
            self.process = subprocess.Popen(command, env=self.env, stdout=log, stderr=log)
        return self

    def finish(self):
        require(self.process.wait() == 0, (self.folder / "log").read_text()[-1500:])
        return self

    def kill_trainer_after_a_checkpoint(self):
        while not list(self.output.glob("checkpoints/*")):
            require(self.process.poll() is None, (self.folder / "log").read_text()[-1500:])
            time.sleep(0.002)
        for stat in Path("/proc").glob("[0-9]*/stat"):
            try:
                if int(stat.read_text().rpartition(") ")[2].split()[1]) == self.process.pid:
                    os.kill(int(stat.parent.name), signal.SIGKILL)
            except (FileNotFoundError, ProcessLookupError):
                continue
        return self

    def predicted_bytes(self):
        done = subprocess.run([self.hone, "check", *self.job, "--json"], env=self.env, capture_output=True, check=True)
        return json.loads(done.stdout)["memory_bytes"]

    def steps(self):
        return read_lines(self.output / "metrics.jsonl")

    def failures(self):
        return read_lines(self.output / "failures.jsonl")

    def adapter(self):
        [weights] = [*self.output.glob("adapter/*.safetensors"), *self.output.glob("model/*.safetensors")]
        return weights.read_bytes()


class Bench:
    def __init__(self, build, folder, toy):
        self.build, self.folder, self.toy = build.resolve(), folder, toy
        self.steps = 6 if toy else 24

    def model(self, shape):
        if not (self.folder / shape).exists():
            models.write_model(self.folder / shape, shape)
        return self.folder / shape

    def operations(self):
        """Each operation against the CPU's, and whole runs against PEFT's in each precision and on each path."""
        subprocess.run([self.build / "tests/cuda_test"], check=True)

    def sanitizer(self):
        """The same under compute-sanitizer. One test makes an allocation fail on purpose."""
        command = ["compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no"]
        test = self.build / "tests/cuda_test"
        subprocess.run([*command, test, "--test-case-exclude=every family*"], check=True)
        subprocess.run([*command, "--tool=racecheck", test, "--source-file=*operations*"], check=True)

    def doctor(self):
        """The self-test."""
        subprocess.run([self.build / "hone", "doctor"], check=True)

    def resume(self):
        """A killed run ends in the bytes of one that was not, although each has timed its own algorithms."""
        cases = [["precision=fp16"], ["quantize=nf4"], ["quantize=fp8"], ["resources.devices=2"]]
        cases += [
            ["adapter.type=full"],
            ["adapter.type=dora", "generation.samples=2", "generation.max_new_tokens=4"],
            [],
        ]
        for settings in cases[-3:] if self.toy else cases:
            job = ("toy", 1, 8) if self.toy else ("small", 8, None)
            every = [*settings, "adapter.dropout=0.1", "checkpoint.every_steps=2", f"train.steps={8 * self.steps}"]
            env = {"HONE_METHODS": "+tuning", "HONE_SHARE_GPU": "1"}
            whole = Run(self, *job, every, env).start().finish()
            killed = Run(self, *job, every, env).start().kill_trainer_after_a_checkpoint().finish()
            require([failure["action"] for failure in killed.failures()] == ["resume"], "the kill came too late")
            require(killed.adapter() == whole.adapter(), f"the bytes differ with {settings}")

    def repair(self):
        """The planner is told of memory that is not there, so the driver itself refuses the allocation."""
        shape, length = ("toy", 16) if self.toy else ("tinyllama-1.1b", 1024)
        rows = 64 if self.toy else gpu_memory("total") // (length * 800_000)  # A token takes 0.9 MB.
        settings = [f"train.micro_batch_tokens={rows * length}", "train.steps=1"]
        run = Run(self, shape, 1, length, [*settings, f"train.batch_size={rows}"], {"HONE_MEMORY_GIB": "100000"})
        failures = run.start().finish().failures()
        require(failures, "the pass fitted")
        first = failures[0]
        print(f"  {first['cause']}; then {first['action']}")
        require((first["class"], "too little for" in first["cause"]) == ("gpu_oom", True), first)

    def measure(self, shape, rows, length, settings=(), env=None):
        """Prints a run's speed, and holds its memory against the prediction and against NVML."""
        run = Run(self, shape, rows, length, settings, env)
        used = [] if self.toy else [gpu_memory("used")]
        run.start()
        while used and run.process.poll() is None:
            used.append(gpu_memory("used"))
            time.sleep(0.3)
        steps = run.finish().steps()[self.steps // 3 :]
        speed = sum(step["tokens"] for step in steps) / sum(
            step["tokens"] / step["tokens_per_second"] for step in steps
        )
        mfu = f", MFU {statistics.mean(step['mfu'] for step in steps):.0%}" if steps[0]["mfu"] else ""
        own, predicted, seen = steps[-1]["memory_bytes"], run.predicted_bytes(), max(used) - used[0] if used else None
        what = " ".join(
            [shape, f"{rows}x{length or 'short'}", *settings, *(f"{k}={v}" for k, v in (env or {}).items())]
        )
        nvml = "" if seen is None else f", NVML {seen / GIB:.2f}"
        print(
            f"  {what}: {speed:.0f} tokens/s{mfu}; {own / GIB:.2f} GiB, predicted {predicted / GIB:.2f}{nvml}",
            flush=True,
        )
        if seen is not None:  # NVML also counts the context and the libraries' code.
            require(abs(predicted / own - 1) <= 0.05, "the prediction is off by over 5%")
            require(own <= seen <= own + 1.5 * GIB, "memory_bytes and NVML disagree")
        return run

    def speed(self):
        """Speed and memory, with what each method is worth, and a profile."""
        shapes = [("toy", 2, 16)] if self.toy else [("tinyllama-1.1b", 8, 1024), ("llama-3-8b", 4, 1024)]
        for job in shapes:
            traced = self.measure(*job, ["trace=3"])
            subprocess.run([self.build / "hone", "trace", traced.output / "trace.json"], check=True)
            for settings in (["quantize=fp8"], ["train.recompute=true"], ["train.recompute=true", "quantize=nf4"]):
                self.measure(*job, settings)
        if self.toy:
            return
        for length, methods in ((1024, ("-widening", "-graphs", "-tuning")), (None, ("", "-graphs", "-padding"))):
            for method in methods:
                self.measure("tinyllama-1.1b", 8, length, env={"HONE_METHODS": method})
        for card in ("A100", "T4"):
            self.measure("tinyllama-1.1b", 8, 1024, env={"HONE_GPU_LIKE": card})

    def peers(self):
        """Beside PEFT, with its defaults and compiled."""
        for shape, rows, length in (("tinyllama-1.1b", 8, 1024), ("tinyllama-1.1b", 8, None), ("llama-3-8b", 4, 1024)):
            models.write_rows(self.folder / "rows.jsonl", shape, rows * self.steps, length)
            print(f"  {shape} {rows}x{length or 'short'}", flush=True)
            options = [
                "--hone",
                self.build / "hone",
                "--model",
                self.model(shape),
                "--data",
                self.folder / "rows.jsonl",
            ]
            options += f"--accelerator cuda --compiled --runs 1 --steps {self.steps} --skip 8 --batch {rows}".split()
            subprocess.run([sys.executable, TESTS / "bench/against_peft.py", *options], check=True)


def main():
    checks = ["operations", "doctor", "resume", "repair", "speed", "sanitizer", "peers"]
    listing = "\n".join(f"  {name:12}{getattr(Bench, name).__doc__}" for name in checks)
    parser = argparse.ArgumentParser(description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checks", nargs="*", default=checks, metavar="CHECK")
    parser.add_argument("--build", type=Path, default=TESTS.parent / "build")
    parser.add_argument("--toy", action="store_true", help="sizes that an emulated GPU can run, to test this script")
    args = parser.parse_args()
    if unknown := set(args.checks) - set(checks):
        parser.error(f"there is no check {', '.join(unknown)}")
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args.build, Path(folder), args.toy)
        for name in args.checks:
            print(f"== {name}", flush=True)
            try:
                getattr(bench, name)()
            except (RuntimeError, OSError, subprocess.CalledProcessError) as error:
                print(f"FAILED: {error}", flush=True)
                failed.append(name)
    print(f"{len(args.checks) - len(failed)} of {len(args.checks)} passed", *(f"FAILED {name}" for name in failed))
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
