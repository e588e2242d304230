"""`preheat connect`."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from cyclopts import Parameter

from preheat.cli.clients import CLIENTS
from preheat.cli.clients.target import KEY_VARIABLE, Client, Snippet, Target
from preheat.cli.options import ClusterOption, JsonOption
from preheat.cli.output import out, print_json, print_warning
from preheat.cli.status_view import gateway_trouble
from preheat.errors import InputError, Refused
from preheat.planning.command import shell_word
from preheat.server import connecting
from preheat.state.status import Status
from preheat.state.status.cluster import surveyed_status
from preheat.state.survey import Survey


def connect(
    service: Annotated[str | None, Parameter(help="One service. Default: all of them.")] = None,
    /,
    *,
    cluster: ClusterOption,
    client: Annotated[Client | None, Parameter(help="One client. Default: each that suits.")] = None,
    json: JsonOption = False,
) -> None:
    """Print settings to paste for curl, OpenAI's SDK, Open WebUI, Claude Code and Codex. It prints no key."""
    with connecting.connect(cluster) as fleet:
        surveyed, found = surveyed_status(fleet, service)
    targets = _targets(surveyed, found)
    snippets = [
        each for name, (_, write) in CLIENTS.items() if client in (None, name) for each in write(targets)
    ]
    if client and not snippets:
        raise _unsuited(client, targets)
    warnings = list(_warnings(found, cluster))
    if json:
        print_json(
            {
                "cluster": found.cluster,
                "endpoint": found.gateway.url if found.gateway else None,
                "models": [target.model_dump(mode="json") for target in targets],
                "snippets": [snippet.model_dump(mode="json") for snippet in snippets],
                "warnings": warnings,
            }
        )
    else:
        _show(snippets, list(_about_keys(targets, cluster)))
    for warning in warnings:
        print_warning(warning)


def _targets(surveyed: Survey, found: Status) -> list[Target]:
    """Those that should serve come first, as a client that takes only one model is given the first."""
    targets = [
        Target.of(each, release, found.gateway)
        for each in sorted(found.services, key=lambda each: not each.replicas_wanted)
        for state in [surveyed.state(each.service)]
        if (release := state.current or state.pending)
    ]
    if targets:
        return targets
    if surveyed.unreachable and not found.services:
        raise next(iter(surveyed.unreachable.values()))
    names = ", ".join(each.service for each in found.services)
    raise Refused(
        f"no release is recorded for {names}" if names else f"nothing is deployed on {found.cluster}",
        hint="`preheat deploy RECIPE` puts a model into service.",
    )


def _unsuited(client: Client, targets: Sequence[Target]) -> InputError:
    route = "/v1/messages" if client == "claude-code" else "/v1/responses"
    suited = [name for name, (_, write) in CLIENTS.items() if write(targets)]
    return InputError(
        f"{CLIENTS[client][0]} needs a chat model that answers at {route}, "
        f"which {' or '.join(target.service for target in targets)} does not",
        hint=f"These clients can call it: {', '.join(suited)}.",
    )


def _warnings(found: Status, cluster: str) -> Iterator[str]:
    if trouble := gateway_trouble(found, cluster):
        yield trouble
    elif found.gateway and not (found.gateway.open or found.gateway.keys):
        yield "the gateway has no key yet, so it lets nobody in"
    yield from found.gateway.problems if found.gateway else found.warnings
    for each in found.services:
        if not any(replica.serving for replica in each.replicas):
            yield f"{each.service} is {each.state}, and does not serve now; `preheat status` says more"
    for node in (node for node in found.nodes if node.error):
        yield f"{node.name}: {node.error}"


def _about_keys(targets: Sequence[Target], cluster: str) -> Iterator[str]:
    for variable in dict.fromkeys(filter(None, (target.key_variable for target in targets))):
        if variable == KEY_VARIABLE:
            yield f"Get a key with: preheat keys add NAME --cluster {shell_word(cluster)}"
            yield f"Then set {variable} to it, where the client runs."
        else:
            yield f"Set {variable} to the key that the service was deployed with."


def _show(snippets: Sequence[Snippet], about_keys: Sequence[str]) -> None:
    """All but the settings are comments, so that one client's output can be run or saved as it is."""
    for line in about_keys:
        out.print(f"# {line}", style="dim")
    for number, snippet in enumerate(snippets):
        gap = "\n" if number or about_keys else ""
        services = ", ".join(map(shell_word, snippet.services))
        out.print(f"{gap}# {CLIENTS[snippet.client][0]}, for {services}", style="bold")
        for note in snippet.notes:
            out.print(f"# {note}", style="dim")
        out.print(snippet.text)
