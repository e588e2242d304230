"""`preheat status`."""

from preheat.cli.options import ClusterOption, JsonOption, ServiceArgument
from preheat.cli.output import out, print_error, print_json, print_warning, printable
from preheat.cli.status_view import gateway_trouble, print_gateway, print_room, print_search, print_service
from preheat.server.connecting import connect
from preheat.state.status import Status, cluster_status
from preheat.state.trials import search_name


def status(
    service: ServiceArgument | None = None, /, *, cluster: ClusterOption, json: JsonOption = False
) -> int:
    """Show the gateway, and each service with its ranks. It exits with 1 only when no node answers."""
    with connect(cluster) as fleet:
        found = cluster_status(fleet, service)
    for node in (node for node in found.nodes if node.error):
        print_error(str(node.error), node=node.name, hint=node.hint)
    answered = any(node.reachable for node in found.nodes)
    if json:
        print_json(found.model_dump(mode="json"))
    elif answered:
        _show(found, cluster, whole=service is None)
    if any(each.replicas_wanted for each in found.services) and (trouble := gateway_trouble(found, cluster)):
        print_warning(trouble)
    for warning in found.warnings:
        print_warning(warning)
    return 0 if answered else 1


def _show(found: Status, cluster: str, whole: bool) -> None:
    if found.gateway:
        print_gateway(found.gateway, cluster)
    for each in found.services:
        print_service(each, cluster)
    if not found.services:
        out.print(printable(f"Nothing is deployed on {found.cluster}."))
    for search in found.searches:
        print_search(search)
    if whole:
        print_room(found)
    for node in (node for node in found.nodes if node.locked_by):
        out.print(printable(f"{node.name} is locked by {node.locked_by}"))
    said = {each.service for each in found.services if each.state == "changing"}
    said |= {search_name(each.service) for each in found.searches}
    for name in sorted(found.locks.keys() - said):
        out.print(printable(f"{name} is locked by {found.locks[name]}"))
