"""Fixtures of the end-to-end tests, which run the programs in the folder that HONE_BUILD names."""

import shutil
import ssl
import subprocess
import sys
from types import SimpleNamespace

import pytest
from api_contract import hold_to_contract
from cluster import TWO_NODES, Cluster, is_installed
from harness import BUILD, IS_SANITIZED, LONG, SOURCE, Hone


def pytest_configure():
    for program in ("hone", "hone-trainer"):
        if not (BUILD / program).exists():
            raise pytest.UsageError(f"{BUILD / program} is missing: build it, or set HONE_BUILD")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """In a parallel run, spreads the Slurm tests over the first two thirds of the others.

    They mostly wait for Slurm's clocks. Side by side they would leave the cores idle, and at the end they would make
    the whole run wait.
    """
    if not hasattr(config, "workerinput"):
        return
    waiting = [item for item in items if "slurm" in item.fixturenames]
    items[:] = [item for item in items if "slurm" not in item.fixturenames]
    span = len(items) * 2 // 3
    for number, item in enumerate(waiting):
        items.insert(number * span // len(waiting) + number, item)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A tiny Llama with a byte tokenizer and a chat template. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("models") / "tiny"
    subprocess.run([sys.executable, SOURCE / "deploy/tiny_model.py", folder], check=True, stdout=subprocess.DEVNULL)
    return folder


@pytest.fixture
def hone(tmp_path, tiny_model):
    """The program, with a home folder of its own. Whatever the test starts through it ends with the test."""
    program = Hone(tmp_path, tiny_model)
    yield program
    program.end_all()
    if IS_SANITIZED:  # hone recovers from a trainer's crash, so a report may be only in a log or in the database.
        search = ["grep", "-raoE", "--devices=skip", r"ERROR: \w+Sanitizer.*|pp:[0-9:]+ runtime error: .*", tmp_path]
        assert subprocess.run(search, capture_output=True, check=False).stdout == b""


@pytest.fixture
def emulated(hone, tmp_path_factory):
    """Gives `hone` emulated GPUs, with their driver's management library.

    Their self-test takes seconds, so tests share its cache. One that needs its own unlinks the path that this returns.
    """
    parts = BUILD / "tests/emulated"
    if not parts.exists():
        pytest.skip("emulated GPUs, because the CUDA trainer is not built")
    folder = hone.folder / "bin"
    folder.mkdir()
    hone.program = shutil.copy(BUILD / "hone", folder)
    for trainer in (BUILD / "hone-trainer", parts / "hone-trainer-cuda"):
        (folder / trainer.name).symlink_to(trainer)
    hone.env["LD_LIBRARY_PATH"] = str(parts)
    shared, cache = tmp_path_factory.getbasetemp() / "self-test", hone.folder / "home/.cache/hone/self-test"
    shared.mkdir(exist_ok=True)
    cache.parent.mkdir(parents=True)
    cache.symlink_to(shared)
    return cache


@pytest.fixture
def server(hone):
    """A running `hone server` with no worker."""
    return hone.server()


@pytest.fixture
def api(server):
    """The same, with every reply checked against proto/openapi.yaml."""
    return hold_to_contract(server)


@pytest.fixture
def slurm(hone):
    """A real Slurm of this test's own, which `hone` then uses."""
    if not is_installed():
        pytest.skip("Slurm, because slurmctld, slurmd, slurm-client or munge is not installed")
    cluster = Cluster()
    hone.env["SLURM_CONF"] = cluster.env["SLURM_CONF"]
    yield cluster
    print(cluster.jobs() if not cluster.is_silenced else "")
    cluster.end()
    for log in [*hone.folder.rglob("hone-job-*.log"), *hone.folder.glob("*output.log")]:
        print(f"{log}:\n{log.read_text()[-5000:]}")  # Shown if the test failed.


@pytest.fixture(scope="session")
def reference_run(tmp_path_factory, tiny_model):
    """The output folder of `hone.spec(LONG)`, trained without interruption."""
    program = Hone(tmp_path_factory.mktemp("reference"), tiny_model)
    program.run("train", program.spec_file(LONG), "--output", "out")
    return program.folder / "out"


@pytest.fixture(scope="session")
def two_rank_run(tmp_path_factory, tiny_model):
    """The same for `TWO_NODES`, with both ranks on this machine and no Slurm."""
    program = Hone(tmp_path_factory.mktemp("two-ranks"), tiny_model)
    program.run("train", program.spec_file(TWO_NODES), "--output", "out")
    return program.folder / "out"


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    """A TLS server's `context` for 127.0.0.1, its `files` as flags, and the `env` that makes hone trust it."""
    folder = tmp_path_factory.mktemp("tls")
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", "key", "-out", "certificate"], cwd=folder, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "certificate", folder / "key")
    files = ["--tls-certificate", folder / "certificate", "--tls-key", folder / "key"]
    return SimpleNamespace(context=context, files=files, env={"SSL_CERT_FILE": str(folder / "certificate")})
