"""`hone train` with HONE_SERVER set: the server shows the run, and is never needed."""

import signal

from harness import DIVERGING, LONG, assert_same_run, losses, read_metrics


def only_job(server):
    [job] = server.get("/v1/jobs").json["data"]
    return job["id"]


def test_a_run_that_is_stopped_and_run_again_is_one_job(hone, api, reference_run):
    first = hone.train(LONG, past_step=25, env=api.client_env)
    first.signal(signal.SIGTERM)
    first.wait(75)
    assert api.job(only_job(api))["status"] == "paused"

    hone.run("train", hone.spec_file(LONG), "--output", "out", env=api.client_env)
    done = api.job(only_job(api))
    assert (done["status"], done["slurm"]) == ("succeeded", None)
    assert losses(api.items(done["id"], "metrics")) == losses(read_metrics(reference_run))

    hone.run("train", hone.spec_file(LONG | {"train.steps": 410}), "--output", "out", env=api.client_env)
    jobs = api.get("/v1/jobs").json["data"]  # A job that has succeeded stays as it was.
    assert [(job["status"], job["step"]) for job in jobs] == [("succeeded", 410), ("succeeded", 400)]


def test_training_needs_neither_the_server_nor_a_token(hone, server, reference_run):
    server.stop()
    hone.run("train", hone.spec_file(LONG), "--output", "out", env=server.client_env)
    assert_same_run(hone.folder / "out", reference_run)

    server.start()
    for name, env in {"wrong": server.client_env | {"HONE_TOKEN": "wrong"}, "none": {"HONE_SERVER": "a b"}}.items():
        assert "unrecorded" in hone.run("train", hone.spec_file(), "--output", name, env=env).stderr
    assert server.get("/v1/jobs").json["data"] == []


def test_a_failure_reaches_the_server_in_the_same_words(hone, api):
    said = hone.run("train", hone.spec_file(DIVERGING), "--output", "out", env=api.client_env, code=1).stderr
    error = api.job(only_job(api))["error"]
    assert error["class"] == "diverged"
    assert error["cause"] in said
