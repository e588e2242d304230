"""Reading from an image registry. The controller runs this too, when it can reach the registry itself."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import json
import os
import re
import ssl
from typing import Any, TypedDict
from urllib.parse import urlencode

from preheat.agent.blobs.blob import read_json
from preheat.agent.blobs.trouble import Lacking, Trouble, Unreachable
from preheat.agent.blobs.web import Reply, Web, basic
from preheat.agent.calls import Call, Failure, operation

DOCKER_HUB = "docker.io"
_MANIFESTS = ", ".join(
    (
        "application/vnd.oci.image.index.v1+json",
        "application/vnd.oci.image.manifest.v1+json",
        "application/vnd.docker.distribution.manifest.list.v2+json",
        "application/vnd.docker.distribution.manifest.v2+json",
    )
)


class Image(TypedDict, total=False):
    unchanged: bool
    index: str
    digest: str
    manifest: str
    config: str


class Registry:
    """One repository. A login is sent only after the registry has refused a request without one."""

    def __init__(
        self, host: str, repository: str, insecure: bool, logins: list[list[str]], timeout: float = 20.0
    ) -> None:
        self._host = "registry-1.docker.io" if host == DOCKER_HUB else host
        self._repository = repository
        self._insecure = insecure
        self._scheme = "https"
        self._logins = [None, *(basic(*login) for login in logins), *_saved_logins(host)]
        self._login = 0
        self._challenge = ""
        self._authorization: str | None = None
        self.web = Web(timeout, _tls(host, insecure))

    def request(self, path: str, headers: dict[str, str], method: str = "GET") -> Reply:
        reply = self._send(path, headers, method)
        for number in range(self._login, len(self._logins)):
            if reply.status not in (401, 403, 404, 429) or reply.host != self._host:
                break
            challenge = self._challenge = reply.headers.get("WWW-Authenticate", self._challenge)
            if challenge and (authorization := self._answer(challenge, self._logins[number])):
                reply.close()
                self._authorization, self._login = authorization, number
                reply = self._send(path, headers, method)
        return reply

    def head(self, reference: str) -> str | None:
        """The digest behind a tag. Docker Hub does not count this as a pull."""
        with self.request("/manifests/" + reference, {"Accept": _MANIFESTS}, "HEAD") as reply:
            return reply.headers.get("Docker-Content-Digest") if reply.status == 200 else None

    def document(self, kind: str, reference: str) -> tuple[str, str]:
        """The digest and the text of a manifest or a blob."""
        with self.request(f"/{kind}/{reference}", {"Accept": _MANIFESTS}).accepted() as reply:
            data = reply.read()
        digest = "sha256:" + hashlib.sha256(data).hexdigest()
        if reference.startswith("sha256:") and digest != reference:
            raise Trouble(f"{self._host} sent other bytes than {reference}")
        return digest, data.decode("utf-8", "surrogateescape")

    def _send(self, path: str, headers: dict[str, str], method: str) -> Reply:
        def over(scheme: str) -> Reply:
            url = f"{scheme}://{self._host}/v2/{self._repository}{path}"
            reply = self.web.request(url, headers, self._authorization, method)
            self._scheme = scheme
            return reply

        scheme = self._scheme
        try:
            return over(scheme)
        except Unreachable as trouble:
            if not self._insecure or scheme == "http" or str(trouble).endswith(": timed out"):
                raise
        return over("http")

    def _answer(self, challenge: str, login: str | None) -> str | None:
        if not challenge.lower().startswith("bearer"):
            return login
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = fields.get("realm", "")
        if not realm.startswith("https://") and not self._insecure:
            raise Lacking(f"{self._host} asks for a login over plain HTTP", status=401)
        query = urlencode(
            {"service": fields.get("service", ""), "scope": f"repository:{self._repository}:pull"}
        )
        with contextlib.suppress(Lacking, ValueError):
            with self.web.request(
                realm + ("&" if "?" in realm else "?") + query, {}, login
            ).accepted() as reply:
                granted = json.loads(reply.read())
            return f"Bearer {granted.get('token') or granted.get('access_token')}"
        return None


def _tls(host: str, insecure: bool) -> ssl.SSLContext:
    if insecure:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context
    context = ssl.create_default_context()
    for authority in glob.glob(os.path.join("/etc/docker/certs.d", glob.escape(host), "*.crt")):
        with contextlib.suppress(OSError):
            context.load_verify_locations(authority)
    return context


def _saved_logins(host: str) -> list[str]:
    """What `docker login` left on this machine."""
    folder = os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker")
    names = ("index.docker.io", host) if host == DOCKER_HUB else (host,)
    return [
        "Basic " + entry["auth"]
        for name, entry in (read_json(os.path.join(folder, "config.json")).get("auths") or {}).items()
        if name.split("://")[-1].split("/")[0] in names and entry.get("auth")
    ]


def _pick(index: dict[str, Any], architecture: str) -> str:
    offered: dict[str, str] = {}
    for entry in index["manifests"]:
        platform = entry.get("platform") or {}
        if platform.get("os", "linux") == "linux":
            offered.setdefault(platform.get("architecture", architecture), entry["digest"])
    if architecture not in offered:
        raise Failure(", ".join(sorted(offered)) or "no Linux machine", kind="architecture")
    return offered[architecture]


def _read_image(registry: Registry, reference: str, architecture: str, known: list[str]) -> Image:
    if known and (reference if reference.startswith("sha256:") else registry.head(reference)) in known:
        return {"unchanged": True}
    top, text = digest, _ = registry.document("manifests", reference)
    while "manifests" in (manifest := json.loads(text)):
        digest, text = registry.document("manifests", _pick(manifest, architecture))
    config = registry.document("blobs", manifest["config"]["digest"])[1]
    if (built_for := json.loads(config).get("architecture") or architecture) != architecture:
        raise Failure(built_for, kind="architecture")
    return {"index": top, "digest": digest, "manifest": text, "config": config}


@operation
def look_up(
    call: Call | None, registry: dict[str, Any], reference: str, architecture: str, known: list[str]
) -> Image:
    """An image's manifest and config, or only `unchanged` when the reference leads to a `known` digest."""
    client = Registry(**registry)
    try:
        return _read_image(client, reference, architecture, known)
    except Lacking as trouble:
        raise Failure(str(trouble), kind="denied" if trouble.status in (401, 403) else "lacking") from None
    except Trouble as trouble:
        raise Failure(
            str(trouble), kind="unreachable" if isinstance(trouble, Unreachable) else "busy"
        ) from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Failure("its answer is not a Docker or OCI image", kind="lacking") from None
    finally:
        client.web.close()
