"""Hub ids, against a hub on loopback."""

import fcntl
import json
import signal
from pathlib import Path

import pytest
from harness import ENDLESS, read_metrics
from mock_hub import MODEL, MockHub, etag

WEIGHTS = "model.safetensors"


@pytest.fixture
def files(tiny_model):
    return {path.name: path.read_bytes() for path in tiny_model.iterdir()}


@pytest.fixture
def hub(hone, files):
    mock = MockHub()
    mock.publish(files | {"README.md": b"unneeded", "pytorch_model.bin": b"unneeded", "onnx/model.onnx": b"unneeded"})
    hone.env |= mock.env
    yield mock
    mock.close()


@pytest.fixture
def cache(hone):
    return hone.folder / "home/.cache/huggingface/hub/models--owner--tiny"


def fetch(hone, model=MODEL, **options):
    folder = Path(hone.run("fetch", model, **options).stdout.strip())
    return folder, {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("is_mirror", [False, True])
def test_only_the_needed_files_arrive_in_the_standard_layout(hone, hub, files, cache, is_mirror):
    hub.is_mirror = is_mirror
    folder, fetched = fetch(hone)
    assert fetched == files
    assert folder == cache / "snapshots" / (cache / "refs/main").read_text() == cache / "snapshots" / hub.refs["main"]
    for name, data in files.items():
        assert (folder / name).readlink() == Path("../../blobs", etag(name, data))

    hub.requests.clear()
    assert fetch(hone, f"{MODEL}@{hub.refs['main']}")[0] == folder
    assert hub.requests == []
    assert fetch(hone)[0] == folder
    assert len(hub.requests) == 1


def test_shards_named_templates_and_branches(hone, hub, files):
    shards = {"one.safetensors": b"1" * 10, "two.safetensors": b"2" * 20}
    index = json.dumps({"weight_map": dict(zip("abc", [*shards, "one.safetensors"], strict=True))}).encode()
    wanted = shards | {"config.json": files["config.json"], "model.safetensors.index.json": index}
    wanted["additional_chat_templates/tool_use.jinja"] = b"tools"
    hub.publish(wanted | {"consolidated.safetensors": b"the same again"}, "refs/pr/1")
    assert fetch(hone, f"{MODEL}@refs/pr/1")[1] == wanted
    assert fetch(hone, f"{MODEL}@refs/pr/1", env={"HF_HUB_OFFLINE": "true"})[1] == wanted


@pytest.mark.parametrize("shards", [["pytorch_model.bin"], ["one.bin", "two.bin"]])
def test_a_model_in_older_formats_arrives_whole(hone, hub, files, shards):
    names = [*shards, "vocab.txt", "vocab.json", "merges.txt", "tokenizer.model"]
    wanted = {name: name.encode() for name in names} | {"config.json": files["config.json"]}
    if len(shards) > 1:
        wanted["pytorch_model.bin.index.json"] = json.dumps({"weight_map": {name: name for name in shards}}).encode()
    hub.publish(wanted | {"training_args.bin": b"unneeded", "modeling.py": b"unneeded"})
    assert fetch(hone)[1] == wanted
    hub.requests.clear()
    assert fetch(hone, f"{MODEL}@{hub.refs['main']}")[1] == wanted
    assert fetch(hone, env={"HF_HUB_OFFLINE": "1"})[1] == wanted
    assert hub.requests == []


def test_the_variables_move_the_cache(hone, hub):
    assert fetch(hone, env={"HF_HOME": "moved"})[0].is_relative_to(hone.folder / "moved/hub")
    assert fetch(hone, env={"HF_HOME": "moved", "HF_HUB_CACHE": "~/own"})[0].is_relative_to(hone.folder / "home/own")


def test_a_cut_download_resumes_and_an_outage_is_waited_out(hone, hub, files):
    hub.outages, hub.faults = 1, ["cut", "no range"]
    assert fetch(hone)[1] == files
    assert [request.get("Range") for request in hub.downloads(WEIGHTS)] == [None, f"bytes={len(files[WEIGHTS]) // 2}-"]


def test_a_stopped_download_resumes_in_the_next_run(hone, hub, files, cache):
    hub.faults = ["stall"]
    half = len(files[WEIGHTS]) // 2
    partial = cache / f"blobs/{etag(WEIGHTS, files[WEIGHTS])}.incomplete"
    process = hone.start("fetch", MODEL)
    process.until(lambda: partial.exists() and partial.stat().st_size == half, "half has arrived")
    process.signal(signal.SIGINT)
    assert f"downloading {MODEL}" in process.wait(75).stderr
    assert "does not hold all" in hone.run("fetch", MODEL, env={"HF_HUB_OFFLINE": "1"}, code=1).stderr
    assert fetch(hone)[1] == files
    assert hub.downloads(WEIGHTS)[-1]["Range"] == f"bytes={half}-"


def test_damaged_bytes_never_enter_the_cache(hone, hub, files, cache):
    hub.faults = ["flip"] * 3
    assert "damaged" in hone.run("fetch", MODEL, code=1).stderr
    assert not list(cache.glob(f"blobs/{etag(WEIGHTS, files[WEIGHTS])}*"))
    assert fetch(hone)[1] == files


def test_another_programs_download_is_waited_for(hone, hub, files, cache):
    tag = etag(WEIGHTS, files[WEIGHTS])
    locks = cache.parent / ".locks" / cache.name
    locks.mkdir(parents=True)
    with (locks / f"{tag}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = hone.start("fetch", MODEL)
        process.until(lambda: "waiting for another download" in process.stderr, "it waits")
        (cache / "blobs" / tag).write_bytes(files[WEIGHTS])
    assert Path(process.wait().stdout.strip(), WEIGHTS).read_bytes() == files[WEIGHTS]
    assert hub.downloads(WEIGHTS) == []


def test_the_cache_answers_when_the_hub_is_away(hone, hub, files):
    fetch(hone)
    hub.outages = 100
    assert fetch(hone)[1] == files
    assert "using the cached copy" in hone.processes[-1].stderr


def test_the_token_opens_a_gate_and_goes_nowhere_else(hone, hub, files):
    hub.gate = "hf_secret"
    refusal = hone.run("fetch", MODEL, code=2).stderr
    assert "gated" in refusal
    assert "HF_TOKEN" in refusal
    (hone.folder / "home/.cache/huggingface/token").write_text("hf_secret\n")
    assert "hf_wrong" not in hone.run("fetch", MODEL, code=2, env={"HF_TOKEN": "hf_wrong"}).stderr
    assert fetch(hone, env={"HONE_LOG": "debug"})[1] == files
    assert "hf_secret" not in hone.processes[-1].stderr
    assert ["Authorization" in request for request in hub.downloads(WEIGHTS)] == [False]

    spec = hone.spec_file(ENDLESS | {"model": MODEL})
    process = hone.start("train", spec, "--output", "out", env={"HF_TOKEN": "hf_secret", "HONE_TOKEN": "hf_secret"})
    process.until(lambda: read_metrics(hone.folder / "out"), "it trains")
    environment = Path(f"/proc/{process.children()[0]}/environ").read_bytes()
    assert b"HF_ENDPOINT" in environment
    assert b"GOMP_SPINCOUNT" in environment
    assert b"hf_secret" not in environment


def test_a_proxy_is_used(hone, hub, files):
    hub.is_mirror = True
    assert fetch(hone, env={"HF_ENDPOINT": hub.store_url, "http_proxy": hub.url})[1] == files
    assert {request["port"] for request in hub.requests} == {hub.servers[0].server_port}
    assert all(request["url"].startswith(hub.store_url) for request in hub.requests)


def test_a_private_authority_is_trusted_only_when_named(hone, hub, files, tls):
    fetch(hone)  # With a cached copy, a failure is not retried.
    secure = MockHub(tls.context)
    secure.is_mirror = True
    secure.publish(files | {"config.json": b"{}"})
    try:
        assert "certificate" in hone.run("fetch", MODEL, env=secure.env).stderr
        assert fetch(hone, env=secure.env | tls.env)[1]["config.json"] == b"{}"
    finally:
        secure.close()


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("owner/absent", "no such model"),
        (f"{MODEL}@absent", "no revision absent"),
        (f"{MODEL}@flax", "no safetensors weights"),
        (f"{MODEL}@escaping", "does not list the files beside it"),
        (f"{MODEL}@../../x", "neither a folder nor a hub id"),
    ],
)
def test_a_model_that_cannot_be_had_is_explained(hone, hub, model, words):
    hub.publish({"config.json": b"{}", "flax_model.msgpack": b"x"}, "flax")
    hub.publish({"config.json": b"{}", "model.safetensors.index.json": b'{"weight_map": {"a": "../a"}}'}, "escaping")
    assert words in hone.run("fetch", model, code=2).stderr


def test_check_fetches_no_weights_and_a_folder_stays_on_its_commit(hone, hub, files):
    first = hub.refs["main"]
    hone.run("check", hone.spec_file({"model": MODEL}))
    assert hub.downloads(WEIGHTS) == []
    hone.run("train", "job.json", "--output", "out")
    hub.publish(files | {"config.json": b"{}"})
    hone.run("train", "job.json", "--output", "out")
    config = json.loads((hone.folder / "out/adapter/adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["revision"]) == (MODEL, first)
    hone.run("train", "job.json", "--output", "fresh", code=2)


def test_train_finds_bad_data_before_it_fetches_weights(hone, hub):
    hone.data["train"].write_text("not JSON")
    assert "train.jsonl" in hone.run("train", hone.spec_file({"model": MODEL}), "--output", "out", code=2).stderr
    assert hub.downloads(WEIGHTS) == []


def test_a_worker_checks_a_job_whose_model_the_server_cannot_fetch(hone, hub):
    server = hone.server(env={"HF_HUB_OFFLINE": "1", "HF_HOME": str(hone.folder / "empty")})
    assert "HF_HUB_OFFLINE" in server.wait_for(server.submit({"model": MODEL}), "failed")["reason"]
    server.worker()
    server.wait_for(server.submit({"model": MODEL}), "succeeded")


@pytest.mark.parametrize("download", ["config.json", WEIGHTS], ids=["preflight", "training"])
@pytest.mark.parametrize("target", ["outside", "secret"])
def test_a_link_swapped_in_after_its_path_was_checked_is_not_followed(hone, hub, download, target):
    allowed = hone.folder / "home"
    rows = allowed / "rows.jsonl"
    allowed.mkdir(exist_ok=True)
    rows.write_text(hone.data["train"].read_text())
    server = hone.server("--allow-path", allowed, "--accelerator", "cpu", command="up")

    def swap(name):
        if name == download:
            rows.unlink()
            rows.symlink_to(hone.data["train"] if target == "outside" else server.data_dir / "admin-token")

    hub.before_sending = swap
    job = server.wait_for(server.submit({"model": MODEL, "data.train": str(rows)}), "failed")
    assert {"outside": "is not under a folder", "secret": "holds hone's secrets"}[target] in job["reason"]
    assert len(job["attempts"]) == (download == WEIGHTS)


def test_a_servers_job_stays_on_the_commit_of_its_preflight(hone, hub, files):
    first = hub.refs["main"]
    server = hone.server()
    job = server.submit({"model": MODEL})
    assert server.wait_for(job, "queued")["model_revision"] == first
    assert hub.downloads(WEIGHTS) == []
    hub.publish(files | {"config.json": b"{}"})
    server.worker(env={"HF_HOME": str(hone.folder / "worker/hub")})
    server.wait_for(job, "succeeded")
