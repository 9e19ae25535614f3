"""Runs machines_cases.py as the root of a network of its own, where it may make and cut links."""

import subprocess
import sys
from pathlib import Path

import pytest

OWN_NETWORK = ["unshare", "--user", "--map-root-user", "--net"]


def test_jobs_across_machines(tmp_path):
    if subprocess.run([*OWN_NETWORK, "ip", "link", "add", "type", "veth"], check=False).returncode != 0:
        pytest.skip("jobs across machines, because this user may not make network namespaces")
    cases = Path(__file__).with_name("machines_cases.py")
    run = subprocess.run([*OWN_NETWORK, sys.executable, "-m", "pytest", cases, f"--basetemp={tmp_path}"], check=False)
    assert run.returncode == 0
