"""`preheat logs`."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter, validators

from preheat.cli.options import ClusterOption, JsonOption, ServiceArgument
from preheat.cli.output import err, print_json, print_warning, printable
from preheat.errors import InputError
from preheat.nodes.fleet import Fleet, together
from preheat.nodes.runtime import runtime_of
from preheat.nodes.units import Unit
from preheat.ranks.saved_logs import LINES_KEPT, saved_logs
from preheat.server.connecting import connect
from preheat.state.api_key import with_keys
from preheat.state.replicas import refuse_a_replica
from preheat.state.status.replica import numbered
from preheat.state.survey import Survey, survey

Count = Annotated[int, Parameter(validator=validators.Number(gte=0))]


@dataclass(frozen=True)
class Source:
    """The rank that wrote a log."""

    node: str
    rank: str
    replica: int
    release: str | None = None
    """A saved log does not say."""
    unit: str | None = None
    """A release that is being moved can run twice on one node."""

    def lead(self, shown: Collection[Source]) -> str:
        """What tells its lines from those of the others."""
        words = [
            f"replica {self.replica}:" if any(each.replica != self.replica for each in shown) else None,
            f"{self.rank} {self.node}",
            self.release if any(each.release != self.release for each in shown) else None,
        ]
        return f"[{' '.join(filter(None, words))}] " if len(shown) > 1 else ""

    def document(self, text: str) -> dict[str, object]:
        return {
            "node": self.node,
            "rank": self.rank,
            "text": text,
            "replica": self.replica,
            "release": self.release,
        }


def logs(
    service: ServiceArgument,
    /,
    *,
    cluster: ClusterOption,
    rank: str | None = None,
    replica: int | None = None,
    release: str | None = None,
    follow: Annotated[bool, Parameter(name=["--follow", "-f"])] = False,
    tail: Annotated[Count, Parameter(name=["--tail", "-n"])] = LINES_KEPT,
    previous: bool = False,
    back: Count = 1,
    json: JsonOption = False,
) -> None:
    """Show the ranks' logs.

    Args:
        rank: One rank, such as 0, decode-0 or router. Default: all of them.
        replica: One replica, from 1. Default: all of them.
        release: One release, by the start of its id, where a new one runs beside the old.
        follow: Keep printing until the ranks end.
        tail: How many of each rank's last lines to show.
        previous: The saved logs of the ranks that were removed last, such as those of a failed deploy.
        back: With --previous: 2 is the set before that, and so on.
    """
    if follow and (json or previous):
        raise InputError("--follow goes with neither --json nor --previous")
    if release and previous:
        raise InputError("--release chooses among running ranks, so it does not go with --previous")
    with connect(cluster) as fleet:
        surveyed = survey(fleet, about=service)
        replicas = _replicas(surveyed, service, replica)
        surveyed = with_keys(fleet, surveyed, service, replicas.values())
        for error in surveyed.unreachable.values():
            print_warning(str(error))
        away = _out_of_reach(surveyed, replicas)
        units = {} if previous else _running(surveyed, replicas, release, away)
        units = {source: units[source] for source in _only(list(units), rank, away)}
        if follow and units:
            _follow(fleet, units, tail)
            return
        if units:
            found = dict(
                zip(units, together(units.values(), lambda unit: _read(fleet, unit, tail)), strict=True)
            )
        else:
            saved = _saved(fleet, surveyed, replicas, back)
            found = {source: _last(saved[source], tail) for source in _only(list(saved), rank, away)}
            if not found:
                far = " that far back" * (back > 1)
                raise _not_found(away, f"{service} has no saved logs{far}")
            if not previous:
                err.print(printable(_why_saved(away)))
    if json:
        print_json({"service": service, "logs": [source.document(text) for source, text in found.items()]})
        return
    for source, text in found.items():
        _print(source.lead(found), text)


def _replicas(surveyed: Survey, service: str, wanted: int | None) -> dict[int, str]:
    if not surveyed.damage_to(service):
        refuse_a_replica(surveyed, surveyed.known(service).service)
    replicas = numbered(surveyed, service)
    if wanted is not None and wanted not in replicas:
        raise InputError(f"there is no replica {wanted}", hint=f"Replicas: {', '.join(map(str, replicas))}.")
    return {number: name for number, name in replicas.items() if wanted in (None, number)}


def _out_of_reach(surveyed: Survey, replicas: Mapping[int, str]) -> list[str]:
    """The nodes that do not answer, and on which the service may have ranks or logs."""
    releases = [release for name in replicas.values() for release in surveyed.state(name).releases]
    own = {node for release in releases for node in release.plan.nodes}
    return [node for node in surveyed.unreachable if node in own or not own]


def _why_saved(away: Sequence[str]) -> str:
    if not away:
        return "No rank is running. These are the saved logs of the last ones."
    return f"{', '.join(away)} cannot be reached, and ranks may be running there. These are saved logs."


def _not_found(away: Sequence[str], message: str, hint: str | None = None) -> InputError:
    """That something is absent is known only if all of the service's nodes answer."""
    if not away:
        return InputError(message, hint=hint)
    return InputError(
        f"the nodes that answer have no such log, and {', '.join(away)} cannot be reached",
        hint="Ranks may still be running there.",
    )


def _running(
    surveyed: Survey, replicas: Mapping[int, str], release: str | None, away: Sequence[str]
) -> dict[Source, Unit]:
    """Of each replica, the older release comes first."""
    units = {
        Source(unit.node, unit.label, number, unit.release, unit.id): unit
        for number, name in replicas.items()
        for unit in sorted(surveyed.units_of(name), key=lambda unit: unit.release)
    }
    chosen = {source: unit for source, unit in units.items() if unit.release.startswith(release or "")}
    if release and not chosen:
        there = ", ".join(sorted({unit.release for unit in units.values()})) or "none"
        raise _not_found(away, f"no rank is of the release {release}", f"Releases with ranks: {there}.")
    return chosen


def _saved(fleet: Fleet, surveyed: Survey, replicas: Mapping[int, str], back: int) -> dict[Source, str]:
    nodes = fleet.nodes(name for name in fleet.cluster.node_names if name not in surveyed.unreachable)
    sets = together(replicas.values(), lambda name: saved_logs(nodes, name, back))
    found = [(number, log) for number, saved in zip(replicas, sets, strict=True) for log in saved]
    # What is left on the screen should be the replica that ended last, such as the one that failed.
    found.sort(key=lambda each: each[1].saved)
    return {Source(log.node, log.rank, number): log.text for number, log in found}


def _only(sources: Sequence[Source], rank: str | None, away: Sequence[str]) -> list[Source]:
    chosen = [source for source in sources if rank in (None, source.rank)]
    if sources and not chosen:
        labels = dict.fromkeys(source.rank for source in sources)
        raise _not_found(away, f"there is no rank {rank}", f"Ranks: {', '.join(labels)}.")
    return chosen


def _read(fleet: Fleet, unit: Unit, tail: int) -> str:
    return runtime_of(fleet.node(unit.node), unit.runtime).log(unit, tail=tail).text


def _last(text: str, tail: int) -> str:
    return "".join(re.findall(r".*\n|.+", text)[-tail:] if tail else [])


def _follow(fleet: Fleet, units: Mapping[Source, Unit], tail: int) -> None:
    def follow(source: Source) -> None:
        unit = units[source]
        runtime = runtime_of(fleet.node(unit.node), unit.runtime)
        chunk = runtime.log(unit, tail=max(tail, 1))
        text, running = chunk.text if tail else "", True
        while True:
            _print(source.lead(units), text)
            if not running:
                return
            time.sleep(0.5)
            running = any(other.running and other.id == unit.id for other in runtime.units())
            chunk = runtime.log(unit, tail=LINES_KEPT, after=chunk.cursor)
            text = chunk.text

    try:
        together(units, follow)
    except KeyboardInterrupt:
        sys.exit(130)  # the usual way to stop following, so it prints no error


def _print(lead: str, text: str) -> None:
    # A progress bar rewrites its line, and only the last state is worth printing.
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in text.removesuffix("\n").split("\n") if text]
    sys.stdout.write("".join(f"{lead}{printable(line)}\n" for line in lines))
    sys.stdout.flush()
