"""A cluster: where to serve."""

from __future__ import annotations

import re
from collections import Counter
from contextlib import suppress
from typing import Annotated, Literal, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from preheat.errors import InputError
from preheat.record import Record
from preheat.spec.gateway import Gateway
from preheat.spec.hardware import HARDWARE, HardwareName
from preheat.spec.recipe import check_references
from preheat.spec.suggest import suggestion
from preheat.spec.table import Table
from preheat.spec.values import Address, Count, Docker, Env, HostPath, Line, Port

LOCAL = "local"
_Overridable = TypeVar("_Overridable", bound=Table)


def _listed(value: object) -> object:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _host(host: str) -> str:
    if not re.fullmatch(r"[\w:][\w.:%-]*", host) or host.count(":") == 1:
        raise ValueError(f"{host!r} should be a host name or an address; the user and port go in [ssh]")
    return host


def _node_name(name: str) -> str:
    if "," in name:
        raise ValueError(f"{name!r} holds a comma, which separates names in --nodes")
    return name


def _url(url: str) -> str:
    if not re.fullmatch(r"https?://\S+", url):
        raise ValueError(f"{url!r} should start with http:// or https://")
    return url.rstrip("/")


def _proxy(url: str) -> str:
    """It may hold a password, so the error does not quote it."""
    with suppress(ValueError):
        if re.fullmatch(r"http://[^\s/?#]+/?", url) and urlsplit(url).hostname and urlsplit(url).port != 0:
            return url.rstrip("/")
    raise ValueError(
        "should be http://HOST:PORT or http://USER:PASSWORD@HOST:PORT, also for HTTPS downloads; "
        "percent-encode any /, ? or # in the password"
    )


def _absent(value: object) -> bool:
    """Keys that came after the first release are not written unless set: a saved cluster keeps its digest."""
    return value is None


class Ssh(Table):
    """How to log in. What is absent comes from `~/.ssh/config` and the SSH agent."""

    user: Line | None = None
    """The account on the nodes. It needs access to Docker, and no sudo."""
    port: Port | None = None
    """sshd's port."""
    key_file: Line | None = None
    """A private key on the controller. A relative path starts at the cluster file."""
    known_hosts: Line | None = None
    """The file of host keys to check against. A relative path starts at the cluster file."""
    client: Literal["paramiko", "openssh"] | None = Field(default=None, exclude_if=_absent)
    """`openssh` logs in with the controller's `ssh`, for what `paramiko`, the default, cannot do."""


class Nccl(Table):
    """The fabric. What is absent is detected on each node."""

    socket_ifname: Line | None = None
    """The interface that ranks meet on."""
    ib_hca: Annotated[tuple[Line, ...], BeforeValidator(_listed)] = ()
    """The RDMA devices, as a list or with commas."""
    gid_index: Annotated[int, Field(ge=0, le=255)] | None = None
    """The RoCE GID. It moves after a reboot, so it is best left to detection."""


class NodeEntry(Table):
    """One machine. Its `ssh` and `nccl` keys, its hardware and its paths override the cluster's."""

    # The Prefect UI heads each node's form with this.
    model_config = ConfigDict(title="Node")

    host: Annotated[Line, AfterValidator(_host)]
    """A name or address for SSH, or `local` for the controller itself."""
    name: Annotated[Line, AfterValidator(_node_name)]
    """What preheat calls it. By default its `host`."""
    hardware: HardwareName | None = Field(default=None, exclude_if=_absent)
    """Its type, where that is not the cluster's. It then takes no `gpus_per_node` from the cluster."""
    gpus_per_node: Count | None = Field(default=None, exclude_if=_absent)
    """As in the cluster."""
    fabric_ip: Address | None = None
    """Its address on the fabric. Detected when absent."""
    data_dir: HostPath | None = None
    """As in the cluster."""
    hf_home: HostPath | None = None
    """As in the cluster."""
    ssh: Ssh = Field(default_factory=Ssh)
    nccl: Nccl = Field(default_factory=Nccl)

    @model_validator(mode="before")
    @classmethod
    def _short_forms(cls, given: object) -> object:
        """`user = "ops"` in a node means `ssh.user`, and likewise for the other keys of both tables."""
        if not isinstance(given, dict):
            return given
        keys = {"name": given["host"], **given} if "host" in given else dict(given)
        for name, table in (("ssh", Ssh), ("nccl", Nccl)):
            nested = keys.get(name, {})
            if isinstance(nested, dict):
                keys[name] = {key: keys.pop(key) for key in table.model_fields if key in keys} | nested
        return keys


class NodeSettings(Record):
    """A node with the cluster's settings merged in."""

    name: str
    host: str
    fabric_ip: str | None
    ssh: Ssh
    nccl: Nccl
    data_dir: str
    hf_home: str
    proxy: str | None = Field(default=None, repr=False, exclude=True)
    no_proxy: tuple[str, ...] = ()
    hardware: str = "cpu"
    gpus_per_node: int | None = None

    @property
    def slots(self) -> int | None:
        """How many GPUs it should have. None where only the node can say."""
        row = HARDWARE[self.hardware]
        return self.gpus_per_node or (None if row.count_varies else row.gpus_per_node)


class Cluster(Table):
    """Where to serve."""

    name: Line
    """By default the file's name."""
    hardware: HardwareName
    """The [type](hardware.md) of each node that names none. It may be left out if every node names one."""
    runtime: Literal["docker", "process"] = "docker"
    """`process` runs an engine that is installed on the nodes."""
    data_dir: HostPath = "~/.local/share/preheat"
    """Where each node keeps releases, logs, mods and JIT caches."""
    hf_home: HostPath = "~/.cache/huggingface"
    """Each node's Hugging Face cache."""
    nas: HostPath | None = None
    """A Hugging Face cache on shared storage, as the nodes see it. Weights found there are copied from it."""
    hf_endpoint: Annotated[Line, AfterValidator(_url)] | None = None
    """A mirror of the Hugging Face Hub."""
    proxy: Annotated[str, AfterValidator(_proxy)] | None = Field(default=None, repr=False, exclude_if=_absent)
    """An HTTP [proxy](downloads.md#proxies) for the nodes' downloads and builds."""
    no_proxy: Annotated[tuple[Line, ...], BeforeValidator(_listed)] = Field(
        default=(), exclude_if=lambda hosts: not hosts
    )
    """Hosts, domains and networks that the nodes reach without `proxy`, as a list or with commas."""
    build_node: Line | None = None
    """The node that builds images, for the nodes that have its architecture."""
    gpus_per_node: Count | None = None
    """For nodes with more or fewer GPUs than the hardware table gives, or to fix a count that is detected."""
    share_nodes: bool = Field(default=False, exclude_if=lambda share: not share)
    """A service takes only the GPUs that it needs, and [shares](gateway.md#shared-nodes) the rest."""
    env: Env = Field(default_factory=dict)
    """Variables for every rank, as in a recipe. The recipe's win."""
    ssh: Ssh = Field(default_factory=Ssh)
    nccl: Nccl = Field(default_factory=Nccl)
    docker: Docker = Field(default_factory=Docker)
    gateway: Gateway | None = Field(default=None, exclude_if=_absent)
    nodes: Annotated[tuple[NodeEntry, ...], Field(min_length=1)]

    @model_validator(mode="before")
    @classmethod
    def _hardware_of_its_nodes(cls, given: object) -> object:
        if (
            not isinstance(given, dict)
            or given.get("hardware")
            or not isinstance(given.get("nodes"), list | tuple)
        ):
            return given
        own = [
            dict(node).get("hardware") if isinstance(node, dict | NodeEntry) else None
            for node in given["nodes"]
        ]
        if not (own and all(own)):
            return given
        # A name that is wrong is reported once, at its node.
        known = (name for each in own if (name := str(each).strip().lower()) in HARDWARE)
        return {**given, "hardware": next((name for name in known if name != "cpu"), "cpu")}

    @model_validator(mode="after")
    def _nodes_are_distinct(self) -> Self:
        for name, count in Counter(node.name for node in self.nodes).items():
            if count > 1:
                raise ValueError(f"nodes: {count} nodes are called {name}; give each its own name")
        for key, named in (("build_node", self.build_node), ("gateway.node", self.gateway_node)):
            if named and named not in self.node_names:
                advice = suggestion(named, self.node_names)
                raise ValueError(f"{key}: there is no node called {named}; {advice}")
        first_names: dict[tuple[object, ...], str] = {}
        for node in map(self._merged, self.nodes):
            first = first_names.setdefault((node.host, node.ssh.port, node.data_dir), node.name)
            if first != node.name:
                raise ValueError(f"nodes: {first} and {node.name} have the same host and data_dir")
        check_references(self.env)
        return self

    @property
    def node_names(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.nodes)

    @property
    def gateway_node(self) -> str | None:
        return (self.gateway.node or self.nodes[0].name) if self.gateway else None

    def node(self, name: str) -> NodeSettings:
        for node in self.nodes:
            if node.name == name:
                return self._merged(node)
        raise InputError(
            f"cluster {self.name} has no node called {name}; {suggestion(name, self.node_names)}"
        )

    def builder_for(self, name: str) -> str:
        """The node that builds the image which this one is to run."""
        builder = self.build_node or name
        architectures = {HARDWARE[self.node(each).hardware].architecture for each in (builder, name)}
        return builder if len(architectures - {None}) < 2 else name

    def _merged(self, node: NodeEntry) -> NodeSettings:
        hardware = node.hardware or self.hardware
        return NodeSettings(
            name=node.name,
            host=node.host,
            fabric_ip=node.fabric_ip,
            ssh=_overridden(self.ssh, node.ssh),
            nccl=_overridden(self.nccl, node.nccl),
            data_dir=node.data_dir or self.data_dir,
            hf_home=node.hf_home or self.hf_home,
            proxy=self.proxy,
            no_proxy=self.no_proxy,
            hardware=hardware,
            gpus_per_node=node.gpus_per_node or (self.gpus_per_node if hardware == self.hardware else None),
        )


def _overridden(general: _Overridable, particular: _Overridable) -> _Overridable:
    return general.model_copy(update={key: value for key, value in particular if value not in (None, ())})
