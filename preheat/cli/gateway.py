"""`preheat gateway start`, `stop` and `status`."""

from typing import Annotated

from cyclopts import Parameter
from rich.text import Text

from preheat.cli.options import ClusterOption, JsonOption
from preheat.cli.output import command_line, err, out, print_json, print_warning, printable
from preheat.errors import InputError
from preheat.gateway.address import require_gateway
from preheat.gateway.leftover import refuse_a_leftover
from preheat.gateway.status import GatewayStatus, gateway_status
from preheat.gateway.steering import Backend
from preheat.gateway.stopping import GRACE, stop_gateway
from preheat.nodes.fleet import Fleet
from preheat.progress import Progress
from preheat.server.connecting import connect

_STYLES = {"running": "green", "stopped": "dim"}


class Teller:
    """A Report for commands that run no flow. A transfer gets one line, not one for each of its steps."""

    def __init__(self) -> None:
        self._last = ""

    def __call__(self, progress: Progress) -> None:
        if progress.warning:
            print_warning(progress.text)
        elif progress.text != self._last:
            err.print(printable(progress.text), style="dim")
        self._last = progress.text


def start(*, cluster: ClusterOption, json: JsonOption = False) -> None:
    """Start the gateway, and route every service. A changed one is replaced, and no stream is cut."""
    from preheat.rollout.gateway import start_gateway

    with connect(cluster) as fleet:
        started = start_gateway(fleet, Teller())
        found = _status(fleet)
    if json:
        print_json({"started": started, **found.model_dump(mode="json")})
    else:
        out.print(printable(f"The gateway is at {found.url}/v1"))
    _advise(found, cluster)


def stop(
    *,
    cluster: ClusterOption,
    grace: Annotated[float, Parameter(help="Seconds that requests get to finish.")] = GRACE,
    json: JsonOption = False,
) -> None:
    """Stop the gateway until `gateway start` or a deploy. Its keys and routes are kept."""
    if not grace >= 0:
        raise InputError(f"--grace should be 0 or more seconds, not {grace:g}")
    with connect(cluster) as fleet:
        stopped = stop_gateway(fleet, Teller(), grace)
    if json:
        print_json({"stopped": stopped})
    else:
        out.print("The gateway has stopped." if stopped else "The gateway is not running.")


def status(*, cluster: ClusterOption, json: JsonOption = False) -> int:
    """Show the gateway, its models and their requests. It exits with 1 only when its node does not answer."""
    with connect(cluster) as fleet:
        found = _status(fleet)
    if json:
        print_json(found.model_dump(mode="json"))
    else:
        _print(found)
    _advise(found, cluster)
    return int(found.state == "unreachable")


def _status(fleet: Fleet) -> GatewayStatus:
    refuse_a_leftover(fleet)
    require_gateway(fleet)
    found = gateway_status(fleet)
    assert found
    return found


def _print(found: GatewayStatus) -> None:
    state = (found.state, _STYLES.get(found.state, "bold red"))
    out.print(
        Text.assemble((printable(f"{found.url}/v1"), "bold"), "  ", state, printable(f" on {found.node}"))
    )
    if found.state != "unreachable":
        out.print(f"keys: {found.keys}" + ", and it is open to clients with none" * found.open)
    for model in found.models:
        aliases = f" (also {', '.join(model.aliases)})" if model.aliases else ""
        out.print(printable(f"{model.model}{aliases}  {model.in_flight} in flight, {model.held} held"))
        for each in model.backends:
            health = f"  {_health(each)}, {each.in_flight} in flight" if found.state == "running" else ""
            out.print(printable(f"  {each.replica}  {each.url}{health}"))


def _health(backend: Backend) -> str:
    return ("up" if backend.up else "down") if backend.routed else "takes no new requests"


def _advise(found: GatewayStatus, cluster: str) -> None:
    for problem in found.problems:
        print_warning(problem)
    if found.state in ("stopped", "down"):
        err.print(printable(f"Start it with: {command_line(cluster, 'gateway', 'start')}"))
    elif found.state == "running" and not (found.keys or found.open):
        add = command_line(cluster, "keys", "add", "NAME")
        err.print(printable(f"It lets nobody in until you add a key: {add}"))
