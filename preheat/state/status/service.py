"""A service, as the sum of its replicas."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from shlex import quote

from preheat.planning.names import image_tag
from preheat.progress import gpus_in_words
from preheat.record import Record
from preheat.spec.sources.store import Origin
from preheat.state.condition import Assessment, Condition
from preheat.state.lease import Holder
from preheat.state.load import Load
from preheat.state.replicas import out_of_step, wanted_replicas
from preheat.state.status.replica import RankStatus, ReplicaStatus, numbered, replica_status
from preheat.state.survey import Survey


class ServiceStatus(Record):
    service: str
    state: str
    """A value of `Condition`."""
    detail: str | None = None
    endpoint: str | None = None
    """As clients reach it: the gateway's URL, where there is one."""
    engine_endpoint: str | None = None
    """The first replica's own."""
    model: str | None = None
    aliases: tuple[str, ...] = ()
    release: str | None = None
    image: str | None = None
    image_digest: str | None = None
    origins: tuple[Origin, ...] = ()
    """The commits of the sources that its recipe and mods came from."""
    hardware: str | None = None
    ranks: tuple[RankStatus, ...]
    """Of all its replicas."""
    replicas: tuple[ReplicaStatus, ...] = ()
    replicas_wanted: int = 0
    stale: bool = False
    """A node that did not answer may hold a newer record."""
    engine: str | None = None
    model_title: str | None = None
    """`model`, with the model's own name where requests must call it something else."""
    image_tag: str | None = None
    """`image` without its registry and folders."""
    nodes: tuple[str, ...] = ()
    """Of the ranks that it should have."""
    gpus: dict[str, tuple[int, ...] | None] = {}  # noqa: RUF012
    """By node. None is all that the node has."""
    load: Load | None = None
    """None unless it was asked for, and some rank runs or some request waits."""


def shown_replicas(surveyed: Survey, service: str) -> dict[int, str]:
    """One that was scaled away is left out, once nothing of it remains."""
    wanted = {service, *wanted_replicas(surveyed, service)}
    return {
        number: name
        for number, name in numbered(surveyed, service).items()
        for state in [surveyed.state(name)]
        if name in wanted or state.serving or state.pending or state.unstopped or surveyed.units_of(name)
    }


def service_status(
    surveyed: Survey, found: Mapping[int, Assessment], gateway_url: str | None = None
) -> ServiceStatus:
    """`found` is by the replicas' numbers."""
    service, release = found[1].state.service, found[1].release
    replicas = [replica_status(surveyed, number, each) for number, each in found.items()]
    wanted = len(wanted_replicas(surveyed, service))
    state, detail = _overall(
        service, replicas, wanted, surveyed.holder_of(service), in_step=not out_of_step(surveyed, service)
    )
    own = release.plan.api.endpoint if release else None
    model = release.plan.api.model if release else None
    aliases = release.recipe.recipe.aliases if release and gateway_url else ()
    image = release.pins.image.reference if release and release.pins.image else None
    gpus = gpus_by_node([rank for replica in replicas for rank in replica.ranks])
    return ServiceStatus(
        service=service,
        state=str(state),
        detail=detail,
        endpoint=own and (gateway_url or own),
        engine_endpoint=own,
        model=model,
        aliases=tuple(name for name in aliases if name != model),
        release=release.id if release else None,
        image=image,
        image_digest=release.image_digest if release else None,
        origins=release.recipe.origins if release else (),
        hardware=release.plan.hardware if release else None,
        ranks=tuple(rank for replica in replicas for rank in replica.ranks),
        replicas=tuple(replicas),
        replicas_wanted=wanted,
        stale=any(surveyed.may_be_stale(each.state.service) for each in found.values()),
        engine=release.plan.engine if release else None,
        model_title=release.plan.model_title if release else None,
        image_tag=image and image_tag(image),
        nodes=tuple(gpus),
        gpus=gpus,
    )


def gpus_by_node(ranks: Sequence[RankStatus]) -> dict[str, tuple[int, ...] | None]:
    taken: dict[str, list[tuple[int, ...] | None]] = {}
    for rank in (rank for rank in ranks if not rank.leftover):
        taken.setdefault(rank.node, []).append(rank.gpus)
    return {
        node: None if None in each else tuple(sorted({gpu for gpus in each for gpu in gpus or ()}))
        for node, each in taken.items()
    }


def places_in_words(service: ServiceStatus) -> str:
    """`n1 (GPUs 0,1), n2`. A node that it has whole is only named."""
    return ", ".join(
        f"{node} ({gpus_in_words(gpus)})" if gpus else node for node, gpus in service.gpus.items()
    )


def _overall(
    service: str, replicas: Sequence[ReplicaStatus], wanted: int, holder: Holder | None, in_step: bool
) -> tuple[str, str | None]:
    first = replicas[0]
    if len(replicas) == 1 or first.state == Condition.DAMAGED:
        return first.state, first.detail
    states = {each.state for each in replicas}
    if holder and (Condition.CHANGING in states or not in_step):
        return Condition.CHANGING, f"by {holder}"
    if Condition.INTERRUPTED in states:
        return Condition.INTERRUPTED, _told(
            [each for each in replicas if each.state == Condition.INTERRUPTED]
        )
    if not wanted:
        if first.state != Condition.STOPPED:
            return first.state, first.detail
        return Condition.STOPPING, "some of its replicas have yet to be stopped"
    failing = [each for each in replicas if each.replica <= wanted and not each.serving]
    if len(failing) == wanted:
        return (first.state if len(states) == 1 else Condition.DOWN), _told(failing)
    if failing:
        return Condition.DEGRADED, _told(failing)
    if not in_step:
        settle = f"`preheat start {quote(service)}` settles it"
        return Condition.INTERRUPTED, f"a change did not reach every replica; {settle}"
    return Condition.SERVING, None


def _told(replicas: Sequence[ReplicaStatus]) -> str:
    return "; ".join(f"replica {each.replica}: {each.detail or 'it is not started'}" for each in replicas)
