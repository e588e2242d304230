"""A proxy as a container, which Docker brings back after a crash or a reboot."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import docker
import tenacity
from docker.types import LogConfig, Mount

from preheat.agent.gateway import checks
from preheat.gateway.address import folder_of
from preheat.gateway.proxy.folder import INSTANCES
from preheat.gateway.runner import LABEL, Program
from preheat.nodes.docker_link import DockerError
from preheat.nodes.node import Node

_LOGGING = LogConfig(type="json-file", config={"max-size": "10m", "max-file": "2"})
_GONE, _CONFLICT = 404, 409

# Docker answers 500 to a change of a container that exits meanwhile, and undoes the change.
_past_an_exit = tenacity.retry(
    retry=tenacity.retry_if_exception(lambda error: isinstance(error, DockerError) and error.status == 500),
    stop=tenacity.stop_after_delay(30),
    wait=tenacity.wait_fixed(0.2),
    reraise=True,
)


class Container:
    def __init__(self, node: Node, name: str) -> None:
        self._node, self._name = node, name

    def start(self, program: Program) -> None:
        node, folder = self._node, folder_of(self._node)
        own_group, *groups = node.remote(checks.groups)()
        read = [folder, *node.remote(checks.mounts_for)(list(program.files))]
        mounts = [Mount(path, path, type="bind", read_only=True) for path in dict.fromkeys(read)]
        mounts.append(Mount(f"{folder}/{INSTANCES}", f"{folder}/{INSTANCES}", type="bind"))

        def create(api: docker.APIClient) -> None:
            # A request repeated after a lost connection may have been carried out the first time.
            if api.containers(all=True, filters={"label": f"{LABEL}={self._name}"}):
                return
            api.create_container(
                str(program.image),
                list(program.arguments),
                name=self._name,
                entrypoint=["python3"],
                # An engine's image asks for every GPU, which NVIDIA's runtime would grant.
                environment={"NVIDIA_VISIBLE_DEVICES": "void"},
                labels={LABEL: self._name},
                user=f"{node.uid}:{own_group}",
                working_dir="/",
                healthcheck={"test": ["NONE"]},
                host_config=api.create_host_config(
                    mounts=mounts,
                    network_mode="host",
                    group_add=list(map(str, groups)),
                    cap_drop=["ALL"] if node.uid else None,
                    security_opt=["no-new-privileges"],
                    restart_policy={"Name": "unless-stopped"},
                    log_config=_LOGGING,
                ),
                detach=True,
                use_config_proxy=False,
            )

        node.docker(create)
        node.docker(lambda api: api.start(self._name))

    def has_exited(self) -> bool:
        found = self._if_there(lambda api: api.inspect_container(self._name))
        return not found or found["State"]["Status"] != "running" or found["RestartCount"] > 0

    def log(self, lines: int) -> str:
        said: bytes = self._if_there(lambda api: api.logs(self._name, tail=lines)) or b""
        return said.decode(errors="replace")

    @_past_an_exit
    def stay_down(self) -> None:
        never: Any = {"Name": "no"}
        self._if_there(lambda api: api.update_container(self._name, restart_policy=never))

    def kill(self) -> None:
        self._if_there(lambda api: api.stop(self._name, timeout=0))

    def remove(self) -> None:
        self._if_there(lambda api: api.remove_container(self._name, force=True, v=True))

    def _if_there(self, request: Callable[[docker.APIClient], Any]) -> Any:
        try:
            return self._node.docker(request)
        except DockerError as error:
            if error.status not in (_GONE, _CONFLICT):
                raise
        return None
