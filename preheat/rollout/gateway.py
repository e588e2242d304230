"""Having the gateway in service."""

from __future__ import annotations

from preheat.gateway.address import require_gateway
from preheat.gateway.lifecycle import Lifecycle
from preheat.nodes.fleet import Fleet
from preheat.progress import Report, unreported
from preheat.rollout.routing import route_all
from preheat.state.survey import survey


def start_gateway(fleet: Fleet, report: Report = unreported) -> bool:
    """Start it or bring it up to date, and route every service. Returns whether a proxy was launched."""
    require_gateway(fleet)
    # It connects to the nodes, and only connected ones are asked for keys and for a former gateway.
    survey(fleet, hurried=True)
    launched = ensure_gateway(fleet, report)
    route_all(fleet, report)
    return launched


def ensure_gateway(fleet: Fleet, report: Report = unreported, replace: bool = True) -> bool:
    """Returns whether a proxy was launched, which may then lack routes.

    Without `replace`, one that serves is left as it is, and one that was stopped or never ran stays down.
    """
    if fleet.cluster.gateway is None:
        return False

    def image() -> str:
        from preheat.supply.images.gateway import gateway_image

        return gateway_image(fleet, report, look_up=replace)

    lifecycle = Lifecycle(fleet, image, report)
    return lifecycle.apply() if replace else lifecycle.revive()
