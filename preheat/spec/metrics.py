"""The serve file's table for Prometheus."""

from __future__ import annotations

from preheat.spec.table import Table
from preheat.spec.values import Address, Line, Port


class Metrics(Table):
    """Where Prometheus scrapes. It is served only when the file has this table."""

    host: Address = "127.0.0.1"
    """The address to listen on. Anyone who can reach it can read the figures."""
    port: Port = 4211
    """The port to listen on."""
    clusters: tuple[Line, ...] = ()
    """More clusters to report on, besides those of the listed services: files, blocks' names or `local`."""
