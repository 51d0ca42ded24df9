"""The Hub's part of `checkpoint`, against a small server of our own on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from exportproof.commands.run import _forget_revisions
from exportproof.sources.selection import needed_files

FILES = ["config.json", "model.safetensors", "pytorch_model.bin", "modeling.py", "onnx/model.onnx"]
OLD, NEW = "a" * 40, "b" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        commit = next((c for c in (OLD, NEW) if c in self.path), self.server.main)
        body, status, headers = b"{}", 200, {"X-Repo-Commit": commit}
        if "/gated/" in self.path and "/resolve/" in self.path:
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
    server.main = OLD
    threading.Thread(target=server.serve_forever, daemon=True).start()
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


def test_only_one_copy_of_the_weights_is_needed_and_code_only_when_it_is_trusted():
    assert needed_files(FILES, with_code=False) == ["config.json", "model.safetensors"]
    assert "modeling.py" in needed_files(FILES, with_code=True)
    assert needed_files(["pytorch_model.bin", "training_args.bin"], False) == ["pytorch_model.bin"]
