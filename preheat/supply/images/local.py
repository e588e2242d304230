"""The images that a node's Docker has, and what preheat remembers about them."""

from __future__ import annotations

import contextlib
import hashlib
import json
import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

from preheat.agent.store import files
from preheat.nodes.docker_link import DockerError
from preheat.nodes.node import Node
from preheat.planning.pins import ImagePin

_BEHAVIOUR = ("Entrypoint", "Cmd", "Env", "User", "WorkingDir")


def inspect_image(node: Node, name: str) -> dict[str, Any] | None:
    try:
        return dict(node.docker(lambda api: api.inspect_image(name)))  # type: ignore[no-untyped-call]
    except DockerError as error:
        if error.status != 404:
            raise
    return None


def has_image(node: Node, pin: ImagePin) -> bool:
    return inspect_image(node, pin.local_tag) is not None


def tag_as_pinned(node: Node, name: str, pin: ImagePin) -> None:
    repository, tag = pin.local_tag.split(":")
    _write(node, notes_of(pin.local_tag)[0], "")
    node.docker(lambda api: api.tag(name, repository, tag))


def described(pin: ImagePin, architecture: str | None, config: Mapping[str, Any] | None) -> ImagePin:
    config = config or {}
    behaviour = {"entrypoint": tuple(config.get("Entrypoint") or ()), "user": config.get("User") or None}
    return pin.model_copy(update={"architecture": architecture, **behaviour})


def content_digest(image: Mapping[str, Any]) -> str:
    """The same on every kind of image store, which an image's id is not."""
    config = image.get("Config") or {}
    content = [image["RootFS"].get("Layers"), *(config.get(key) or None for key in _BEHAVIOUR)]
    return "sha256:" + hashlib.sha256(json.dumps(content).encode()).hexdigest()


def layers_held(node: Node, layers: Sequence[str]) -> int:
    """How many of these, from the lowest up, an image on the node shares."""
    longest = 0
    for name in node.docker(lambda api: api.images(quiet=True)):
        theirs = (inspect_image(node, str(name)) or {}).get("RootFS", {}).get("Layers") or []
        pairs = enumerate(zip(layers, theirs, strict=False))
        longest = max(longest, next((n for n, (a, b) in pairs if a != b), min(len(layers), len(theirs))))
    return longest


def remember_pin(node: Node, pin: ImagePin) -> None:
    """What the name meant when it was last delivered, for a day when the registry is down."""
    _write(node, _pin_file(pin.reference), pin.model_dump_json())


def remembered_pin(node: Node, reference: str) -> ImagePin | None:
    for text in _read(node, _pin_file(reference)):
        with contextlib.suppress(ValueError):
            return ImagePin.model_validate_json(text)
    return None


def remember_layers(node: Node, pin: ImagePin, layers: Sequence[tuple[str, dict[str, Any]]]) -> None:
    _write(node, layers_file(pin.local_tag), json.dumps(dict(layers)))


def remembered_layers(node: Node) -> dict[str, dict[str, Any]]:
    """The compressed form in which the node's Docker was given each layer. It knows the layer by no other."""
    layers: dict[str, dict[str, Any]] = {}
    for text in _read(node, "*.layers.json"):
        with contextlib.suppress(ValueError):
            layers |= json.loads(text)
    return layers


def layers_file(local_tag: str) -> str:
    return local_tag.partition(":")[2] + ".layers.json"


def notes_of(local_tag: str) -> tuple[str, str]:
    """The files in `notes_folder` that show that the image was brought through this `data_dir`."""
    return local_tag.partition(":")[2] + ".tagged", layers_file(local_tag)


def notes_folder(node: Node) -> str:
    return posixpath.join(node.data_dir, "images")


def spools_folder(node: Node) -> str:
    """Nodes may share `data_dir`, and each needs its own layers."""
    return posixpath.join(node.data_dir, "layers", hashlib.sha256(node.name.encode()).hexdigest()[:8])


def _pin_file(reference: str) -> str:
    return hashlib.sha256(reference.encode()).hexdigest()[:32] + ".pin.json"


def _write(node: Node, name: str, text: str) -> None:
    path = posixpath.join(notes_folder(node), name)
    node.remote(files.write, payload=text.encode())(path, durable=False)


def _read(node: Node, pattern: str) -> list[str]:
    return list(node.remote(files.read)(notes_folder(node), pattern).values())
