"""Replays the fuzzer's seeds, and seeded mutations of them, in the ordinary build."""

import os
import random
import subprocess
from pathlib import Path

import pytest
from seeds import ROOT, TARGETS, seeds_of

REPLAY = Path(os.environ.get("HONE_BUILD", ROOT / "build")).resolve() / "tests/fuzz_replay"
MUTATIONS = 300


def replay(target, inputs, folder):
    """Returns, for each input, whether the target accepted it."""
    names = [str(number) for number in range(len(inputs))]
    for name, data in zip(names, inputs, strict=True):
        (folder / name).write_bytes(data)
    env = os.environ | {"HONE_FUZZ_TARGET": target}
    done = subprocess.run([REPLAY, *names], cwd=folder, env=env, capture_output=True, timeout=120, check=False)
    lines = done.stdout.decode().splitlines()
    assert (done.returncode, len(lines)) == (0, len(inputs)), f"at input {lines[-1:]} of {folder}: {done.stderr}"
    return [line.endswith(" accepted") for line in lines]


def mutate(data, rng):
    start = rng.randrange(len(data) + 1)
    end = start + rng.randint(1, 8)
    before, chosen, after = data[:start], data[start:end], data[end:]
    return rng.choice(
        [before, before + after, before + chosen * 2 + after, before + rng.randbytes(len(chosen)) + after]
    )


@pytest.mark.parametrize("target", TARGETS)
def test_the_seeds_get_past_the_parsers_first_checks(target, tmp_path):
    """Some seeds are malformed on purpose, but a fuzzer whose seeds are mostly refused explores little."""
    accepted = replay(target, seeds_of(target), tmp_path)
    assert accepted.count(True) >= accepted.count(False)


@pytest.mark.parametrize("target", TARGETS)
def test_a_damaged_seed_is_accepted_or_refused_with_a_cause(target, tmp_path):
    rng, seeds = random.Random(0), seeds_of(target)
    accepted = replay(target, [mutate(rng.choice(seeds), rng) for _ in range(MUTATIONS)], tmp_path)
    assert all(accepted) == (target == "log"), "only the log reader takes any text"
