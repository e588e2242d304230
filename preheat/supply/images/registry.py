"""An image name, the registry behind it, and what that registry says."""

from __future__ import annotations

import contextlib
import functools
import ipaddress
import json
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from preheat.agent.calls import Failure
from preheat.agent.facts.inventory import image_architecture
from preheat.agent.images.registry import DOCKER_HUB, Image, look_up
from preheat.errors import Refused
from preheat.nodes.node import AgentError, Node
from preheat.secrets import REGISTRY_PASSWORD, REGISTRY_USER
from preheat.supply.transfer.chain import Origin


class NoImage(Refused):
    """The registry gave no image. `kind` is lacking, denied, architecture, busy or unreachable."""

    kind = "lacking"


@dataclass(frozen=True)
class Manifest:
    """An image's two documents, byte for byte, because their hashes name it."""

    text: str
    config: str

    @property
    def layers(self) -> list[tuple[str, dict[str, Any]]]:
        """Each layer's hash when unpacked, and its entry in the manifest."""
        return list(
            zip(json.loads(self.config)["rootfs"]["diff_ids"], json.loads(self.text)["layers"], strict=False)
        )


@dataclass(frozen=True)
class Found:
    digest: str
    index_digest: str
    manifest: Manifest


# Docker Hub counts each manifest request as a pull, and what a digest names never changes.
_seen: dict[str, Found] = {}


def split_reference(reference: str) -> tuple[str, str, str]:
    """The registry, the repository, and the digest or else the tag."""
    name, _, digest = reference.partition("@")
    first, slash, rest = name.partition("/")
    is_host = slash and ("." in first or ":" in first or first == "localhost")
    host, path = (first, rest) if is_host else (DOCKER_HUB, name)
    repository, _, tag = path.partition(":")
    if host in (DOCKER_HUB, "index.docker.io", "registry-1.docker.io"):
        host, repository = DOCKER_HUB, repository if "/" in repository else "library/" + repository
    return host, repository, digest or tag or "latest"


class ImageSource:
    """A registry as one node's Docker is set up to reach it."""

    def __init__(self, node: Node, reference: str) -> None:
        self._node = node
        self._reference = reference
        self._host, self._repository, self._version = split_reference(reference)
        self._hostname = urlsplit("//" + self._host).hostname or ""

    @functools.cached_property
    def _info(self) -> Mapping[str, Any]:
        return dict(self._node.docker(lambda api: api.info()))

    @property
    def architecture(self) -> str:
        return image_architecture(str(self._info["Architecture"]))

    def origin(self) -> Origin:
        return Origin({"registry": self._described}, self._login_hint)

    def manifest(self, digest: str, architecture: str) -> Manifest:
        found = _seen.get(digest) or self.find(architecture, version=digest)
        assert found
        return found.manifest

    def find(self, architecture: str, known: Sequence[str] = (), version: str | None = None) -> Found | None:
        """None when the name still leads to one of the `known` digests."""
        try:
            answer = self._ask(version or self._version, architecture, list(known))
        except (Failure, AgentError) as error:
            reason = error.message if isinstance(error, AgentError) else self._node.secrets.scrub(str(error))
            raise self._explain(error.kind, reason, architecture) from None
        if "unchanged" in answer:
            return None
        found = Found(answer["digest"], answer["index"], Manifest(answer["manifest"], answer["config"]))
        _seen[found.digest] = found
        return found

    def _ask(self, reference: str, architecture: str, known: list[str]) -> Image:
        """The controller first. The node may have a route, a certificate or a login that it lacks."""
        asked = (self._described, reference, architecture, known)
        if self._hostname == "localhost" or self._hostname.startswith("127.") or self._hostname == "::1":
            return self._node.remote(look_up)(*asked)
        try:
            return look_up(None, *asked)
        except Failure as first:
            if first.kind not in ("unreachable", "denied") or self._node.is_local:
                raise
            try:
                return self._node.remote(look_up)(*asked)
            except AgentError as second:
                raise (first if second.kind == "unreachable" else second) from None

    @functools.cached_property
    def _described(self) -> dict[str, Any]:
        place = {"host": self._host, "repository": self._repository}
        return {**place, "insecure": self._is_insecure(), "logins": self.logins()}

    def _is_insecure(self) -> bool:
        config = self._info.get("RegistryConfig") or {}
        if listed := (config.get("IndexConfigs") or {}).get(self._host):
            return not listed["Secure"]
        networks = [
            ipaddress.ip_network(each, strict=False) for each in config.get("InsecureRegistryCIDRs") or ()
        ]
        with contextlib.suppress(OSError, ValueError):
            addresses = [
                ipaddress.ip_address(each[4][0]) for each in socket.getaddrinfo(self._hostname, None)
            ]
            return any(address in network for address in addresses for network in networks)
        return False

    def logins(self) -> list[list[str]]:
        import docker.auth
        import docker.errors

        secrets, logins = self._node.secrets, []
        with contextlib.suppress(docker.errors.DockerException, OSError, ValueError):
            saved = docker.auth.load_config().resolve_authconfig(self._host) or {}
            user, password = (saved.get(key) or saved.get(key.title()) for key in ("username", "password"))
            if user and password:
                secrets.hide(password)
                logins.append([user, password])
        name, secret = secrets.get(REGISTRY_USER), secrets.get(REGISTRY_PASSWORD)
        if name and secret:
            logins.append([name.get_secret_value(), secret.get_secret_value()])
        return logins

    @property
    def _login_hint(self) -> str:
        return f"Export {REGISTRY_USER} and {REGISTRY_PASSWORD}, or run `docker login {self._host}`."

    def _explain(self, kind: str, reason: str, architecture: str) -> NoImage:
        name = self._reference
        message, hint = {
            "architecture": (
                f"{name} has no image for {architecture}, only for {reason}",
                f"Use a tag that is built for {architecture}.",
            ),
            "lacking": (f"the image {name} was not found ({reason})", "Check its name and its tag."),
            "denied": (
                f"the image {name} does not exist, or needs a login ({reason})",
                f"Check its name. {self._login_hint}",
            ),
        }.get(kind) or (
            f"cannot reach the registry of {name} ({reason})",
            "Check the network. Plain HTTP is used only for the insecure-registries of the nodes' Docker.",
        )
        error = NoImage(message, hint=hint)
        error.kind = kind
        return error
