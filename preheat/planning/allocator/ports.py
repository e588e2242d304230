"""The ports that a recipe's ranks listen on, and free ones for them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from preheat.engines import disaggregator_of, engine_named
from preheat.planning.allocation import Allocation, Share, machine_of
from preheat.planning.allocator.room import Claim, Room
from preheat.planning.disaggregation import ROUTER_PORT
from preheat.planning.seating import RENDEZVOUS_SPAN
from preheat.planning.topology import Team, shared_structure
from preheat.spec.cluster import Cluster
from preheat.spec.groups import Disaggregation, Router
from preheat.spec.recipe import Recipe

# Linux gives ports from here on to outgoing connections, so one that is free now may not be at the launch.
_EPHEMERAL = 32768
_LOWEST_SPARE = 10240


@dataclass(frozen=True)
class Want:
    use: str
    seats: Sequence[int]
    """The places, among the service's nodes, of those where it must be free."""
    first: int
    binding: bool
    """No other port will do."""
    span: int = 1

    def block(self, port: int) -> range:
        return range(port, port + self.span)


def wants(recipe: Recipe, cluster: Cluster, teams: Sequence[Team]) -> list[Want]:
    """Behind a gateway no client knows an engine's ports, so none of the recipe's is binding."""
    engine, direct, found, head = engine_named(recipe.engine), not cluster.gateway, [], 0
    table = recipe.disaggregation or Disaggregation()
    if recipe.prefill:
        front, router = shared_structure(recipe).port, disaggregator_of(engine)
        metrics = router.metrics_port_in(recipe.router or Router())
        found.append(Want("router", [0], front or ROUTER_PORT, direct and bool(front)))
        found.append(Want("metrics", [0], metrics or router.metrics_port, direct and bool(metrics)))
    for team in teams:
        seats = range(head, head + team.shape.nodes)
        found += [
            Want("http", [seat], team.port, direct and team.port_given and seat == head) for seat in seats
        ]
        if team.shape.role == "prefill":
            given = table.bootstrap_port != Disaggregation().bootstrap_port
            found.append(Want("bootstrap", [head], table.bootstrap_port, direct and given))
        if engine.has_rendezvous(team.shape):
            span = max(RENDEZVOUS_SPAN, len(seats))
            found.append(
                Want("rendezvous", seats, team.rendezvous_port, direct and team.rendezvous_given, span)
            )
        for flag, port in engine.port_flags(team.shape).items():
            found.append(Want(flag, [head], port, direct and team.shape.flags.has(flag)))
        head = seats.stop
    return found


def binding_ports(wanted: Sequence[Want], seat: int) -> frozenset[int]:
    binding = (want for want in wanted if want.binding and seat in want.seats)
    return frozenset(port for want in binding for port in want.block(want.first))


def holders_of(room: Room, node: str, ports: frozenset[int]) -> list[tuple[Claim, int]]:
    """Each with the first of those ports that it holds on the node's machine."""
    held = ((claim, ports.intersection(share.ports)) for claim, share in room.on_machine(node))
    return [(claim, min(common)) for claim, common in held if common]


def with_ports(
    shares: Sequence[Share], wanted: Sequence[Want], room: Room, kept: Allocation | None
) -> Allocation:
    """A binding port is given even if it is taken: its holder is displaced, or preflight names it."""
    machines = [machine_of(room.cluster, share.node) for share in shares]
    others = [_taken(room, share.node) for share in shares]
    own: defaultdict[object, set[int]] = defaultdict(set)
    chosen: dict[int, int] = {}

    def give(number: int, choices: Iterator[int] | Sequence[int], *, forced: bool = False) -> None:
        want = wanted[number]
        taken = [own[machines[seat]] for seat in want.seats] + [
            others[seat] for seat in want.seats if not forced
        ]
        port = next((each for each in choices if _is_free(want.block(each), taken)), None)
        if port and number not in chosen:
            chosen[number] = port
            for seat in want.seats:
                own[machines[seat]].update(want.block(port))

    for number, want in enumerate(wanted):
        give(number, [want.first] * want.binding, forced=True)
    for number, want in enumerate(wanted):
        before = kept and kept.on(shares[want.seats[0]].node)
        give(number, [before.port_of[want.use]] if before and want.use in before.port_of else [])
    for number, want in enumerate(wanted):
        give(number, _search(want))
        if number not in chosen:
            raise ValueError(f"port: {shares[want.seats[0]].node} has no free port for {want.use}")
    given = [(wanted[number], port) for number, port in sorted(chosen.items())]
    return Allocation(shares=tuple(_holding(share, seat, given) for seat, share in enumerate(shares)))


def _holding(share: Share, seat: int, given: Sequence[tuple[Want, int]]) -> Share:
    here = [(want, port) for want, port in given if seat in want.seats]
    ports = tuple(each for want, port in here for each in want.block(port))
    return share.model_copy(update={"ports": ports, "port_of": {want.use: port for want, port in here}})


def _taken(room: Room, node: str) -> set[int]:
    cluster, machine = room.cluster, machine_of(room.cluster, node)
    taken = {port for _, share in room.on_machine(node) for port in share.ports}
    if cluster.gateway and machine_of(cluster, cluster.gateway_node or "") == machine:
        taken.add(cluster.gateway.port)
    return taken.union(room.listening.get(machine, ()))


def _is_free(block: range, taken: Sequence[Collection[int]]) -> bool:
    return block.stop <= 65536 and not any(port in ports for ports in taken for port in block)


def _search(want: Want) -> Iterator[int]:
    """Upward from the first choice. From one in the ephemeral range, at a place that follows from it."""
    yield want.first
    last = _EPHEMERAL - want.span
    start = want.first if want.first <= last else _LOWEST_SPARE + want.first % (last - _LOWEST_SPARE)
    yield from range(max(start, 1024), last + 1)
    yield from range(_LOWEST_SPARE, start)
