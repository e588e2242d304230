"""Bringing the pinned image to every node's Docker, under the pin's local tag."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from concurrent.futures import wait
from dataclasses import dataclass
from typing import Protocol, Self

from preheat.agent.images.layers import withdraw
from preheat.agent.store import files
from preheat.errors import PreheatError, TransientFault
from preheat.nodes.docker_link import DockerError
from preheat.nodes.fleet import Fleet, attempts, in_background
from preheat.nodes.node import AgentError, Node
from preheat.planning.pins import ImagePin, Pins
from preheat.progress import Progress, Report, unreported
from preheat.supply.images import local, pulling
from preheat.supply.images.building import build
from preheat.supply.images.local import has_image
from preheat.supply.images.registry import ImageSource, Manifest, NoImage
from preheat.supply.images.space import missing_layer_bytes
from preheat.supply.images.turn import Turn
from preheat.supply.transfer.background import Background, Once
from preheat.supply.transfer.chain import Chain, Member, Origin

_WITHDRAWAL = 60.0


def needs_build(fleet: Fleet, pin: ImagePin) -> bool:
    unseen = pin.source == "built" and pin.entrypoint is None
    return unseen and not (pin.holder and has_image(fleet.node(pin.holder), pin))


def missing_image_bytes(node: Node, pins: Pins) -> int:
    """A lower bound: each missing layer once as it arrives, and once unpacked. Known only from a registry."""
    return 2 * missing_layer_bytes(node, pins.image)


class Buildable(Protocol):
    @property
    def image_dir(self) -> str | None: ...


@dataclass(frozen=True)
class _Shipment:
    manifest: Manifest | NoImage
    """Or why the registry gave none."""
    origin: Origin | None = None
    donor: Node | None = None


class ImageDelivery:
    """The first `deliver` builds the image if need be. Nodes pass layers on until all have the image."""

    def __init__(
        self,
        nodes: Sequence[Node],
        pin: ImagePin | None,
        loaded: Buildable,
        fleet: Fleet,
        addresses: Mapping[str, str | None] | None = None,
        peers: Sequence[Node] = (),
    ) -> None:
        """`peers` need no image, and may have it to give."""
        self._peers = peers
        self._nodes = sorted(nodes, key=lambda node: node.name)
        self._image, self._loaded, self._fleet, self._addresses = pin, loaded, fleet, addresses or {}
        self._shipment = Once(self._begin)
        self._chain: Chain | None = None
        self._fetches: dict[Node, Background] = {}
        self._spent: set[Node] = set()
        self._waiting = set(nodes)
        self._turn = Turn()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._clear_up()

    def deliver(self, node: Node, report: Report = unreported) -> None:
        if self._image is None:
            return
        shipment = self._shipment.result(node.name, report)
        if shipment and not has_image(node, self._pin):
            self._receive(node, shipment, report)
        if node in self._fetches:
            self._spent.add(node)
        local.remember_pin(node, self._pin)
        report(Progress(f"{self._pin.digest[:19]} in place"))
        self._waiting.discard(node)
        if not self._waiting:
            self._clear_up()

    def _clear_up(self) -> None:
        """A node that failed keeps its layers, so that the next run goes on from them."""
        chain, spent, self._chain, self._spent = self._chain, self._spent, None, set()
        if chain:
            chain.close()
        attempts(spent, lambda node: node.remote(files.remove)([pulling.spool(node, self._pin)]))
        self._turn.give_up()

    @property
    def _pin(self) -> ImagePin:
        assert self._image
        return self._image

    def _begin(self, report: Report) -> _Shipment | None:
        """A node that does not answer counts as lacking the image, and fails in its own turn."""
        held = self._held()
        if False in held.values():
            holder = [node for node in self._fleet.nodes() if node.name == self._pin.holder]
            answered = [node for node in self._nodes if isinstance(held[node], bool)]
            self._turn.take([*answered, *self._peers, *holder], self._pin, report)
            held = self._held()
        donor = next((node for node in self._nodes if held[node] is True), None)
        if donor is None:
            asked = attempts(self._peers, lambda node: has_image(node, self._pin))
            donor = next((node for node, has in zip(self._peers, asked, strict=True) if has is True), None)
        if donor is None and self._pin.source != "registry":
            donor = self._make_on_holder(report)
        takers = [node for node in self._nodes if held[node] is not True and node is not donor]
        if not takers:
            return None
        reached = [node for node in takers if held[node] is False]
        shipment = self._load((reached or takers)[0], donor, report)
        if isinstance(manifest := shipment.manifest, NoImage):
            return shipment
        self._chain = Chain(shipment.origin, layers=True)
        members = [*filter(None, [shipment.donor]), *reached]
        self._chain.link([self._member(node, manifest) for node in members])
        if shipment.donor:
            self._chain.hold(shipment.donor)
        for node in reached:
            self._run(node)
        return shipment

    def _held(self) -> dict[Node, bool | PreheatError]:
        found = attempts(self._nodes, lambda node: has_image(node, self._pin))
        return dict(zip(self._nodes, found, strict=True))

    def _make_on_holder(self, report: Report) -> Node:
        pin = self._pin
        holder = next((node for node in self._fleet.nodes() if node.name == pin.holder), self._nodes[0])
        if has_image(holder, pin):
            return holder
        if pin.source == "built":
            build(holder, pin, self._loaded.image_dir, report)
            return holder
        image = local.inspect_image(holder, pin.reference)
        if image is None or local.content_digest(image) != pin.digest:
            message = f"the image {pin.reference} has changed or gone since it was pinned"
            raise PreheatError(message, node=holder.name, hint="Deploy again.")
        local.tag_as_pinned(holder, image["Id"], pin)
        return holder

    def _load(self, taker: Node, donor: Node | None, report: Report) -> _Shipment:
        """A node that has the image is a better source than the registry, which is over the uplink."""
        if donor:
            self._spent.add(donor)
            try:
                return _Shipment(pulling.export(donor, self._pin, report), donor=donor)
            except AgentError as error:
                if self._pin.source != "registry":
                    raise
                report(Progress(f"{error}; using the registry", warning=True))
        source = ImageSource(taker, self._pin.reference)
        try:
            manifest = source.manifest(self._pin.digest, self._pin.architecture or source.architecture)
        except NoImage as error:
            return _Shipment(error)
        return _Shipment(manifest, origin=source.origin())

    def _member(self, node: Node, manifest: Manifest) -> Member:
        return Member(node, pulling.layer_blobs(node, self._pin, manifest), self._addresses.get(node.name))

    def _run(self, node: Node) -> Background:
        chain = self._chain
        assert chain
        self._fetches[node] = Background(lambda report: chain.fetch(node, report))
        return self._fetches[node]

    def _receive(self, node: Node, shipment: _Shipment, report: Report) -> None:
        if isinstance(manifest := shipment.manifest, NoImage):
            kind = TransientFault if manifest.kind in ("busy", "unreachable") else PreheatError
            try:
                return self._pull_directly(node, kind(manifest.message, hint=manifest.hint), report)
            except PreheatError:
                self._shipment.forget(shipment)
                raise
        if shipment.origin and ImageSource(node, self._pin.reference).only_docker_has_the_proxy:
            why = f"only Docker can use its proxy on {node.name}, and the cluster file has no `proxy`"
            with contextlib.suppress(DockerError):
                return self._pull_directly(node, DockerError(why), report)
        if shipment.donor and (known := pulling.as_known_to(node, manifest)) != manifest:
            # Docker asks for a layer that no peer has if it has forgotten the old name.
            with contextlib.suppress(DockerError):
                return self._pull(node, manifest, known, report)
        try:
            return self._pull(node, manifest, manifest, report)
        except (DockerError, TransientFault, AgentError) as error:
            if self._pin.source != "registry" or not _docker_may_do_better(error):
                raise
            return self._pull_directly(node, error, report)

    def _pull_directly(self, node: Node, failure: PreheatError, report: Report) -> None:
        report(Progress(f"{failure.message}; Docker on {node.name} pulls by itself", warning=True))
        try:
            pulling.pull_directly(node, self._pin)
        except DockerError as error:
            failure.message += f"; Docker's own pull failed too ({error.message})"
            failure.node, failure.hint = node.name, error.hint or failure.hint
            raise failure from error

    def _pull(self, node: Node, shipped: Manifest, manifest: Manifest, report: Report) -> None:
        chain, fetch = self._chain, self._fetches.get(node)
        assert chain
        chain.add(self._member(node, shipped))
        if fetch is None or fetch.failed:
            fetch = self._run(node)

        def told(progress: Progress) -> None:
            arrived = progress.done_bytes == progress.total_bytes and progress.total_bytes
            report(Progress("unpacking", progress.done_bytes, progress.total_bytes) if arrived else progress)

        repository = pulling.secret_repository()
        pull = in_background(lambda: pulling.pull(node, self._pin, manifest, chain.offer(node), repository))
        try:
            fetch.follow(told, pull)
        except (TransientFault, AgentError) as error:
            if _docker_may_do_better(error):
                node.remote(withdraw)(repository)
                wait([pull], _WITHDRAWAL)
            raise
        pull.result()
        local.remember_layers(node, self._pin, manifest.layers)


def _docker_may_do_better(error: PreheatError) -> bool:
    """It may have a certificate, a proxy or a mirror of its own. Rootless Docker cannot reach the agent."""
    if isinstance(error, AgentError):
        return error.kind in ("denied", "lacking", "throttled")
    return "no space" not in error.message
