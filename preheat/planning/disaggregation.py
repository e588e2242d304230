"""What prefill/decode serving adds: each group's transfer flags, and the router in front."""

from __future__ import annotations

from collections.abc import Sequence

from preheat.engines import disaggregator_of
from preheat.engines.disaggregation import RouterSeat, Worker
from preheat.planning.environment import resolved
from preheat.planning.plan import ContainerOptions, RankSpec
from preheat.planning.ranks import Setting, fields_of, for_runtime, url_of
from preheat.planning.seating import Ports, Seated
from preheat.secrets import API_KEY
from preheat.spec.flags import Flags
from preheat.spec.groups import Disaggregation, Router
from preheat.spec.values import Env, Reference

ROUTER_PORT = 8000


def transfer_flags(setting: Setting, group: Seated) -> Flags:
    """The group's flags, with any that its role adds."""
    shape, table = group.team.shape, setting.recipe.disaggregation or Disaggregation()
    if shape.role == "serve":
        return shape.flags
    return disaggregator_of(setting.engine).transfer_flags(_worker(group), shape.flags, table)


def router_rank(setting: Setting, groups: Sequence[Seated], ports: Ports, port: int) -> RankSpec:
    router, site = setting.recipe.router or Router(), groups[0].sites[0]
    seat = RouterSeat(
        table=router,
        workers=tuple(map(_worker, groups)),
        host=setting.host,
        port=port,
        key_env=API_KEY if setting.key_secret else None,
        take_port=lambda wanted: ports.take(site.node, wanted, use="metrics"),
    )
    launch = disaggregator_of(setting.engine).router(seat)
    env: Env = {"PYTHONUNBUFFERED": "1", "HF_HUB_OFFLINE": "1", **setting.cluster.env, **router.env}
    env["HF_HOME"] = site.storage.hf_home
    if setting.key_secret:
        env[API_KEY] = Reference(secret=setting.key_secret)
    own = {"host": setting.host, "port": port, "node_rank": 0, "head_ip": site.address}
    environment = resolved(env, fields_of(setting, site) | own, setting.engine.name)
    spec = RankSpec(
        node=site.node.name,
        role="router",
        rank=0,
        image=setting.image,
        entrypoint=launch.entrypoint,
        args=launch.args,
        env=environment.plain,
        secret_env=environment.secret,
        # It loads the tokenizer from the path that the workers report.
        mounts=tuple(mount for mount in site.storage.mounts if mount.kind != "jit"),
        options=ContainerOptions(
            user=setting.recipe.docker.user or setting.cluster.docker.user,
            ulimits=dict(setting.hardware.ulimits),
        ),
        url=url_of(setting.host, port),
        health_path=launch.health_path,
        ports=launch.ports,
    )
    return for_runtime(spec, setting, site)


def _worker(group: Seated) -> Worker:
    role, url = group.team.shape.role, url_of(group.sites[0].address, group.ports[0])
    return Worker(group.team.name or role, role, url, group.bootstrap_port)
