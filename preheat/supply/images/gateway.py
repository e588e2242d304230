"""The gateway's image: the one that the cluster names, or a small one that is built."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

import preheat.gateway
from preheat.errors import PreheatError, Refused
from preheat.gateway.address import require_gateway
from preheat.nodes.docker_link import DockerError
from preheat.nodes.fleet import Fleet
from preheat.nodes.node import Node
from preheat.planning.pins import ImagePin
from preheat.progress import Report
from preheat.spec.folders import folder_digest
from preheat.supply.images.delivery import ImageDelivery
from preheat.supply.images.local import has_image, inspect_image, remembered_pin
from preheat.supply.images.pin import pin_reference

_FOLDER = Path(preheat.gateway.__file__).parent / "image"
_WAYS_OUT = (
    "Building it needs Docker Hub and PyPI. Set `proxy` in the cluster file, or set `image` in [gateway] to "
    "any image with python3, aiohttp, uvloop and prometheus_client, such as vLLM's."
)


@dataclass(frozen=True)
class _Source:
    image_dir: str | None = None


def base_image() -> str:
    return str(re.findall(r"^FROM (\S+)", (_FOLDER / "Dockerfile").read_text(), re.MULTILINE)[0])


def gateway_image(fleet: Fleet, report: Report, *, look_up: bool) -> str:
    """Its name on the gateway's node. Without `look_up`, a tag means what it last meant there."""
    gateway, node = require_gateway(fleet)
    _require_docker(fleet, node)
    if gateway.image is None:
        return _built(fleet, node, report).local_tag
    known = remembered_pin(node, gateway.image)
    if known and not look_up and has_image(node, known):
        return known.local_tag
    return _pulled(fleet, node, gateway.image, report).local_tag


def _require_docker(fleet: Fleet, node: Node) -> None:
    try:
        node.docker(lambda api: api.ping())
    except DockerError as error:
        other_ways = (
            "Install Docker there, or set `node` in [gateway] to a node that has it, or to a local one."
        )
        hint = other_ways if fleet.cluster.runtime == "process" else error.hint
        raise Refused(
            f"the gateway runs in a container: {error.message}", node=node.name, hint=hint
        ) from None


def _pulled(fleet: Fleet, node: Node, reference: str, report: Report) -> ImagePin:
    """An engine's image may be only on other nodes."""
    peers = [each for each in fleet.nodes() if each is not node and each.connected and each.docker_answered]
    pin = pin_reference([node, *peers], reference, remembered_pin(node, reference), report)
    with ImageDelivery([node], pin, _Source(), fleet, peers=peers) as delivery:
        delivery.deliver(node, report)
    return pin


def _built(fleet: Fleet, node: Node, report: Report) -> ImagePin:
    builder, digest = fleet.node(fleet.cluster.builder_for(node.name)), folder_digest(_FOLDER)
    pin = ImagePin(
        reference=f"preheat-gateway-{digest[:12]}",
        source="built",
        digest=f"sha256:{digest}",
        holder=builder.name,
    )
    if has_image(node, pin):
        return pin
    try:
        if not has_image(builder, pin):
            _fetch_base(fleet, builder, report)
        with ImageDelivery([node], pin, _Source(str(_FOLDER)), fleet) as delivery:
            delivery.deliver(node, report)
    except PreheatError as error:
        node.pause(0)
        error.message, error.hint = f"cannot build the gateway's image: {error.message}", _WAYS_OUT
        raise
    return pin


def _fetch_base(fleet: Fleet, builder: Node, report: Report) -> None:
    """Docker would pull it without the cluster's proxy, or the controller's way out."""
    base = base_image()
    if inspect_image(builder, base) is None:
        pinned = _pulled(fleet, builder, base, report).local_tag
        repository, tag = base.split(":")
        builder.docker(lambda api: api.tag(pinned, repository, tag))
