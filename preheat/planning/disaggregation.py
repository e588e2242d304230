"""What prefill/decode serving adds: each group's transfer flags, and the router in front."""

from __future__ import annotations

from collections.abc import Sequence

from preheat.engines.protocol import BOOT_SECONDS, size
from preheat.planning.environment import resolved
from preheat.planning.plan import ContainerOptions, RankSpec
from preheat.planning.ranks import Setting, fields_of, for_runtime, url_of
from preheat.planning.seating import Ports, Seated
from preheat.secrets import API_KEY
from preheat.spec.flags import Flag, Flags
from preheat.spec.groups import Disaggregation, Router
from preheat.spec.values import Env, Reference

ROUTER_PORT = 8000
_METRICS_PORT = 29000
_ROUTER_OWNED = ("prefill", "decode", "worker-urls", "host", "port", "api-key")
# The router takes its key only as a flag. Added inside the process, it never shows in a process list.
_WITH_KEY = (
    "import os, runpy, sys; module = sys.argv.pop(1); "
    f'sys.argv.append("--api-key=" + os.environ["{API_KEY}"]); runpy.run_module(module, run_name="__main__")'
)


def transfer_flags(setting: Setting, group: Seated) -> Flags:
    """The group's flags. Copies of the transfer flags in `args` follow the rule for structural flags."""
    shape, table = group.team.shape, setting.recipe.disaggregation or Disaggregation()
    if shape.role == "serve":
        return shape.flags
    flags = shape.flags
    wanted = {"mode": shape.role, "transfer-backend": table.transfer_backend, "ib-device": table.ib_device}
    for name, value in wanted.items():
        copy = flags.value(f"disaggregation-{name}")
        stated = name == "mode" or name.replace("-", "_") in table.model_fields_set
        if copy and stated and value and copy != value:
            raise ValueError(
                f"{group.team.name}: args: --disaggregation-{name} says {copy}, not {value}; remove it"
            )
        if value:
            flags = flags.with_default(f"--disaggregation-{name}", value)
    if flags.has("disaggregation-bootstrap-port"):
        raise ValueError("args: set bootstrap_port in [disaggregation], not --disaggregation-bootstrap-port")
    if group.bootstrap_port:
        flags = flags.with_default("--disaggregation-bootstrap-port", str(group.bootstrap_port))
    return flags


def router_rank(setting: Setting, groups: Sequence[Seated], ports: Ports, port: int) -> RankSpec:
    router, site = setting.recipe.router or Router(), groups[0].sites[0]
    flags = Flags.parse(router.args).without("pd-disaggregation")
    for flag in flags.named(*_ROUTER_OWNED):
        raise ValueError(f"router.args: remove {flag.spelling}; preheat sets it")
    metrics_port = ports.take(site.node, size(flags, "prometheus-port", _METRICS_PORT))
    flags = (
        flags.overridden([Flag("--prometheus-port", (str(metrics_port),))])
        .with_default("--prometheus-host", setting.host)
        # At its default level it logs two lines for every request.
        .with_default("--log-level", "warn")
        .with_default("--worker-startup-timeout-secs", BOOT_SECONDS)
    )
    workers = [word for group in groups for word in _worker_words(group)]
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
        entrypoint=_with_key(router.entrypoint) if setting.key_secret else router.entrypoint,
        args=("--pd-disaggregation", *workers, "--host", setting.host, "--port", str(port), *flags.words),
        env=environment.plain,
        secret_env=environment.secret,
        # It loads the tokenizer from the path that the workers report.
        mounts=tuple(mount for mount in site.storage.mounts if mount.kind != "jit"),
        options=ContainerOptions(
            user=setting.recipe.docker.user or setting.cluster.docker.user,
            ulimits=dict(setting.hardware.ulimits),
        ),
        url=url_of(setting.host, port),
        # Its /health is 200 with no worker at all.
        health_path="/readiness",
        ports=(port, metrics_port),
    )
    return for_runtime(spec, setting, site)


def _worker_words(group: Seated) -> list[str]:
    bootstrap = [str(group.bootstrap_port)] if group.bootstrap_port else []
    return [f"--{group.team.shape.role}", url_of(group.sites[0].address, group.ports[0]), *bootstrap]


def _with_key(command: tuple[str, ...]) -> tuple[str, ...]:
    if len(command) < 3 or command[1] != "-m":
        raise ValueError('router.entrypoint: with an API key it must have the form ["python3", "-m", MODULE]')
    return (command[0], "-c", _WITH_KEY, *command[2:])
