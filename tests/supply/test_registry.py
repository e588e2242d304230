"""A registry that works as the public ones do: bearer tokens that expire, and layers on another host."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from preheat.agent.blobs.web import basic
from preheat.agent.calls import Failure
from preheat.agent.images.registry import Registry, look_up
from preheat.supply.images.local import content_digest

LOGIN = ["ci", "not-a-real-password"]
CONFIG = json.dumps({"architecture": "arm64", "rootfs": {"diff_ids": []}})
CONFIG_DIGEST = "sha256:" + hashlib.sha256(CONFIG.encode()).hexdigest()
MANIFEST = json.dumps({"config": {"digest": CONFIG_DIGEST}, "layers": []})


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle(self):
        if self.connection.recv(1, 2) != b"\x16":
            super().handle()

    def do_GET(self):
        state, given = self.server.state, self.headers["Authorization"]
        state.seen.append((self.path.split("?")[0], given))
        if self.path.startswith("/token"):
            allowed = not state.private or given == basic(*LOGIN)
            self.answer(200, json.dumps({"token": state.token if allowed else "no-access"}))
        elif self.path.startswith("/cdn"):
            self.answer(200, state.config)
        elif given != f"Bearer {state.token}":
            challenge = f'Bearer realm="http://{state.host}/token",service="test"'
            self.answer(401, "", {"WWW-Authenticate": challenge})
        elif "/blobs/" in self.path:
            self.answer(307, "", {"Location": f"http://{state.cdn}/cdn?signature=1"})
        else:
            self.answer(200, state.manifest)

    def answer(self, status, text, headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(text)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())


@pytest.fixture
def served(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
    host, cdn = (f"127.0.0.1:{server.server_port}" for server in servers)
    state = SimpleNamespace(
        host=host, cdn=cdn, private=False, token="one", seen=[], config=CONFIG, manifest=MANIFEST
    )
    for server in servers:
        server.state = state
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield state
    for server in servers:
        server.shutdown()
        server.server_close()


def settings(served, logins=(LOGIN,), insecure=True):
    return {"host": served.host, "repository": "team/engine", "insecure": insecure, "logins": logins}


def test_a_public_image_is_read_without_sending_the_login(served):
    assert look_up(None, settings(served), "1", "arm64", [])["config"] == CONFIG
    assert basic(*LOGIN) not in {given for _, given in served.seen}


def test_a_private_image_needs_the_login_and_no_credential_reaches_the_cdn(served):
    served.private = True
    with pytest.raises(Failure) as refusal:
        look_up(None, settings(served, logins=()), "1", "arm64", [])
    assert refusal.value.kind == "denied"
    assert look_up(None, settings(served), "1", "arm64", [])["manifest"] == MANIFEST
    assert [given for path, given in served.seen if path == "/cdn"] == [None]


def test_an_expired_token_is_renewed(served):
    registry = Registry(**settings(served))
    registry.document("manifests", "1")
    served.token = "two"
    assert registry.document("blobs", CONFIG_DIGEST) == (CONFIG_DIGEST, CONFIG)


def test_plain_http_is_never_tried_for_a_registry_that_is_not_listed_as_insecure(served):
    with pytest.raises(Failure):
        look_up(None, settings(served, insecure=False), "1", "arm64", [])
    assert served.seen == []


@pytest.mark.parametrize(
    ("field", "text", "said"),
    [
        ("config", "{}", "sent other bytes"),
        ("manifest", "<html>", "not a Docker or OCI image"),
        ("manifest", "[]", "not a Docker or OCI image"),
    ],
)
def test_a_wrong_answer_is_named(served, field, text, said):
    setattr(served, field, text)
    with pytest.raises(Failure, match=said):
        look_up(None, settings(served), "1", "arm64", [])


def test_one_image_has_one_digest_on_both_kinds_of_image_store():
    layers = {"Layers": ["sha256:1", "sha256:2"]}
    overlay = {"Id": "sha256:a", "RootFS": layers, "Config": {"Env": ["A=1"], "User": "", "Cmd": None}}
    containerd = {"Id": "sha256:b", "RootFS": layers, "Config": {"Env": ["A=1"]}}
    assert content_digest(overlay) == content_digest(containerd)
    assert content_digest(overlay) != content_digest(containerd | {"Config": {"Env": ["A=2"]}})
