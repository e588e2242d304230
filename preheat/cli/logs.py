"""`preheat logs`."""

import re
import sys
import time
from collections.abc import Sequence
from typing import Annotated, TypeVar

from cyclopts import Parameter, validators

from preheat.cli.options import ClusterOption, JsonOption, ServiceArgument
from preheat.cli.output import err, print_json, print_warning, printable
from preheat.errors import InputError
from preheat.nodes.fleet import Fleet, together
from preheat.nodes.runtime import runtime_of
from preheat.nodes.units import Unit
from preheat.ranks.saved_logs import LINES_KEPT, RankLog, saved_logs
from preheat.server.connecting import connect
from preheat.state.api_key import with_keys
from preheat.state.survey import survey

Ranked = TypeVar("Ranked", RankLog, Unit)
Count = Annotated[int, Parameter(validator=validators.Number(gte=0))]


def logs(
    service: ServiceArgument,
    /,
    *,
    cluster: ClusterOption,
    rank: str | None = None,
    follow: Annotated[bool, Parameter(name=["--follow", "-f"])] = False,
    tail: Annotated[Count, Parameter(name=["--tail", "-n"])] = LINES_KEPT,
    previous: bool = False,
    back: Count = 1,
    json: JsonOption = False,
) -> None:
    """Show the ranks' logs.

    Args:
        rank: One rank, such as 0, decode-0 or router. Default: all of them.
        follow: Keep printing until the ranks end.
        tail: How many of each rank's last lines to show.
        previous: The saved logs of the ranks that were removed last, such as those of a failed deploy.
        back: With --previous: 2 is the set before that, and so on.
    """
    if follow and (json or previous):
        raise InputError("--follow goes with neither --json nor --previous")
    with connect(cluster) as fleet:
        surveyed = with_keys(fleet, survey(fleet, about=service), service)
        if not surveyed.damage_to(service):
            surveyed.known(service)
        for error in surveyed.unreachable.values():
            print_warning(str(error))
        units = [] if previous else _only(surveyed.units_of(service), rank)
        if follow and units:
            _follow(fleet, units, tail)
            return
        if units:
            found = together(units, lambda unit: _read(fleet, unit, tail))
        else:
            nodes = fleet.nodes(name for name in fleet.cluster.node_names if name not in surveyed.unreachable)
            found = [_last(log, tail) for log in _only(saved_logs(nodes, service, back), rank)]
            if not found:
                raise InputError(f"{service} has no saved logs{' that far back' if back > 1 else ''}")
            if not previous:
                err.print("No rank is running. These are the saved logs of the last ones.")
    if json:
        print_json({"service": service, "logs": [log.model_dump() for log in found]})
        return
    for log in found:
        _print(log, labelled=len(found) > 1)


def _only(items: Sequence[Ranked], rank: str | None) -> list[Ranked]:
    labelled = [(item.label if isinstance(item, Unit) else item.rank, item) for item in items]
    chosen = [item for label, item in labelled if rank in (None, label)]
    if items and not chosen:
        raise InputError(
            f"there is no rank {rank}", hint=f"Ranks: {', '.join(label for label, _ in labelled)}."
        )
    return chosen


def _read(fleet: Fleet, unit: Unit, tail: int) -> RankLog:
    text = runtime_of(fleet.node(unit.node), unit.runtime).log(unit, tail=tail).text
    return RankLog(node=unit.node, rank=unit.label, text=text)


def _last(log: RankLog, tail: int) -> RankLog:
    return log.model_copy(update={"text": "".join(re.findall(r".*\n|.+", log.text)[-tail:] if tail else [])})


def _follow(fleet: Fleet, units: Sequence[Unit], tail: int) -> None:
    def follow(unit: Unit) -> None:
        runtime = runtime_of(fleet.node(unit.node), unit.runtime)
        chunk = runtime.log(unit, tail=max(tail, 1))
        text, running = chunk.text if tail else "", True
        while True:
            _print(RankLog(node=unit.node, rank=unit.label, text=text), labelled=len(units) > 1)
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


def _print(log: RankLog, labelled: bool) -> None:
    lead = f"[{log.rank} {log.node}] " if labelled else ""
    # A progress bar rewrites its line, and only the last state is worth printing.
    lines = [
        line.rstrip("\r").rpartition("\r")[2] for line in log.text.removesuffix("\n").split("\n") if log.text
    ]
    sys.stdout.write("".join(f"{lead}{printable(line)}\n" for line in lines))
    sys.stdout.flush()
