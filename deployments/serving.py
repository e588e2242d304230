"""What `preheat serve` does."""

from __future__ import annotations

import shlex
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from preheat.blocks.saving import register_blocks, save_if_file_changed
from preheat.blocks.upgrading import upgrade_blocks
from preheat.deployments.choices import choices_of
from preheat.deployments.definitions import definitions
from preheat.deployments.listener import Listener
from preheat.deployments.monitoring.exporter import Exporter
from preheat.deployments.notifications import notifications
from preheat.deployments.outages import ServerWatch
from preheat.deployments.registration import Registered, clear_backlog, register, retire_others, trigger_of
from preheat.deployments.runner import PatientRunner
from preheat.deployments.services import Listed, listed_services
from preheat.deployments.watchdog.cluster import Watchdog
from preheat.deployments.webhook import Watched
from preheat.errors import InputError, PreheatError
from preheat.server.api import Server
from preheat.server.automations import keep_automations, zombie_automation
from preheat.server.runs import FORMS, create_run, is_paused
from preheat.spec.serve_file import ServeFile

_REFRESH_S = 60
Say = Callable[[str], None]


def keep_serving(server: Server, given: ServeFile | None, path: Path, say: Say) -> None:
    """Without a file, what an earlier file registered is left as it is."""
    config = given or ServeFile()
    services = listed_services(config, path)
    _check_pool(server, config)
    listener = Listener(config.webhook) if config.webhook else None
    exporter = Exporter(config.metrics, services, path, say) if config.metrics else None
    watched: list[Watched] = []

    def set_up() -> list[Registered]:
        """At the start, and again if the server comes back with an empty database."""
        deployments = _register(server, config, services, say, retiring=given is not None)
        ids = {(each.definition.flow_name, each.definition.name): each.id for each in deployments}
        for each in (ids["supervise", listed.label] for listed in services):
            if not is_paused(server.request("GET", f"/deployments/{each}")):
                create_run(server, each)
        watched[:] = [Watched(s.service, s.image, ids["watch", s.label]) for s in services if s.entry.watch]
        return deployments

    watch = ServerWatch(server, set_up, say)
    if listener:
        listener.start(server, watched)
        say(f"The webhook listens at {listener.url}. Its token is in {listener.token_source}.")
    if exporter:
        exporter.start()
        say(f"Prometheus can scrape {exporter.url}.")
    threading.Thread(target=_refresh_forms, args=(server, config, services), daemon=True).start()
    ready = f"Serving {len(watch.deployments)} deployments at {server.ui_url}/deployments"
    if config.work_pool:
        _idle(watch, lambda: say(f"{ready}. The workers of the pool {config.work_pool} execute their runs."))
    else:
        _execute(server, watch, config, services, say, ready)
    if exporter:
        exporter.close()
    if watch.failure:
        raise watch.failure


def _register(
    server: Server, config: ServeFile, services: Sequence[Listed], say: Say, *, retiring: bool
) -> list[Registered]:
    prefix = f"preheat {config.name}: "
    automations = list(notifications(server, config, prefix))
    register_blocks()
    for name, cluster in {each.cluster_ref: each.cluster for each in services if each.stores_cluster}.items():
        if save_if_file_changed(name, cluster):
            say(f"Stored the cluster block {name}")
    choices = choices_of(server, services)
    clusters = [each.cluster.name for each in services]
    deployments = [
        register(server, config, each, choices, clusters) for each in definitions(config, services)
    ]
    for deployment in deployments:
        full_name = f"{deployment.definition.flow_name}/{deployment.definition.name}"
        clear_backlog(server, deployment)
        if deployment.changed and deployment.definition.name != FORMS:
            say(f"Registered {full_name}")
        if deployment.definition.trigger:
            automations.append(trigger_of(deployment, f"{prefix}{deployment.definition.name} on a push"))
    keep_automations(server, [zombie_automation(), *automations], owning=prefix if retiring else None)
    for name in retire_others(server, config, deployments) if retiring else ():
        say(f"Removed {name}, which the file no longer asks for. Nothing was stopped.")
    return deployments


def _check_pool(server: Server, config: ServeFile) -> None:
    if config.work_pool and not server.request("GET", f"/work_pools/{quote(config.work_pool, safe='')}"):
        raise InputError(
            f"work_pool: the server has no pool called {config.work_pool}",
            hint=f"Make it with `prefect work-pool create --type process {shlex.quote(config.work_pool)}`.",
        )


def _refresh_forms(server: Server, config: ServeFile, services: Sequence[Listed]) -> None:
    """New blocks and services reach the dropdowns without a restart."""
    offered = None
    while True:
        time.sleep(_REFRESH_S)
        with suppress(PreheatError):
            upgrade_blocks(server)
        with suppress(PreheatError):
            choices = choices_of(server, services)
            for definition in definitions(config, ()) if choices != offered else ():
                register(server, config, definition, choices, [each.cluster.name for each in services])
            offered = choices


def _execute(
    server: Server, watch: ServerWatch, config: ServeFile, services: Sequence[Listed], say: Say, ready: str
) -> None:
    runner = PatientRunner([(each.id, each.definition.name) for each in watch.deployments], config.run_limit)
    watch.start(runner, _end_as_on_sigterm)
    refs = dict.fromkeys(each.cluster_ref for each in services)
    clusters = ([each for each in services if each.cluster_ref == ref] for ref in refs)
    watchdogs = [Watchdog(server, listed, config.timezone, runner.takes_runs, say) for listed in clusters]
    for watchdog in watchdogs:
        watchdog.start()
    try:
        runner.run(lambda: say(ready))
    except Exception:
        # The usual cause is that the server went as the runner started, which this says in one line.
        server.request("GET", "/health")
        raise
    finally:
        for watchdog in watchdogs:
            watchdog.close()


def _idle(watch: ServerWatch, announce: Callable[[], None]) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        watch.start(None, _end_as_on_sigterm)
        announce()
        threading.Event().wait()


def _end_as_on_sigterm() -> None:
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
