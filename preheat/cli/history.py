"""`preheat history`."""

import time

from preheat.cli.options import ClusterOption, JsonOption, ServiceArgument
from preheat.cli.output import out, print_json, print_warning, printable
from preheat.progress import human_seconds
from preheat.server import connecting
from preheat.state.records import Event
from preheat.state.status.history import History, ReplicaEvent


def history(service: ServiceArgument, /, *, cluster: ClusterOption, json: JsonOption = False) -> None:
    """Show what has happened to a service, oldest first, and the digests that it has rejected."""
    found = connecting.history(service, cluster)
    if found.stale:
        print_warning("a node that did not answer may hold a newer record, so this may be out of date")
    if json:
        print_json(found.model_dump(mode="json"))
        return
    marked = any(event.replica > 1 for event in found.events)
    for event in found.events:
        out.print(printable(_line(event, found, marked)))
    for digest, why in found.rejected.items():
        out.print(printable(f"rejected {digest}: {why.reason}"))


def _what(event: Event) -> str:
    outcome = event.outcome.replace("_", " ")
    if not event.action:
        return outcome
    return f"{event.action} failed" + ("" if outcome == "failed" else f", {outcome}")


def _line(event: ReplicaEvent, found: History, marked: bool) -> str:
    roles = {found.previous: "previous", found.current: "current"}
    parts = [
        time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event.at)),
        f"replica {event.replica}" if marked else "",
        f"{_what(event):<26}",
        f"{event.release or '':<20} {roles.get(event.release or '', ''):<8}",
        (event.image_digest or "")[:19],
        f"{'found ' * (event.outcome in ('crashed', 'unreachable'))}by {event.by}",
        f"down {'at least ' * (not event.downtime_exact)}{human_seconds(event.downtime_s)}"
        if event.downtime_s
        else "",
        f"API key {event.key_change}" if event.key_change else "",
    ]
    return "  ".join(filter(None, parts)) + (f"\n    {event.message}" if event.message else "")
