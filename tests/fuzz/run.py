#!/usr/bin/env python3
"""Builds the fuzzer and runs its targets, one on each core. Exits 1 if any has a finding.

What they learn stays in build/fuzz/corpus for the next run, and a finding's input in build/fuzz/findings.
"""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from seeds import ROOT, TARGETS, seeds_of

BUILD = ROOT / "build/fuzz"


def fuzz(target, seconds, seed):
    corpus, findings = BUILD / "corpus" / target, BUILD / "findings"
    for folder in (corpus, findings):
        folder.mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(seeds_of(target)):
        (corpus / f"seed-{number}").write_bytes(data)
    options = [f"-max_total_time={seconds}", f"-seed={seed}", "-timeout=20", "-max_len=8192", "-print_funcs=0"]
    run = subprocess.run(
        [BUILD / "fuzzer", corpus, *options, f"-artifact_prefix={findings}/{target}-"],
        env=os.environ | {"HONE_FUZZ_TARGET": target},
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if run.returncode != 0:
        report = [line for line in run.stderr.splitlines() if not re.match(r"#\d+\t", line)]
        print(f"{target}: FOUND\n" + "\n".join(line[:200] for line in report[:80]), flush=True)
        return False
    inputs, edges = re.findall(r"#(\d+)\tDONE +cov: (\d+)", run.stderr)[-1]
    print(f"{target}: {int(inputs):,} inputs in {seconds} s reached {int(edges):,} edges, with no finding", flush=True)
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(TARGETS)}; all by default")
    parser.add_argument("--seconds", type=int, default=300, help="for each")
    parser.add_argument("--seed", type=int, default=0, help="0 takes a random one")
    options = parser.parse_args()
    subprocess.run([ROOT / "deploy/install-packages", "build", "test", "fuzz"], check=True)
    subprocess.run(["cmake", "--preset", "fuzz", "--log-level=WARNING"], cwd=ROOT, check=True)
    subprocess.run(["cmake", "--build", "--preset", "fuzz", "--parallel", str(os.cpu_count())], cwd=ROOT, check=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        clean = list(pool.map(lambda name: fuzz(name, options.seconds, options.seed), options.targets or TARGETS))
    sys.exit(0 if all(clean) else 1)


if __name__ == "__main__":
    main()
