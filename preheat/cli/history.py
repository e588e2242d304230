"""`preheat history`."""

import time

from preheat.cli.options import ClusterOption, JsonOption, ServiceArgument
from preheat.cli.output import out, print_json, printable
from preheat.progress import human_seconds
from preheat.server.connecting import connect
from preheat.state.records import Event, ServiceState
from preheat.state.survey import survey


def history(service: ServiceArgument, /, *, cluster: ClusterOption, json: JsonOption = False) -> None:
    """Show what has happened to a service, oldest first, and the digests that it has rejected."""
    with connect(cluster) as fleet:
        state = survey(fleet).known(service)
    if json:
        print_json(
            {
                "service": service,
                "current": state.current.id if state.current else None,
                "previous": state.previous.id if state.previous else None,
                "events": [event.model_dump(mode="json") for event in state.history],
                "rejected": {digest: why.model_dump(mode="json") for digest, why in state.rejected.items()},
            }
        )
        return
    for event in state.history:
        out.print(printable(_line(event, state)))
    for digest, why in state.rejected.items():
        out.print(printable(f"rejected {digest}: {why.reason}"))


def _what(event: Event) -> str:
    outcome = event.outcome.replace("_", " ")
    if not event.action:
        return outcome
    return f"{event.action} failed" + ("" if outcome == "failed" else f", {outcome}")


def _line(event: Event, state: ServiceState) -> str:
    roles = {
        release.id: role
        for role, release in (("previous", state.previous), ("current", state.current))
        if release
    }
    parts = [
        time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event.at)),
        f"{_what(event):<26}",
        f"{event.release or '':<20} {roles.get(event.release or '', ''):<8}",
        (event.image_digest or "")[:19],
        f"by {event.by}",
        f"down {human_seconds(event.downtime_s)}" if event.downtime_s else "",
    ]
    return "  ".join(filter(None, parts)) + (f"\n    {event.message}" if event.message else "")
