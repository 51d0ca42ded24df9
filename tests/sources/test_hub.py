"""The Hub's part of `checkpoint`, against a small server of our own on loopback."""

import hashlib
import json
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from exportproof.commands.run import _forget_revisions
from exportproof.errors import ExportproofError
from exportproof.sources import patience
from exportproof.sources.hub import Snapshot
from exportproof.sources.specs import HubRepo

FILES = ["config.json", "model.safetensors", "pytorch_model.bin", "modeling.py", "onnx/model.onnx"]
OLD, NEW = "a" * 40, "b" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        commit = next((c for c in (OLD, NEW) if c in self.path), self.server.main)
        body, status, headers = b"{}", 200, {"X-Repo-Commit": commit}
        if self.server.busy and self.server.busy[0][0] in f"{self.command} {self.path}":
            _, status, headers = self.server.busy.pop(0)
        elif "/gated/" in self.path and "/resolve/" in self.path:
            status, headers = 403, {"X-Error-Code": "GatedRepo"}
        elif "/cut/" in self.path and self.path.endswith("tokenizer.json"):
            status = 404
        elif "/missing" in self.path:
            status, headers = 404, {"X-Error-Code": "RepoNotFound"}
        elif self.path.startswith("/api/"):
            files = FILES + ["tokenizer.json"] * ("/cut" in self.path)
            body = json.dumps(
                {"id": "x", "sha": commit, "siblings": [{"rfilename": f} for f in files]}
            ).encode()
        self.send_response(status)
        etag = hashlib.sha256((commit + self.path).encode()).hexdigest()
        for name, value in {**headers, "ETag": f'"{etag}"', "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.main, server.busy = OLD, []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def fetch(project, hub, *repos):
    project.configure({repo: {"source": f"owner/{repo}"} for repo in repos})
    env = {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HOME": str(project.folder.parent / "hf"),
        "HF_HUB_OFFLINE": "0",
    }
    outcome = project.snakemake("checkpoints", env=env)
    assert "Traceback" not in outcome.output
    return outcome


def record(project, model, name):
    return json.loads((project.results / model / "checkpoint" / name).read_text())


def test_a_branch_stays_on_its_commit_until_an_update_and_works_offline(project, hub):
    import shutil

    fetch(project, hub, "m")
    assert sorted(record(project, "m", "step.json")["files"]) == [
        "checkpoint.json",
        "files/config.json",
        "files/model.safetensors",
    ]
    hub.main = NEW
    assert fetch(project, hub, "m").computed == []
    _forget_revisions(project.results)
    fetch(project, hub, "m")
    assert record(project, "m", "checkpoint.json")["commit"] == NEW

    hub.shutdown()
    hub.server_close()
    for folder in (".store", "m/checkpoint"):
        shutil.rmtree(project.results / folder)
    fetch(project, hub, "m", "new")
    assert record(project, "m", "checkpoint.json")["commit"] == NEW
    assert "the Hub is unreachable" in record(project, "new", "step.json")["error"]


def test_a_download_that_was_cut_short_is_not_taken_for_whole_offline(project, hub):
    fetch(project, hub, "cut")
    hub.shutdown()
    hub.server_close()
    fetch(project, hub, "cut")
    assert "was not downloaded" in record(project, "cut", "step.json")["error"]


def test_a_gated_and_a_missing_repo_say_what_to_do(project, hub):
    fetch(project, hub, "gated", "missing")
    assert "is gated. Accept its terms" in record(project, "gated", "step.json")["error"]
    assert "Check the spelling" in record(project, "missing", "step.json")["error"]


REQUESTS = ["GET /api/models/", "HEAD /owner/m/resolve/", "GET /owner/m/resolve/"]


@pytest.fixture
def download(hub, tmp_path, monkeypatch):
    """Fetch one file in this process. The pauses are noted in `hub.pauses`, and not made."""
    endpoint = f"http://127.0.0.1:{hub.server_port}"
    settings = {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hf"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    hub.pauses = []
    monkeypatch.setattr(patience, "time", SimpleNamespace(sleep=hub.pauses.append, time=time.time))

    def fetch_one():
        snapshot = Snapshot(HubRepo("owner/m", None, "pin.json"), tmp_path)
        snapshot.fetch("config.json", tmp_path / "config.json")
        return (tmp_path / "config.json").read_text()

    return fetch_one


@pytest.mark.parametrize("asked", REQUESTS)
def test_a_busy_hub_is_asked_again_after_the_pause_that_it_names(hub, download, asked):
    hub.busy = [
        (asked, 500, {}),
        (asked, 429, {"Retry-After": "7"}),
        (asked, 429, {"RateLimit": '"api";r=0;t=20'}),
        (asked, 503, {"Retry-After": formatdate(time.time() + 50, usegmt=True)}),
    ]
    assert download() == "{}"
    assert hub.pauses[:3] == [1, 7, 20] and 8 < hub.pauses[3] <= 50


@pytest.mark.parametrize("asked", REQUESTS)
@pytest.mark.parametrize(("status", "named"), [(429, "rate limit"), (502, "server error")])
def test_a_hub_that_stays_busy_is_named_and_not_called_unreachable(
    hub, download, asked, status, named
):
    hub.busy = [(asked, status, {"Retry-After": "soon"})] * 9
    with pytest.raises(ExportproofError, match=f"{named}.*answered {status} .* in 5 tries"):
        download()
    assert (hub.pauses, len(hub.busy)) == ([1, 2, 4, 8], 4)


@pytest.mark.parametrize("asked", REQUESTS)
def test_a_pause_of_a_day_is_not_waited_for(hub, download, asked):
    hub.busy = [(asked, 429, {"Retry-After": "86400"})]
    with pytest.raises(ExportproofError, match="asks for a pause of 86,400 s"):
        download()
    assert hub.pauses == []


def test_a_refusal_is_not_tried_again(hub, download):
    hub.busy = [(REQUESTS[0], 400, {})] * 2
    with pytest.raises(ExportproofError, match="the Hub answered 400"):
        download()
    assert len(hub.busy) == 1


def test_what_was_downloaded_before_serves_while_the_hub_is_busy(hub, download):
    download()
    hub.busy = [("/owner/m", 503, {})] * 9
    assert download() == "{}"
