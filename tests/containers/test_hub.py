"""hf:// addresses, through the real client, against a small hub that the test serves."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub.hf_api  # now, or its default client would keep the address of the test's hub
import numpy as np
import pytest
import safetensors.numpy

from weightport.containers.reading import read_tensors
from weightport.model.errors import WeightportError

COMMIT = "c" * 40
WEIGHTS = safetensors.numpy.save({"w": np.ones(2)})
SHARD = "model-00001-of-00001.safetensors"
REPOSITORIES = {
    "plain": {"model.safetensors": WEIGHTS, "config.json": b"{}", "ema/other.safetensors": WEIGHTS},
    "sharded": {
        "model.safetensors.index.json": json.dumps({"weight_map": {"w": SHARD}}).encode(),
        SHARD: WEIGHTS,
    },
    "unusual": {"README.md": b"", "best.pth": WEIGHTS},
    "nested": {"vision/model.safetensors": WEIGHTS, "vision/config.json": b"{}"},
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        route = self.path.partition("?")[0].removeprefix("/api/models")
        _, _, name, action, revision, *file = [*route.split("/", 5), "", ""][:6]
        files = REPOSITORIES.get(name, {})
        if name == "gated":
            self.answer(403, error="GatedRepo")
        elif not files:
            self.answer(404, error="RepoNotFound")
        elif revision not in ("main", "v1", COMMIT):
            self.answer(404, error="RevisionNotFound")
        elif action == "tree":
            listing = [{"type": "file", "path": path, "size": 1, "oid": "0"} for path in files]
            self.answer(200, json.dumps(listing).encode())
        elif file[0] in files:
            self.answer(200, files[file[0]], commit=self.server.main if revision == "main" else COMMIT)
        else:
            self.answer(404, error="EntryNotFound")

    do_HEAD = do_GET

    def answer(self, status, body=b"", error="", commit=COMMIT):
        self.send_response(status)
        headers = {
            "X-Repo-Commit": commit,
            "ETag": hashlib.sha1(body).hexdigest(),
            "Content-Length": len(body),
        }
        for name, value in (headers | ({"X-Error-Code": error} if error else {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), Hub)
    server.requests, server.main = [], COMMIT
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    settings = {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    "address", ["plain", "plain@v1", "plain@v1/ema/other.safetensors", "sharded", "unusual"]
)
def test_the_weights_of_a_repository_are_found(hub, address):
    assert read_tensors(f"hf://owner/{address}").tensors["w"].load().tolist() == [1, 1]


def test_a_cached_model_opens_with_its_config_and_without_a_request(hub):
    read_tensors("hf://owner/plain")
    hub.requests.clear()

    file = read_tensors("hf://owner/plain")

    assert ([path.name for path in file.beside], file.notes, hub.requests) == (["config.json"], (), [])


def test_the_only_checkpoint_brings_its_config_from_a_subfolder(hub):
    file = read_tensors("hf://owner/nested")

    assert ([path.name for path in file.beside], file.notes) == (["config.json"], ())


def test_an_address_may_name_the_kind_of_repository(hub):
    assert read_tensors("hf://models/owner/plain").path == read_tensors("hf://owner/plain").path


@pytest.mark.parametrize("address", ["plain", "plain/model.safetensors"])
def test_weights_cached_without_their_config_get_it_even_after_the_branch_has_moved(hub, address):
    huggingface_hub.hf_hub_download("owner/plain", "model.safetensors")
    hub.main = "d" * 40

    file = read_tensors(f"hf://owner/{address}")

    assert [(path.parent.name, path.name) for path in file.beside] == [(COMMIT, "config.json")]


def test_a_config_that_cannot_be_fetched_for_cached_weights_is_mentioned(hub, monkeypatch):
    huggingface_hub.hf_hub_download("owner/plain", "model.safetensors")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    assert "Could not look for config.json" in read_tensors("hf://owner/plain").notes[0]


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("owner/absent", "owner/absent was not found on the hub"),
        ("owner/gated", "owner/gated is gated"),
        ("owner/plain@v9", "revision v9 was not found"),
        ("owner/plain/absent.bin", "file absent.bin was not found"),
        ("owner/plain/../../x", "outside its own folder"),
        ("owner", "not a hub address"),
    ],
)
def test_a_failure_says_which(hub, address, words):
    with pytest.raises(WeightportError, match=words):
        read_tensors(f"hf://{address}")


def test_offline_mode_is_named(hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    with pytest.raises(WeightportError, match="offline mode is on"):
        read_tensors("hf://owner/plain")


def test_a_hub_that_drops_the_connection_is_named(hub, monkeypatch):
    monkeypatch.setattr(Hub, "do_HEAD", lambda handler: None)
    monkeypatch.setattr("time.sleep", lambda seconds: None)

    with pytest.raises(WeightportError, match="could not be reached"):
        read_tensors("hf://owner/plain")
