import hashlib
import hmac
import json

import pytest
from fastapi.testclient import TestClient

from preheat.deployments.webhook import BURST, LARGEST_BODY, Watched, receiver

TOKEN = "a-token-of-enough-length"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture
def hinted():
    return []


@pytest.fixture
def client(hinted):
    watched = [Watched("chat", "ghcr.io/acme/vllm:nightly", "c"), Watched("a/b c", "host:5000/sglang", "e")]
    return TestClient(receiver(TOKEN, watched, hinted.extend))


def registry_event(action, **target):
    return {"events": [{"action": action, "target": {"repository": "acme/vllm", **target}}]}


def signed(message, event, key=TOKEN):
    body = json.dumps(message).encode()
    signature = f"sha256={hmac.new(key.encode(), body, hashlib.sha256).hexdigest()}"
    return {"content": body, "headers": {"X-Hub-Signature-256": signature, "X-GitHub-Event": event}}


@pytest.mark.parametrize(
    ("message", "looks"),
    [
        (registry_event("push", tag="nightly"), ["c"]),
        (registry_event("pull", tag="nightly"), []),
        (registry_event("push", mediaType="application/octet-stream"), []),
        (registry_event("push", tag="1", repository="acme/website"), []),
        ({"events": [None, 3, {"action": "push", "target": []}]}, []),
        ({"type": "PUSH_ARTIFACT", "event_data": {"repository": {"name": "sglang"}}}, ["e"]),
        ({"type": "PULL_ARTIFACT", "event_data": {"repository": {"name": "sglang"}}}, []),
        ({"push_data": {"tag": "x"}, "repository": {"repo_name": "acme/vllm"}}, ["c"]),
        ({"repository": "acme/sglang", "updated_tags": ["latest"]}, ["e"]),
        (None, ["c", "e"]),
    ],
)
def test_only_a_push_of_a_watched_repository_starts_a_look(client, hinted, message, looks):
    assert client.post("/hooks", json=message, headers=BEARER).status_code == 202
    assert hinted == looks


@pytest.mark.parametrize(("event", "looks"), [("package", ["c"]), ("registry_package", ["c"]), ("ping", [])])
def test_github_signs_its_package_events(client, hinted, event, looks):
    assert client.post("/hooks", **signed({event: {"name": "vllm"}}, event)).status_code == 202
    assert hinted == looks


def test_a_service_can_be_named_in_the_address(client, hinted):
    assert client.post("/hooks/a/b c", params={"token": TOKEN}).json() == {"looking": ["a/b c"]}
    assert client.post("/hooks/chat", json=registry_event("pull", tag="1"), headers=BEARER).is_success
    assert client.post("/hooks/nobody", headers=BEARER).status_code == 404
    assert hinted == ["e"]


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        ({}, 401),
        ({"headers": {"Authorization": "Bearer wrong"}}, 401),
        ({"params": {"token": "é"}}, 401),
        (signed({"package": {"name": "vllm"}}, "package", key="wrong"), 401),
        ({"headers": BEARER, "content": b"not json"}, 400),
        ({"headers": BEARER, "content": b"[" * 100_000}, 400),
        ({"headers": BEARER, "content": b" " * (LARGEST_BODY + 1)}, 413),
    ],
)
def test_a_bad_request_starts_nothing(client, hinted, request_, status):
    assert client.post("/hooks", **request_).status_code == status
    assert hinted == []


def flood(client, **request):
    """How many requests were made up to the first that was limited."""
    return next(n for n in range(1, 2000) if client.post("/hooks/chat", **request).status_code == 429)


def test_a_flood_is_limited_and_its_last_push_is_not_lost(client, hinted):
    assert flood(client, headers=BEARER) == len(hinted) > BURST


def test_strangers_cannot_lock_the_registry_out(client):
    flood(client)
    assert client.post("/hooks", headers=BEARER).status_code == 202
