"""The download of the pretrained weights, from a Hugging Face Hub mock on loopback."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from slicer_ae.estimators import pretrained

CONTENT = b"synthetic weights"
CHECKSUM = hashlib.sha256(CONTENT).hexdigest()
URL_PATH = f"/timm/resnet18.a1_in1k/resolve/{pretrained.REVISION}/model.safetensors"
# huggingface_hub reads its environment variables on import, so each case needs a new process.
FETCH_CONTENT = [
    "-c",
    f"from slicer_ae.estimators import pretrained; pretrained.SHA256 = {CHECKSUM!r}\n"
    "print(pretrained.fetch_weights())",
]
RUN_MODULE = ["-m", "slicer_ae.estimators.pretrained"]


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, self.path))
        self.send_response(self.server.status if self.path == URL_PATH else 404)
        self.send_header("X-Repo-Commit", pretrained.REVISION)
        self.send_header("ETag", f'"{CHECKSUM}"')
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONTENT)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with HTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.requests, server.status = [], 200
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run_python(hub, tmp_path):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "HUGGING"))}
    environment = inherited | {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path)}
    environment["no_proxy"] = "127.0.0.1"

    def run(arguments, **variables):
        command = [sys.executable, *arguments]
        return subprocess.run(command, env=environment | variables, capture_output=True, text=True)

    return run


def test_downloads_once_from_hf_endpoint_into_hf_home(hub, run_python, tmp_path):
    path = Path(run_python(FETCH_CONTENT).stdout.strip())
    assert path.is_relative_to(tmp_path / "hub") and path.read_bytes() == CONTENT
    assert hub.requests.count(("GET", URL_PATH)) == 1
    hub.requests.clear()
    assert run_python(FETCH_CONTENT).stdout.strip() == str(path)
    assert not [request for request in hub.requests if request[1] == URL_PATH]


def test_offline_mode_sends_no_request_and_accepts_a_copied_file(hub, run_python):
    result = run_python(RUN_MODULE, HF_HUB_OFFLINE="1")
    assert result.returncode == 1 and "Traceback" not in result.stderr
    path = Path(re.search(r"save that file as (.*)\.$", result.stderr)[1])
    path.parent.mkdir(parents=True)
    path.write_bytes(CONTENT)
    assert run_python(FETCH_CONTENT, HF_HUB_OFFLINE="1").stdout.strip() == str(path)
    assert not hub.requests


def test_http_error_names_the_status_and_the_url(hub, run_python):
    hub.status = 404
    result = run_python(RUN_MODULE)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert f"from {hub.url}{URL_PATH} (" in result.stderr
    assert re.search(r"\(.*\b404\b", result.stderr)


def test_wrong_checksum_is_rejected_and_deleting_the_named_directory_retries(hub, run_python):
    result = run_python(RUN_MODULE)
    assert result.returncode == 1 and f"{CHECKSUM}, not {pretrained.SHA256}" in result.stderr
    directory = Path(re.search(r"Delete (.*) to download", result.stderr)[1])
    assert directory.name == "models--timm--resnet18.a1_in1k"
    shutil.rmtree(directory)
    assert run_python(FETCH_CONTENT).returncode == 0
    assert hub.requests.count(("GET", URL_PATH)) == 2
