"""A benchmark that someone asked for: of a service, or of any URL. It judges nothing."""

from __future__ import annotations

import urllib.parse
from collections.abc import Mapping, Sequence
from typing import Any

from preheat.bench.endpoint import Endpoint
from preheat.bench.records import Result, Subject
from preheat.bench.sweep import Sweep
from preheat.bench.traffic import traffic_at
from preheat.bench.workload import time_limit_of
from preheat.errors import InputError, PreheatError, Refused
from preheat.gates.benchmark.gate import sweep_of
from preheat.nodes.fleet import Fleet
from preheat.progress import Report
from preheat.secrets import API_KEY, Secrets
from preheat.spec.cluster import LOCAL
from preheat.spec.gates import Benchmark
from preheat.spec.loading import load_cluster
from preheat.spec.reading import validated
from preheat.state.api_key import with_keys
from preheat.state.benchmarks import save_result, stored_results
from preheat.state.records import Release
from preheat.state.replicas import refuse_a_replica, replicas_of
from preheat.state.survey import Survey, survey


def settings_with(base: Benchmark, changes: Mapping[str, Any], sets: Sequence[str] = ()) -> Benchmark:
    """A change of None is none. Floors are left out, as only a deploy applies them."""
    table = base.model_dump(mode="json", include=set(Benchmark.model_fields) - {"floors"})
    for assignment in sets:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment} should be KEY=VALUE")
        name, dot, inner = key.strip().removeprefix("benchmark.").replace("-", "_").partition(".")
        table[name] = table[name] | {inner: value} if dot and isinstance(table.get(name), dict) else value
    table |= {name: value for name, value in changes.items() if value is not None}
    settings = validated(Benchmark, table, "the benchmark")
    return settings.model_copy(update={"time_limit": time_limit_of(settings)})


def serving_release(fleet: Fleet, service: str) -> Release:
    """That of its first replica, whose engine is measured directly, as the gate measures it."""
    return serving_releases(fleet, service)[1][0]


def serving_releases(fleet: Fleet, service: str) -> tuple[Survey, list[Release]]:
    """That of its first replica, and of each other one that is up."""
    surveyed = with_keys(fleet, survey(fleet, about=service), service)
    refuse_a_replica(surveyed, service)
    state = surveyed.known(service)
    if state.serving is None:
        hint = f"`{fleet.command('start', service)}` starts its recorded release."
        raise Refused(f"{service} is not running", hint=hint)
    if any(surveyed.state(name).pending for name in replicas_of(surveyed, service)):
        raise Refused(f"{service} is being deployed", hint="Measure it when `preheat status` shows it up.")
    others = (surveyed.state(name).serving for name in replicas_of(surveyed, service)[1:])
    return surveyed, [state.serving, *(release for release in others if release and surveyed.runs(release))]


def earlier_results(fleet: Fleet, service: str) -> list[Result]:
    """Call it after a survey. A service moves, so its results may lie on any node that answered that."""
    return stored_results([node for node in fleet.nodes() if node.connected], service)


def measure_release(fleet: Fleet, release: Release, settings: Benchmark, report: Report) -> Result:
    result = sweep_of(fleet, release, settings, report).measure()
    try:
        save_result(fleet.nodes(release.plan.nodes), result)
    except PreheatError as error:
        return result.model_copy(update={"warnings": (*result.warnings, f"it was not stored: {error}")})
    return result


def measure_url(url: str, model: str | None, settings: Benchmark, secrets: Secrets, report: Report) -> Result:
    """The load comes from this machine."""
    base = _base_url(url)
    if settings.tool == "engine":
        raise InputError("the engine's own tool runs in a service's image, so it cannot measure a bare URL")
    with Fleet(load_cluster(LOCAL), secrets) as fleet:
        node, key = fleet.nodes()[0], secrets.get(API_KEY)
        try:
            endpoint = Endpoint(node, base, model or _only_model(Endpoint(node, base, "", key)), key)
            subject = Subject(model=endpoint.model, url=base)
            return Sweep(endpoint, subject, settings, lambda: traffic_at(endpoint), report).measure()
        except PreheatError as error:
            error.node = None
            raise


def _base_url(url: str) -> str:
    hint = "Give the server's address, such as http://127.0.0.1:8000/v1."
    try:
        parts = urllib.parse.urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError as error:
        raise InputError(f"--url is not a URL: {error}", hint=hint) from error
    if parts.username or parts.password or parts.query:
        raise InputError("--url holds a login or a query", hint=f"Put the API key in {API_KEY}.")
    if not sound or " " in parts.netloc:
        raise InputError(f"--url {url!r} is not an http or https URL", hint=hint)
    path = parts.path.rstrip("/").removesuffix("/completions").removesuffix("/chat").removesuffix("/v1")
    return f"{parts.scheme}://{parts.netloc}{path}"


def _only_model(endpoint: Endpoint) -> str:
    """vLLM lists one model under each of its names, and adapters after it."""
    cards = endpoint.models()
    if len({str(card.get("root") or card["id"]) for card in cards if not card.get("parent")}) > 1:
        names = ", ".join(str(card["id"]) for card in cards[:10])
        raise InputError(f"{endpoint.url} serves several models: {names}", hint="Choose one with --model.")
    if cards:
        return str(cards[0]["id"])
    listing = endpoint.get("/v1/models")
    if listing["status"] in (0, 401, 403):
        raise endpoint.failure(
            f"a request to {endpoint.url}", listing["error"] or f"HTTP {listing['status']}", False
        )
    raise InputError(f"{endpoint.url}/v1/models names no model", hint="Check the URL, or give --model.")
