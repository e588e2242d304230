"""Where the gateway sends a record's requests. Without a gateway, nothing here does anything."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum, auto
from urllib.parse import urlsplit

from pydantic import SecretStr

from preheat.errors import Interrupted, LeaseLost, PreheatError
from preheat.gateway.steering import Backend, Route, Steering
from preheat.nodes.fleet import Fleet, in_background
from preheat.planning.allocation import machine_of
from preheat.planning.listening import is_loopback
from preheat.planning.plan import Api
from preheat.progress import Progress, Report
from preheat.spec.cluster import Cluster
from preheat.state.api_key import with_keys
from preheat.state.hold import Hold
from preheat.state.records import Release, ServiceState
from preheat.state.release_secrets import secret_of
from preheat.state.survey import Survey, survey

# A controller that is killed before it has written its journal must not keep requests waiting.
_PAUSE_S = 10.0
_RENEW_EVERY_S = 2.0


class Traffic(Enum):
    SERVE = auto()
    HOLD = auto()
    NONE = auto()
    """The gateway does not know the record's model."""


def traffic_for(states: Mapping[str, ServiceState], name: str) -> Traffic | None:
    """None during an undo: only the run at work knows whose ranks answer at the address."""
    if name not in states or not states[name].serving:
        return Traffic.NONE
    switches = [
        state.journal
        for state in states.values()
        if state.journal and (name in state.to_restore or (state.service == name and not state.beside))
    ]
    if not switches:
        return Traffic.SERVE
    return None if all(journal.undoing for journal in switches) else Traffic.HOLD


def steer(fleet: Fleet, state: ServiceState, traffic: Traffic | None) -> None:
    release = state.current
    if traffic is None or not fleet.cluster.gateway:
        return
    if traffic is Traffic.NONE or release is None:
        Steering(fleet).remove(state.service, state.seq)
        return
    plan, api = release.plan, release.plan.api
    if traffic is Traffic.SERVE and not _is_within_reach(fleet.cluster, api):
        # Another engine may have that port on the gateway's own loopback.
        Steering(fleet).remove(state.service, state.seq)
        raise PreheatError("it listens only on its own loopback; deploy it again", node=api.node)
    secret = api.key_secret if traffic is Traffic.SERVE else None
    wanted = Route(
        replica=state.service,
        service=release.replica_of or state.service,
        seq=state.seq,
        release=release.id,
        model=api.model,
        aliases=release.recipe.recipe.aliases,
        url=api.url if api.node == fleet.cluster.gateway_node else api.endpoint,
        health_path=plan.api_rank.health_path,
        key=SecretStr(secret_of(plan, secret, fleet.secrets, release.credentials)) if secret else None,
        held=traffic is Traffic.HOLD,
        peers=tuple(each.fabric_ip for each in plan.layouts if each.fabric_ip and each.node != api.node),
    )
    Steering(fleet).put(wanted)


def _is_within_reach(cluster: Cluster, api: Api) -> bool:
    together = machine_of(cluster, api.node) == machine_of(cluster, str(cluster.gateway_node))
    return together or not is_loopback(urlsplit(api.endpoint).hostname or "")


def try_to_steer(fleet: Fleet, state: ServiceState, traffic: Traffic | None, report: Report) -> bool:
    """A gateway that is out of reach must not keep a service down. Supervision steers it later."""
    return tolerating(
        lambda: steer(fleet, state, traffic),
        f"the gateway's route for {state.service} could not be set",
        report,
    )


def tolerating(work: Callable[[], object], failure: str, report: Report) -> bool:
    try:
        work()
    except (Interrupted, LeaseLost):
        raise
    except PreheatError as error:
        report(Progress(f"{failure}: {error}", warning=True))
        return False
    return True


def route(hold: Hold, names: Sequence[str], report: Report, *, vital: bool = False) -> bool:
    """For records whose switches have ended: their releases have passed the gates, or are stopped."""
    return _steer_held(hold, names, Traffic.SERVE, report, vital)


def route_ungated(hold: Hold, releases: Sequence[Release], report: Report) -> None:
    """Nobody may be left to gate them again. They passed before, and the gateway waits for their health."""
    # On a node that is out of reach, the failed ranks may still answer at the address.
    plans = (each.plan for each in releases if not any(map(hold.trouble_with, each.plan.nodes)))
    route(hold, [plan.service for plan in plans], report)


def hold_requests(hold: Hold, releases: Sequence[Release], report: Report, *, vital: bool = False) -> None:
    _steer_held(hold, [each.plan.service for each in releases], Traffic.HOLD, report, vital)


def _steer_held(hold: Hold, names: Sequence[str], traffic: Traffic, report: Report, vital: bool) -> bool:
    done = True
    for state in map(hold.state, dict.fromkeys(names)):
        wanted = traffic if state.serving else Traffic.NONE
        if vital:
            steer(hold.fleet, state, wanted)
        else:
            done &= try_to_steer(hold.fleet, state, wanted, report)
    return done


def backends_of(fleet: Fleet, name: str) -> list[Backend]:
    """What a running gateway knows of a record. Nothing, if its clients do not come through one."""
    return [each for each in Steering(fleet).backends() if each.replica == name]


def route_all(fleet: Fleet, report: Report, surveyed: Survey | None = None) -> None:
    """It needs no lease: the gateway ignores a route from an older record than the one that it has."""
    if not fleet.cluster.gateway:
        return
    surveyed = surveyed or survey(fleet, hurried=True)
    states = with_keys(fleet, surveyed, "", surveyed.states).states
    for state in (*surveyed.removed.values(), *states.values()):
        try_to_steer(fleet, state, traffic_for(surveyed.states, state.service), report)


@contextlib.contextmanager
def paused(fleet: Fleet, names: Sequence[str]) -> Iterator[None]:
    """New requests for these records wait, or go to other replicas, until a little after the block ends."""
    if not (fleet.cluster.gateway and names):
        yield
        return
    steering, ended = Steering(fleet), threading.Event()

    def pause() -> None:
        for name in names:
            steering.pause(name, _PAUSE_S)

    pause()
    renewing = in_background(functools.partial(_repeat, pause, ended))
    try:
        yield
    finally:
        ended.set()
    renewing.result()


def _repeat(work: Callable[[], None], ended: threading.Event) -> None:
    while not ended.wait(_RENEW_EVERY_S):
        work()
