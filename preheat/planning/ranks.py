"""One launch spec for each rank of a group."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from preheat.engines import Engine
from preheat.engines.companions import Kind
from preheat.engines.protocol import GpuPart, Launch, Seat, Shape, authority
from preheat.planning.allocation import Allocation, Share
from preheat.planning.container import container_options, entrypoint
from preheat.planning.environment import Environment, aiter_caches, engine_defaults, mount_env, resolved
from preheat.planning.fabric import fabric_env, fabric_variables
from preheat.planning.listening import LOOPBACK
from preheat.planning.models import draft_weights, located, main_weights, pin_of, pinned, snapshot_path
from preheat.planning.names import slug
from preheat.planning.parts import visibility_env
from preheat.planning.pins import Pins
from preheat.planning.plan import VISIBLE, Mount, RankFile, RankSpec, Weights
from preheat.planning.seating import Seated, Site
from preheat.planning.storage import PRIVATE, mod_on_host, mount_for, on_host
from preheat.spec.cluster import Cluster
from preheat.spec.flags import Flag, Flags
from preheat.spec.hardware import Hardware
from preheat.spec.recipe import Recipe
from preheat.spec.values import Env, Reference

_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True)
class Setting:
    """What every rank of a service has in common."""

    service: str
    recipe: Recipe
    cluster: Cluster
    hardware: Hardware
    engine: Engine
    pins: Pins
    host: str
    key_secret: str | None
    former_names: Mapping[str, str] = field(default_factory=dict)
    late_defaults: bool = True
    """False leaves out what preheat has added to a launch since format 1, as a fingerprint does."""
    allocation: Allocation | None = None

    def share_of(self, site: Site) -> Share:
        return (self.allocation and self.allocation.on(site.node.name)) or Share(node=site.node.name)

    @property
    def image(self) -> str | None:
        if self.cluster.runtime == "process":
            return None
        return self.pins.image.local_tag if self.pins.image else self.recipe.docker_image


def url_of(host: str, port: int, anywhere: str | None = None) -> str:
    """`anywhere` is the address to use for a server that listens on all of them."""
    return f"http://{authority((anywhere or _ANY_ADDRESS[host]) if host in _ANY_ADDRESS else host, port)}"


def group_ranks(setting: Setting, group: Seated, flags: Flags) -> list[RankSpec]:
    return [_rank(setting, group, flags, number) for number in range(len(group.sites))]


def _rank(setting: Setting, group: Seated, flags: Flags, number: int) -> RankSpec:
    recipe, site, image = setting.recipe, group.sites[number], setting.pins.image
    command = entrypoint(recipe, setting.cluster, setting.engine, image)
    flags, named_paths = _with_paths(setting, site, _as_allocated(setting, group, site, flags))
    share = setting.share_of(site)
    seat = Seat(
        shape=group.team.shape,
        rank=number,
        addresses=tuple(each.address for each in group.sites),
        host=_host(setting, group, number),
        port=group.ports[number],
        rendezvous_port=group.rendezvous_port,
        entrypoint=command or (image and image.entrypoint) or (),
        model_path=site.storage.model,
        flags=flags,
        private_dir=PRIVATE,
        key_secret=setting.key_secret,
        model_files=_model_files(setting),
        snapshots=_snapshots(setting, site),
        rendezvous_allocated="rendezvous" in share.port_of,
    )
    launch = setting.engine.launch(seat)
    env, detected = _environment(setting, site, seat, launch, group.team.env)
    private = f"{site.storage.data_dir}/run/{slug(setting.service)}/{group.team.name or 'rank'}-{number}"
    # Two releases may run side by side on a node, each on its own port.
    private += f"-{seat.port}" if share.port_of and setting.cluster.gateway else ""
    files = [Mount(host=private, container=PRIVATE, read_only=True, kind="files")] if launch.files else []
    bootstrap = [group.bootstrap_port] if group.bootstrap_port and number == 0 else []
    spec = RankSpec(
        node=site.node.name,
        role=seat.shape.role,
        rank=number,
        group=group.team.name,
        image=setting.image,
        entrypoint=command,
        args=launch.args,
        env=env.plain,
        secret_env=env.secret,
        detected_env=detected,
        mounts=(*site.storage.mounts, *named_paths, *files),
        mods=tuple(mod.command for mod in recipe.mods.commands),
        files=tuple(
            RankFile(host=f"{private}/{f.name}", content=f.content, secret=f.secret) for f in launch.files
        ),
        options=container_options(recipe, setting.cluster, setting.hardware, image, rdma=site.facts.rdma),
        # A later rank serves nothing, or answers 200 whatever its state.
        url=None if number else url_of(seat.host, seat.port),
        ports=(*launch.ports, *bootstrap),
    )
    return for_runtime(spec.model_copy(update={"gpu_indices": share.gpus or spec.gpu_indices}), setting, site)


def _host(setting: Setting, group: Seated, number: int) -> str:
    """Behind a router only the router listens for clients. Behind a gateway, only the first rank for it."""
    if group.team.name:
        return group.sites[number].address
    return LOOPBACK if number and setting.cluster.gateway else setting.host


def _as_allocated(setting: Setting, group: Seated, site: Site, flags: Flags) -> Flags:
    share, ports = setting.share_of(site), setting.share_of(group.sites[0]).port_of
    for name, usual in setting.engine.port_flags(group.team.shape).items():
        if ports.get(name, usual) != usual:
            flags = flags.overridden([Flag(f"--{name}", (str(ports[name]),))])
    if share.gpu_memory_gb:
        return setting.engine.with_part(flags, GpuPart(share.gpu_memory_gb, share.gpu_size_gb))
    return flags


def _model_files(setting: Setting) -> tuple[str, ...]:
    main = main_weights(setting.recipe)
    pin = main and pin_of(main, setting.pins)
    return tuple(file.path for file in pin.files) if pin else ()


def _snapshots(setting: Setting, site: Site) -> dict[str, tuple[str, ...]]:
    return {
        snapshot_path(site.storage.hf_home, Weights(repo=pin.repo, revision=pin.commit)): tuple(
            file.path for file in pin.files
        )
        for pin in setting.pins.models
    }


def _with_paths(setting: Setting, site: Site, flags: Flags) -> tuple[Flags, list[Mount]]:
    """Each draft, adapter and tokenizer as a path, and the mounts for those that are paths on the node."""
    mounts: list[Mount] = []

    def find(name: str, revision: str | None, kind: Kind | None) -> str | None:
        weights = draft_weights(name, revision, main_weights(setting.recipe))
        if weights and (not kind or (setting.late_defaults and weights.repo not in setting.pins.unpinned)):
            return snapshot_path(site.storage.hf_home, pinned(weights, setting.pins))
        if not (setting.late_defaults and name.startswith(("/", "~/"))):
            return None
        for part in (*setting.engine.weight_parts(name), name):
            path, mount = mount_for(part, site.facts.home, (*site.storage.mounts, *mounts))
            mounts.extend(filter(None, [mount]))
        return None if path == name else path

    return located(setting.engine, flags, find), mounts


def _environment(
    setting: Setting, site: Site, seat: Seat, launch: Launch, own: Env
) -> tuple[Environment, tuple[str, ...]]:
    """With the names of the variables that are left to detection."""
    recipe, engine, shape = setting.recipe, setting.engine, seat.shape
    variables = fabric_variables(setting.hardware)
    chosen: Env = {**fabric_env(site.node.nccl, variables), **setting.cluster.env, **mount_env(recipe), **own}
    # Outside a container, AITER's own folder outlasts the rank.
    keeps_aiter = setting.late_defaults and setting.hardware.vendor == "amd" and setting.image
    env: Env = {
        **engine_defaults(engine, replace(shape, flags=seat.flags)),
        **(aiter_caches(setting.pins.image, site.storage.layout.mods) if keeps_aiter else {}),
        **setting.hardware.env,
        **launch.env,
        **fabric_env(site.facts, variables),
        **chosen,
        "HF_HOME": site.storage.hf_home,
    }
    env = _seeing_its_gpus(env, visibility_env(setting.hardware, _gpus(setting, site, shape, env)), own)
    if (
        engine.key_env
        and setting.key_secret
        and isinstance(env.get(engine.key_env) or None, Reference | None)
    ):
        env[engine.key_env] = Reference(secret=setting.key_secret)
    fields = fields_of(setting, site) | {
        "required_nodes": shape.nodes,
        "tensor_parallel_size": shape.tensor,
        "pipeline_parallel_size": shape.pipeline,
        "distributed_backend": shape.backend or "mp",
        "host": seat.host,
        "port": seat.port,
        "node_rank": seat.rank,
        "head_ip": seat.addresses[0],
    }
    return resolved(env, fields, engine.name), tuple(name for name in variables if name not in chosen)


def _gpus(setting: Setting, site: Site, shape: Shape, env: Env) -> tuple[int, ...]:
    """Those that it is to see. None are named where it may see them all."""
    engine, share = setting.engine, setting.share_of(site)
    if share.gpus or not engine.takes_every_gpu or not env.keys().isdisjoint(VISIBLE):
        return share.gpus or ()
    count = engine.gpus(shape.tensor, shape.pipeline, shape.flags)[0]
    return tuple(range(count)) if count < (site.node.slots or site.facts.gpu_count or 0) else ()


def _seeing_its_gpus(env: Env, visibility: Mapping[str, str], own: Env) -> Env:
    """A recipe that chooses its GPUs keeps its variable. The cluster's gives way to the allocation."""
    if not visibility:
        return env
    if own.keys().isdisjoint(VISIBLE):
        chosen = {name: value for name, value in visibility.items() if name in VISIBLE}
    else:
        chosen = {}
    env = {name: value for name, value in env.items() if name not in VISIBLE or name in own}
    return {**{name: value for name, value in visibility.items() if name not in VISIBLE}, **env, **chosen}


def fields_of(setting: Setting, site: Site) -> dict[str, object]:
    """What `{ from = … }` can name on any rank."""
    recipe = setting.recipe
    return dict(recipe) | {
        "name": recipe.name or setting.service,
        "hardware": setting.hardware.name,
        "fabric_ip": site.address,
    }


def for_runtime(spec: RankSpec, setting: Setting, site: Site) -> RankSpec:
    """A process sees the node's own paths."""
    if setting.cluster.runtime == "docker":
        return spec
    mounts, mods = spec.mounts, site.storage.layout.mods
    return spec.model_copy(
        update={
            "entrypoint": tuple(on_host(word, mounts) for word in spec.entrypoint or ()),
            "args": tuple(on_host(word, mounts) for word in spec.args),
            "env": {name: on_host(value, mounts) for name, value in spec.env.items()},
            "mods": tuple(mod_on_host(mod, mods) if mods else mod for mod in spec.mods),
            "mounts": tuple(mount.model_copy(update={"container": mount.host}) for mount in mounts),
        }
    )
