"""The `[gateway]` table of a cluster."""

from __future__ import annotations

import ipaddress
import re
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from preheat.spec.recipe import Image
from preheat.spec.table import Table
from preheat.spec.values import HostPath, Line, Port, Seconds


def _listening_host(host: str) -> str:
    if re.fullmatch(r"\w[\w.-]*", host, re.ASCII):
        return host
    try:
        return str(ipaddress.ip_address(host))
    except ValueError:
        raise ValueError(f"{host!r} should be an address or a host name, with no scheme or port") from None


class Gateway(Table):
    """One [URL](gateway.md) for every model. The table may be empty."""

    node: Line | None = None
    """The node that it runs on. By default the first."""
    host: Annotated[Line, AfterValidator(_listening_host)] = "0.0.0.0"
    """The address to listen on."""
    port: Port = 4000
    """The port to listen on."""
    hold: Seconds = 300.0
    """How long a request waits for a model that is being changed or healed."""
    open: bool = False
    """Let in clients that have no key."""
    image: Image | None = None
    """An image to pull, in place of the one that preheat builds."""
    tls_cert: HostPath | None = None
    """The certificate chain, as a PEM file on that node."""
    tls_key: HostPath | None = None
    """Its private key, as a PEM file on that node."""

    @model_validator(mode="after")
    def _tls_is_whole(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            given, lacking = ("tls_cert", "tls_key") if self.tls_cert else ("tls_key", "tls_cert")
            raise ValueError(f"{given} is set and {lacking} is not; TLS needs both")
        return self
