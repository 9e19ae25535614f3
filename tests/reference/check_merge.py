#!/usr/bin/env python3
"""Merges each family fixture's adapter with hone, loads that in transformers, and compares it with PEFT's merge.

    check_merge.py HONE

Needs torch, transformers and peft. Exits 1 if a weight differs, is missing or is left over.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import peft
import torch
import transformers
from fixture_cases import CASES
from make_generation_fixtures import FAMILIES, load_base


def difference(hone, name, output):
    folder = FAMILIES / name
    options = ["--base", folder / "base", "--output", output, "--precision", "fp32"]
    subprocess.run([hone, "merge", folder / "first", *options], check=True, capture_output=True)
    classifies = CASES[name].get("spec", {}).get("task") == "classification"
    auto = transformers.AutoModelForSequenceClassification if classifies else transformers.AutoModelForCausalLM
    if "class" not in CASES[name] and any(auto.from_pretrained(output, output_loading_info=True)[1].values()):
        return float("inf")
    ours = load_base(name, auto, output).state_dict()
    theirs = peft.PeftModel.from_pretrained(load_base(name, auto), folder / "first").merge_and_unload().state_dict()
    assert ours.keys() == theirs.keys()
    return max(torch.max(torch.abs(ours[key] - theirs[key])).item() for key in ours)


def main(hone):
    worst = 0
    with tempfile.TemporaryDirectory() as scratch:
        for name in CASES:
            if (FAMILIES / name / "first").exists() and "xlora" not in name:
                found = difference(hone, name, Path(scratch) / name)
                print(f"{name}: weights differ by at most {found:.1e}")
                worst = max(worst, found)
    return worst > 1e-6


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
