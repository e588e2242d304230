"""The name and the tags by which a run is told from the others."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from prefect.runtime import flow_run

from preheat.nodes.fleet import in_background
from preheat.planning.names import image_tag
from preheat.server.attach import current_server
from preheat.server.automations import TAG
from preheat.tasks.reporting.origin import is_from_a_form

# What the UI's form comes filled in with, such as "Rustic-Zebra".
_FROM_THE_FORM = re.compile(
    "(Awesome|Rustic|Small|Gorgeous|Fantastic|Sleek|Intelligent|Unbranded|Refined|Licensed|Generic|Practical"
    "|Ergonomic|Handcrafted|Tasty|Handmade|Incredible)-[A-Z].{0,5}"
)


def first_name(flow: str) -> str:
    """For the run that is about to begin. One that an operator typed is kept."""
    given = flow_run.name or ""
    return given if is_from_a_form() and not is_made_up(given) else default_name(flow, flow_run.parameters)


def default_name(flow: str, parameters: Mapping[str, Any], image: str | None = None) -> str:
    subject = subject_of(parameters) or parameters.get("node") or _short(parameters.get("serve_file"))
    cluster = _short(parameters.get("cluster"))
    return " ".join(
        filter(None, [flow, subject, cluster and f"on {cluster}", image and f"({image_tag(image)})"])
    )


def subject_of(parameters: Mapping[str, Any]) -> str:
    return (parameters.get("service") or "").strip() or _short(parameters.get("recipe"))


def is_made_up(name: str) -> bool:
    """Prefect names each run that is given none, and keeps no note of having done so."""
    from coolname.data import config

    def words(group: str) -> set[str]:
        lists: dict[str, Any] = config
        return {word for each in lists[group]["lists"] for word in lists[each]["words"]}

    adjective, _, animal = name.partition("-")
    by_the_server = adjective in words("adj_any") and animal in words("subj")
    return by_the_server or not name.strip() or bool(_FROM_THE_FORM.fullmatch(name))


def name_the_image(image: str | None) -> None:
    flow, parameters = str(flow_run.flow_name), flow_run.parameters
    if image and flow_run.name == default_name(flow, parameters):
        _update({"name": default_name(flow, parameters, image)})


def tag_run(*names: str | None) -> None:
    tags = {TAG, *flow_run.tags, *filter(None, names)}
    if tags != set(flow_run.tags):
        _update({"tags": sorted(tags)})


def _update(fields: dict[str, Any]) -> None:
    """A server that is slow or away must not hold up a deploy."""
    if (server := current_server()) and (run := flow_run.id):
        in_background(lambda: server.request("PATCH", f"/flow_runs/{run}", fields))


def _short(given: Any) -> str:
    if given is None:
        return ""
    if not isinstance(given, str):
        return str(given["service"] if isinstance(given, dict) else given.service)
    path = Path(given.strip())
    if path.name == "recipe.toml":
        return path.parent.name
    return path.stem if path.suffix in (".toml", ".yaml", ".yml") else path.name
