"""Starting and ending one proxy."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from preheat.agent.gateway import checks, instances
from preheat.agent.gateway.folder import CODE
from preheat.agent.store import files
from preheat.errors import PreheatError, Refused
from preheat.gateway import entry, proxy
from preheat.gateway.address import folder_of
from preheat.gateway.instances import Launch, Proxies
from preheat.gateway.processes import Process
from preheat.gateway.proxy.formats import Settings
from preheat.gateway.runner import Program, Runner
from preheat.nodes.node import AgentError, Node
from preheat.spec.cluster import Cluster
from preheat.spec.folders import folder_digest, folder_tar
from preheat.spec.gateway import Gateway

_READY_WITHIN = 120.0
_LOG_LINES = 20


class _Code(NamedTuple):
    digest: str
    package: bytes
    script: bytes


@functools.cache
def _code() -> _Code:
    """The proxy's source is sent to the node, so that its image need hold only Python and three packages."""
    folder, script = Path(proxy.__file__).parent, Path(entry.__file__).read_bytes()
    digest = hashlib.sha256(folder_digest(folder).encode() + script).hexdigest()[:16]
    return _Code(digest, folder_tar(folder), script)


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    try:
        yield
    except AgentError as error:
        if error.kind != checks.REFUSED:
            raise
        raise Refused(error.message, node=error.node, hint=error.hint) from None


def settings_for(node: Node, gateway: Gateway) -> Settings:
    cert, key = (path and node.path(path) for path in (gateway.tls_cert, gateway.tls_key))
    return Settings(gateway.host, gateway.port, gateway.hold, gateway.open, cert, key)


def planned(node: Node, cluster: Cluster, gateway: Gateway) -> Launch:
    settings, code = settings_for(node, gateway), _code().digest
    is_process = node.is_local and cluster.runtime == "process"
    image = None if is_process else gateway.image or "built"
    tls = [settings.tls_cert, settings.tls_key]
    if settings.tls_cert and settings.tls_key:
        with refusing():
            tls.append(node.remote(checks.certificate)(settings.tls_cert, settings.tls_key))
    fixed = json.dumps([cluster.name, settings.host, settings.port, tls, image, code])
    return Launch(
        id=f"preheat-gateway-{uuid.uuid4().hex[:8]}",
        cluster=cluster.name,
        runtime="process" if is_process else "docker",
        port=settings.port,
        code=code,
        fingerprint=hashlib.sha256(fixed.encode()).hexdigest()[:16],
    )


def runner_of(node: Node, launch: Launch) -> Runner:
    if launch.runtime == "process":
        return Process(node, launch.id)
    from preheat.gateway.containers import Container

    return Container(node, launch.id)


def start(node: Node, launch: Launch, settings: Settings, image: str | None) -> None:
    """Returns when it takes clients."""
    folder = folder_of(node)
    code = f"{folder}/{CODE}/{launch.code}"
    node.remote(instances.note)(folder, launch.model_dump())
    node.remote(files.unpack, payload=_code().package)(f"{code}/{entry.PACKAGE}")
    node.remote(files.write, payload=_code().script)(f"{code}/entry.py")
    program = Program(
        arguments=["-B", "-u", f"{code}/entry.py", folder, "--instance", launch.id],
        image=image,
        files=list(filter(None, (settings.tls_cert, settings.tls_key))),
    )
    runner = runner_of(node, launch)
    runner.start(program)
    deadline = time.monotonic() + _READY_WITHIN
    while launch.id not in [each.id for each in Proxies.on(node).serving]:
        if (exited := runner.has_exited()) or time.monotonic() > deadline:
            how = "exited as it started" if exited else f"was not ready in {_READY_WITHIN:.0f} s"
            log = node.secrets.scrub(runner.log(_LOG_LINES)).strip()
            last = f": {log.splitlines()[-1]}" if log else ""
            raise PreheatError(f"the new gateway {how}{last}", node=node.name, log=log)
        node.pause(0.05)


def retire(node: Node, launch: Launch) -> None:
    """It takes no more clients, and exits when its last request ends."""
    runner_of(node, launch).stay_down()
    node.remote(instances.retire)(folder_of(node), launch.id)


def remove(node: Node, launch: Launch) -> None:
    runner_of(node, launch).remove()
    node.remote(instances.forget)(folder_of(node), launch.id)
