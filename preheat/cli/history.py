"""`preheat history`."""

import time

from preheat.cli.options import ClusterOption, JsonOption, ServiceArgument
from preheat.cli.output import print_json, print_warning
from preheat.cli.wrapping import print_wrapped
from preheat.progress import human_seconds
from preheat.server import connecting
from preheat.state.differences import API_KEY_ENTRY
from preheat.state.records import Event
from preheat.state.status.history import History, ReplicaEvent


def history(service: ServiceArgument, /, *, cluster: ClusterOption, json: JsonOption = False) -> None:
    """Show what has happened to a service and what each release changed, oldest first."""
    found = connecting.history(service, cluster)
    if found.stale:
        print_warning("a node that did not answer may hold a newer record, so this may be out of date")
    if json:
        print_json(found.model_dump(mode="json"))
    else:
        show(found)


def show(found: History) -> None:
    marked = any(event.replica > 1 for event in found.events)
    first = next((event for event in found.events if event.is_success), None)
    for number, event in enumerate(found.events):
        print_wrapped(_heading(event, found), "bold", hanging=4)
        print_wrapped(_circumstances(event, marked), "dim", indent=2, hanging=2)
        changes = _changes(event, found.events[:number]) or (_contents(event) if event is first else [])
        for line in (*changes, *filter(None, [event.message])):
            print_wrapped(line, indent=2, hanging=4)
    for digest, why in found.rejected.items():
        print_wrapped(f"rejected {digest}", "bold")
        print_wrapped(why.reason, indent=2, hanging=4)


def _what(event: Event) -> str:
    outcome = event.outcome.replace("_", " ")
    if not event.action:
        return outcome
    return f"{event.action} failed" + ("" if outcome == "failed" else f", {outcome}")


def _heading(event: Event, found: History) -> str:
    role = {found.previous: "previous", found.current: "current"}.get(event.release or "", "")
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event.at))
    return f"{when}  {_what(event):<26}  {event.release or ''} {role}".rstrip()


def _circumstances(event: ReplicaEvent, marked: bool) -> str:
    parts = [
        f"replica {event.replica}" if marked else "",
        (event.image_digest or "")[:19],
        f"{'found ' * (event.outcome in ('crashed', 'unreachable'))}by {event.by}",
        f"down {'at least ' * (not event.downtime_exact)}{human_seconds(event.downtime_s)}"
        if event.downtime_s
        else "",
    ]
    return ", ".join(filter(None, parts))


def _changes(event: ReplicaEvent, earlier: tuple[ReplicaEvent, ...]) -> list[str]:
    """A replica that follows the first does not repeat what that one has told."""
    leader = next((each for each in reversed(earlier) if each.replica == 1 and each.is_success), None)
    told = leader.changes if leader and event.replica > 1 and leader.release == event.release else ()
    own = (each for each in event.changes if each not in told)
    lines = [str(each) for each in own if not (event.key_change and each.what == API_KEY_ENTRY)]
    return [*lines, *([f"API key {event.key_change}"] if event.key_change else [])]


def _contents(event: ReplicaEvent) -> list[str]:
    """The oldest release has none before it to differ from."""
    return [f"{what}: {value}" for what, value in (("image", event.image), ("model", event.model)) if value]
