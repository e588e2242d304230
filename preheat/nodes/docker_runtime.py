"""Ranks as containers."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import tenacity

from preheat.agent import unfinished_lines
from preheat.agent.facts import daemons
from preheat.agent.store import records
from preheat.nodes.docker_link import DockerError
from preheat.nodes.node import Node
from preheat.nodes.units import LogChunk, Unit, UnitSpec, identity
from preheat.planning.command import launch_command
from preheat.planning.plan import RankSpec

if TYPE_CHECKING:
    import docker
    from docker.types import LogConfig

_CONFLICT = 409


@contextlib.contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except DockerError as error:
        if error.status not in (404, _CONFLICT):
            raise


# A rank with much pinned memory outlives SIGKILL for longer than dockerd waits, which then answers 500.
_until_it_is_dead = tenacity.retry(
    retry=tenacity.retry_if_exception(lambda error: isinstance(error, DockerError) and error.status == 500),
    stop=tenacity.stop_after_delay(180),
    wait=tenacity.wait_fixed(2),
    reraise=True,
)


class DockerRuntime:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._docker = node.docker

    def units(self) -> list[Unit]:
        containers = self._docker(lambda api: api.containers(all=True, filters={"label": "preheat.service"}))
        units = []
        for listed in self._own(containers) if self._node.is_local else containers:
            with _unless_gone():
                units.append(self._inspect(listed["Id"]))
        return units

    def start(self, spec: UnitSpec, secret_env: Mapping[str, str]) -> None:
        name = f"{spec.name}-{self._node.name}" if self._node.is_local else spec.name
        entrypoint, args = launch_command(spec.rank)

        def create(api: docker.APIClient) -> None:
            # A request repeated after a lost connection may have been carried out the first time.
            if not api.containers(all=True, filters={"label": [f"{k}={v}" for k, v in spec.labels.items()]}):
                api.create_container(
                    str(spec.image),
                    list(args),
                    name=name,
                    entrypoint=list(entrypoint) if entrypoint else None,
                    environment={**spec.rank.env, **secret_env},
                    labels=spec.labels,
                    user=spec.rank.options.user,
                    host_config=_host_config(api, spec.rank),
                    detach=True,
                    use_config_proxy=False,
                )

        self._docker(create)
        self._docker(lambda api: api.start(name))

    @_until_it_is_dead
    def stop(self, unit: Unit, grace: float) -> None:
        with _unless_gone():
            self._docker(lambda api: api.stop(unit.id, timeout=math.ceil(grace)))

    @_until_it_is_dead
    def remove(self, unit: Unit) -> None:
        with _unless_gone():
            self._docker(lambda api: api.remove_container(unit.id, force=True, v=True))

    def environment(self, unit: Unit) -> list[str]:
        with _unless_gone():
            return list(self._docker(lambda api: api.inspect_container(unit.id))["Config"]["Env"] or ())
        return []

    def daemon(self, *, settled: bool = False) -> frozenset[str]:
        if settled:
            # A dockerd that is shutting down goes on answering on the connections that it has.
            self._docker.close()
            self._docker(lambda api: api.ping())
        return frozenset(self._node.remote(daemons.instances)("dockerd"))

    def log(self, unit: Unit, *, tail: int, after: str | None = None) -> LogChunk:
        since = _seconds(after) - 0.001 if after else None
        raw = b""
        with _unless_gone():
            raw = self._docker(lambda api: api.logs(unit.id, timestamps=True, tail=tail, since=since))
        lines, cursor = [], after or ""
        for line in raw.decode(errors="replace").split("\n"):
            stamp, _, text = line.partition(" ")
            if stamp > (after or ""):
                # Docker cuts a long line every 16 kB, and stamps each piece.
                lines.append(text.replace(f"{stamp} ", "") + "\n")
                cursor = max(cursor, stamp)
        return LogChunk(text=self._node.secrets.scrub("".join(lines)), cursor=cursor or None)

    def unfinished(self, unit: Unit) -> list[str]:
        frames = self._node.remote(unfinished_lines.of_container, timeout=600)(unit.id)
        return list(map(self._node.secrets.scrub, frames))

    def run_as_root(
        self, image: str, argv: Sequence[str], mounts: Mapping[str, str], *, privileged: bool = False
    ) -> None:
        """Run one command that the SSH user may not, such as on files that ranks wrote."""

        def run(api: docker.APIClient) -> tuple[int, bytes]:
            from docker.types import Mount

            binds = [Mount(target, source, type="bind") for target, source in mounts.items()]
            chore = api.create_container(
                image,
                list(argv[1:]),
                entrypoint=[argv[0]],
                user="0",
                labels={"preheat.chore": argv[0]},
                host_config=api.create_host_config(
                    mounts=binds, network_mode="none", privileged=privileged, log_config=_logging()
                ),
                use_config_proxy=False,
            )["Id"]
            try:
                api.start(chore)
                return api.wait(chore, timeout=1800)["StatusCode"], api.logs(chore, tail=5)
            finally:
                api.remove_container(chore, force=True, v=True)

        code, said = self._docker(run)
        if code:
            message = f"{argv[0]} failed in a container: {said.decode(errors='replace').strip()}"
            raise DockerError(message, node=self._node.name)

    def _own(self, containers: Sequence[Any]) -> list[Any]:
        """Several local nodes share one daemon, and any of them may have been renamed."""
        node = self._node
        node_id = node.remote(records.node_id)(node.data_dir)

        def is_own(listed: Any) -> bool:
            if any(mount["Source"].startswith(f"{node.data_dir}/jit/") for mount in listed["Mounts"]):
                return True
            labelled = listed["Labels"].get(records.NODE_ID)
            return bool(
                labelled == node_id if labelled else listed["Labels"].get("preheat.node") == node.name
            )

        return list(filter(is_own, containers))

    def _inspect(self, container: str) -> Unit:
        found = self._docker(lambda api: api.inspect_container(container))
        state = found["State"]
        return Unit(
            id=found["Id"],
            name=found["Name"].lstrip("/"),
            node=self._node.name,
            runtime="docker",
            **identity(found["Config"]["Labels"]),
            running=state["Running"],
            exit_code=None if state["Running"] else state["ExitCode"],
            oom_killed=state["OOMKilled"],
            pid=state["Pid"] or None,
            started_at=max(_seconds(state["StartedAt"]), 0) or None,
            finished_at=max(_seconds(state["FinishedAt"]), 0) or None,
        )


def _seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


def _logging() -> LogConfig:
    """A site's default driver may be one that cannot be read back, and diagnosis needs the log."""
    from docker.types import LogConfig

    return LogConfig(type="json-file", config={"max-size": "50m", "max-file": "4"})


def _host_config(api: docker.APIClient, rank: RankSpec) -> Any:
    from docker.types import DeviceRequest, Mount, Ulimit

    options = rank.options
    return api.create_host_config(
        mounts=[Mount(m.container, m.host, type="bind", read_only=m.read_only) for m in rank.mounts],
        network_mode=options.network,
        ipc_mode=options.ipc,
        shm_size=options.shm_size,
        privileged=options.privileged,
        devices=list(options.devices),
        device_requests=[DeviceRequest(count=-1, capabilities=[["gpu"]])] if options.gpus else None,
        group_add=list(options.group_add),
        cap_add=list(options.cap_add),
        security_opt=list(options.security_opt),
        ulimits=[Ulimit(name=name, soft=limit, hard=limit) for name, limit in options.ulimits.items()],
        log_config=_logging(),
    )
