"""The HTTP server that Prometheus scrapes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from importlib.resources import files
from pathlib import Path

from fastapi import FastAPI, Response
from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from preheat.deployments.listener import http_url, listen, serve_in_background
from preheat.deployments.monitoring.series import families
from preheat.deployments.monitoring.source import Source
from preheat.errors import InputError
from preheat.server.listed import Listed, beside, folder_of
from preheat.server.stored import find_cluster
from preheat.spec.metrics import Metrics

# Prometheus gives up after 10 s by default.
_PATIENCE_S = 8
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


class Exporter:
    """Takes its port when it is made, so that a clash is refused before anything is registered."""

    def __init__(
        self, settings: Metrics, services: Sequence[Listed], path: Path, say: Callable[[str], None]
    ) -> None:
        self.sources = _sources(settings, services, path, say)
        self.url = http_url(settings.host, settings.port) + "/metrics"
        self._socket = listen(
            settings.host, settings.port, f"the metrics cannot be served at {self.url}", "metrics"
        )

    def start(self) -> None:
        serve_in_background(application(self.sources), self._socket, "metrics")

    def close(self) -> None:
        for source in self.sources:
            source.close()


def application(sources: Sequence[Source]) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(_Clusters(sources)), media_type=_TEXT_FORMAT)

    @app.get("/alerts.yml")
    def alerts() -> Response:
        return Response(shipped("alerts.yml"), media_type="application/yaml")

    @app.get("/dashboard.json")
    def dashboard() -> Response:
        return Response(shipped("dashboard.json"), media_type="application/json")

    return app


def shipped(name: str) -> str:
    return files("preheat.deployments.monitoring").joinpath(name).read_text("utf-8")


class _Clusters(Collector):
    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources

    def collect(self) -> Iterator[Metric]:
        wait([source.refresh() for source in self._sources], _PATIENCE_S)
        return families(point for source in self._sources for point in source.points())


def _sources(
    settings: Metrics, services: Sequence[Listed], path: Path, say: Callable[[str], None]
) -> list[Source]:
    """One for each cluster, with the credentials of the first of its services that names any."""
    found: dict[str, Source] = {}
    for each in sorted(services, key=lambda listed: not listed.entry.credentials):
        found.setdefault(
            each.cluster.name, Source(each.cluster, each.cluster_ref, each.entry.credentials, say)
        )
    for ref in (beside(folder_of(path), each) for each in settings.clusters):
        try:
            cluster = find_cluster(ref)
        except InputError as error:
            raise InputError(f"{path}: metrics: clusters: {error.message}", hint=error.hint) from None
        found.setdefault(cluster.name, Source(cluster, ref, None, say))
    if not found:
        raise InputError(
            f"{path}: metrics: there is no cluster to report on",
            hint='List a service, or add clusters = ["cluster.toml"] to [metrics].',
        )
    return list(found.values())
