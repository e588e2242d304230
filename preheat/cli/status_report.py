"""What `preheat status` prints of a whole cluster."""

from preheat.cli.columns import terminal_width
from preheat.cli.load_view import service_table
from preheat.cli.output import out, print_error, print_warning, printable
from preheat.cli.status_view import (
    gateway_trouble,
    print_drained,
    print_gateway,
    print_room,
    print_search,
    print_service,
)
from preheat.state.status import Status
from preheat.state.trials import search_name


def print_warnings(found: Status, cluster: str) -> None:
    for node in found.nodes:
        if node.error and not node.drained:
            print_error(node.error, node=node.name, hint=node.hint)
        elif node.gpu_error:
            print_warning(f"{node.name}: its GPUs' use is unknown: {node.gpu_error}")
    if any(each.replicas_wanted for each in found.services) and (trouble := gateway_trouble(found, cluster)):
        print_warning(trouble)
    for warning in found.warnings:
        print_warning(warning)


def print_status(found: Status, cluster: str, whole: bool) -> None:
    if found.services:
        out.print(*service_table(found.services, terminal_width()), sep="\n", end="\n\n")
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
    print_drained(found, cluster)
    for node in (node for node in found.nodes if node.locked_by):
        out.print(printable(f"{node.name} is locked by {node.locked_by}"))
    said = {each.service for each in found.services if each.state == "changing"}
    said |= {search_name(each.service) for each in found.searches}
    for name in sorted(found.locks.keys() - said):
        out.print(printable(f"{name} is locked by {found.locks[name]}"))
