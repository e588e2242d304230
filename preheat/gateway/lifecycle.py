"""Keeping one proxy in service on the gateway's node, and changing it without losing a request."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Sequence

from preheat.agent.gateway import checks, instances
from preheat.agent.store import files
from preheat.errors import PreheatError
from preheat.gateway import launch
from preheat.gateway.address import folder_of, require_gateway
from preheat.gateway.instances import Launch, Proxies, locked, on_those_that_answer
from preheat.gateway.keys import Keyrings
from preheat.gateway.proxy import formats
from preheat.gateway.proxy.folder import ROUTES, SETTINGS
from preheat.nodes.fleet import Fleet
from preheat.progress import Progress, Report


class Lifecycle:
    """`image` brings the container's image to the node and names it. It is called only for a launch."""

    def __init__(self, fleet: Fleet, image: Callable[[], str], report: Report) -> None:
        self._fleet, self._cluster, self._image, self._report = fleet, fleet.cluster, image, report
        self._gateway, self._node = require_gateway(fleet)
        self._folder = folder_of(self._node)
        self._settings = launch.settings_for(self._node, self._gateway)

    def apply(self) -> bool:
        """Make it what the cluster file and this preheat say. Returns whether a proxy was launched."""
        with locked(self._node, self._report):
            wanted = launch.planned(self._node, self._cluster, self._gateway)
            found = Proxies.on(self._node)
            current = next((e for e in reversed(found.serving) if e.fingerprint == wanted.fingerprint), None)
            others = self._others(ask_all=current is None)
            Keyrings(self._cluster, found, others).store()
            former = self._former(found, others)
            if current is None:
                self._launch(wanted, found, former)
            self._leave_only(current or wanted)
            self._configure()
            if found.stopped:
                self._node.remote(instances.mark_stopped)(self._folder, False)
        for each in former:
            self._stop_former(each)
        return current is None

    def revive(self) -> bool:
        """Launch a proxy only in place of one that died: a supervisor may hold an older cluster file."""
        found = Proxies.on(self._node)
        if found.stopped or found.settings is None:
            return False
        if not found.need_revival:
            Keyrings(self._cluster, found, self._others(ask_all=False)).store()
            return False
        with locked(self._node, self._report):
            found = Proxies.on(self._node)
            others = self._others(ask_all=not found.serving)
            Keyrings(self._cluster, found, others).store()
            if found.serving:
                self._leave_only(found.serving[-1])
            elif not found.stopped and not any(each.serving for each in self._former(found, others)):
                wanted = launch.planned(self._node, self._cluster, self._gateway)
                self._launch(wanted, found, ())
                self._leave_only(wanted)
                return True
        return False

    def _others(self, ask_all: bool) -> list[Proxies]:
        """While all is well, a node that is down must not cost each run a timeout."""
        nodes = [node for node in self._fleet.nodes() if node is not self._node]
        return on_those_that_answer([node for node in nodes if ask_all or node.connected])

    def _former(self, found: Proxies, others: Sequence[Proxies]) -> list[Proxies]:
        """The nodes that it ran on before `node` was changed."""
        here = {each.id for each in found.launches}
        return [other for other in others if {each.id for each in other.of(self._cluster)} - here]

    def _configure(self) -> None:
        if Proxies.on(self._node).settings != (settings := formats.dump(self._settings)):
            self._node.remote(instances.configure)(self._folder, settings)
            self._node.remote(instances.reload)(self._folder)

    def _launch(self, wanted: Launch, found: Proxies, former: Sequence[Proxies]) -> None:
        node = self._node
        for each in found.ended:
            launch.remove(node, each)
        self._check_address(found, former)
        image = self._image() if wanted.runtime == "docker" else None
        self._report(Progress(f"{'replacing' if found.serving else 'starting'} the gateway on {node.name}"))
        try:
            node.remote(instances.configure)(self._folder, formats.dump(self._during_handover(found)))
            launch.start(node, wanted, self._settings, image)
        except PreheatError as error:
            self._undo(wanted, found, error)
            raise
        if any(each.serving for each in former):
            # These date from when it last ran here, and a route names an engine as that node reaches it.
            node.remote(files.remove)([f"{self._folder}/{ROUTES}"])

    def _during_handover(self, found: Proxies) -> formats.Settings:
        """The old proxy reads them too, and may listen more widely, so `open` waits until it has retired."""
        before = found.settings_in_force
        may_open = not found.serving or bool(before and before.open)
        return dataclasses.replace(self._settings, open=self._settings.open and may_open)

    def _check_address(self, found: Proxies, former: Sequence[Proxies]) -> None:
        machine = (self._node.hostname, self._node.boot_id)
        beside = [found, *(each for each in former if (each.node.hostname, each.node.boot_id) == machine)]
        shared = any(one.port == self._settings.port for each in beside for one in each.unretired)
        with launch.refusing():
            self._node.remote(checks.address)(self._settings.host, self._settings.port, shared)

    def _undo(self, failed: Launch, before: Proxies, error: PreheatError) -> None:
        with contextlib.suppress(PreheatError):
            launch.remove(self._node, failed)
            if before.settings:
                self._node.remote(instances.configure)(self._folder, before.settings)
            else:
                self._node.remote(files.remove)([f"{self._folder}/{SETTINGS}"])
        if failed.runtime == "docker" and self._gateway.image and not error.hint:
            error.hint = "Its `image` needs python3, aiohttp, uvloop and prometheus_client, for any user."
        if before.serving:
            error.hint = f"The gateway that was running still serves. {error.hint or ''}".strip()

    def _leave_only(self, kept: Launch) -> None:
        found = Proxies.on(self._node)
        for each in (each for each in found.unretired if each.id != kept.id):
            launch.retire(self._node, each)
        for each in (each for each in found.ended if each.id != kept.id):
            launch.remove(self._node, each)

    def _stop_former(self, found: Proxies) -> None:
        """Its streams finish, and a later run removes what is left of it."""
        for each in found.of(self._cluster):
            if each in found.unretired:
                self._report(Progress(f"stopping the gateway on {found.node.name}"))
                launch.retire(found.node, each)
            elif each in found.ended:
                launch.remove(found.node, each)
